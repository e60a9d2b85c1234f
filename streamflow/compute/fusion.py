"""Fusion: a run of per-record steps, and the fold after it, become one generated loop.

For `flatMap(f).map(lambda w: (w, 1)).reduceByKey(g)` the loop is:

    for r0 in records:
        for r1 in f0(r0):
            total = folded.get(r1, absent)
            if total is not absent: folded[r1] = f2(total, 1)
            else: folded[r1] = copy(1)

It keeps no account of where it is. After an exception, the line number tells the operator, and
the local variables tell the record.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

from streamflow.compute import metering
from streamflow.compute.inlining import Body, add_frame, inline
from streamflow.compute.steps import Fold, Step
from streamflow.core.blame import NEEDS_PAIRS, Function, Site, refuse_dict
from streamflow.core.values import copy_value

MAX_STEPS = 16  # Python compiles at most 20 nested blocks

_IS_PLAIN = re.compile(r"[a-z]+\d+_?|\(\d+\)")
_FIRST_LINE = 4  # of the loop's body, in what `_compile` writes


class _Line(NamedTuple):
    code: str
    site: Site | None = None
    record: str = ""  # an expression for it
    inlined: Callable[..., Any] | None = None
    hint: str = ""


Loop = Callable[[Iterable[Any], dict[Any, Any]], Any]


def run_fused(
    records: Iterable[Any],
    steps: Sequence[Step],
    fold: Fold | None,
    locate: Callable[[Any], str],
    count: int | None = None,
) -> Any:
    """Put `records` through `steps`: a lazy iterator, or with a `fold` the folded dict.

    `locate` says, for an error's note, where one of `records` came from. Their `count`, if that is
    known, makes measuring cheaper.
    """
    plain, folded = _fuse(steps, fold, locate), dict[Any, Any]()
    if not any(map(metering.is_metered, steps)):
        return plain(records, folded)
    tallies: list[metering.Tally] = []
    timed = _fuse([metering.timed_step(step, tallies) for step in steps], fold, locate)
    runs = metering.runs(records, tallies, count)
    results = ((timed if is_timed else plain)(run, folded) for is_timed, run in runs)
    return deque(results, maxlen=1)[0] if fold else chain.from_iterable(results)


def _fuse(steps: Sequence[Step], fold: Fold | None, locate: Callable[[Any], str]) -> Loop:
    writer = _Writer()
    for step in steps:
        writer.step(step)
    writer.end(fold)

    def explain(error: Exception, variables: dict[str, Any]) -> None:
        assert error.__traceback__ is not None
        index = error.__traceback__.tb_lineno - _FIRST_LINE
        if index >= 0 and (line := writer.lines[index]).site:
            if line.inlined:
                add_frame(error.__traceback__, line.inlined)
            record = eval(line.record, {}, variables)
            line.site.blame(error, record, locate(variables["r0"]) + line.hint)

    loop = _compile(tuple(line.code for line in writer.lines), len(writer.functions))
    return partial(loop, explain, *writer.functions)


class _Writer:
    def __init__(self) -> None:
        self.lines: list[_Line] = []
        self.functions: list[Any] = []  # or of one that is inlined, its globals
        self._record = "r0"
        self._parts: tuple[str, str] | None = None  # of the pair that the last line makes

    def step(self, step: Step) -> None:
        function, record, result = step.function, self._record, f"r{len(self.lines) + 1}"
        parts = None
        match step.kind:
            case "filter":
                self._call("if not {}: continue", function, record)
                result = record
            case "map":
                parts = self._call(f"{result} = {{}}", function, record).pair
            case "flatMap":
                self._call(f"for {result} in {{}}:", function, record)
            case "keyBy":
                parts = self._call(f"{result} = {{}}, {record}", function, record)[0], record
            case "mapValues":
                key, value = self._unpack(function.site)
                parts = key, self._call(f"{result} = {key}, {{}}", function, value).expression
            case "flatMapValues":
                key, value = self._unpack(function.site)
                self._call(f"for {result}_ in {{}}:", function, value)
                self._add(f"{result} = {key}, {result}_", function.site)
                parts = key, f"{result}_"
        self._record, self._parts = result, parts

    def end(self, fold: Fold | None) -> None:
        record = self._record
        if fold is None:
            self.lines.append(_Line(f"yield {record}"))
        elif fold.kind == "count":
            self._add(f"folded[{record}] = folded.get({record}, 0) + 1", fold.site)
        else:
            key, value = self._unpack(fold.site)
            self._add(f"total = folded.get({key}, absent)", fold.site)
            if fold.function:
                self._reduce(fold, fold.function, f"folded[{key}]", value)
            else:
                self._add(f"if total is not absent: total.append({value})", fold.site)
                self._add(f"else: folded[{key}] = [{value}]", fold.site)

    def _reduce(self, fold: Fold, function: Function, place: str, value: str) -> None:
        body = self._call(f"if total is not absent: {place} = {{}}", function, "total", value)
        if fold.start:
            self._add(f"else: first = copy({value})", fold.site)
            self._call(f"if total is absent: {place} = {{}}", fold.start, "first")
        else:
            first = f"copy({value})" if fold.copies_first and body.has_calls else value
            self._add(f"else: {place} = {first}", fold.site)

    def _unpack(self, site: Site) -> tuple[str, str]:
        """A variable or a number for each of the latest record's key and value."""
        names = f"key{len(self.lines)}", f"value{len(self.lines)}"
        if self._parts is None:
            self._add(f"if type({self._record}) is dict: refuse_dict()", site, NEEDS_PAIRS)
            self._add(f"{names[0]}, {names[1]} = {self._record}", site, NEEDS_PAIRS)
            return names
        # Taken apart where it is written, the pair is never built.
        both = zip(names, self._parts, strict=True)
        computed = {name: part for name, part in both if not _IS_PLAIN.fullmatch(part)}
        code = "; ".join(f"{name} = {part}" for name, part in computed.items())
        self.lines[-1] = self.lines[-1]._replace(code=code or "pass")
        key, value = (n if n in computed else p for n, p in zip(names, self._parts, strict=True))
        self._record = f"({key}, {value})"
        return key, value

    def _add(self, code: str, site: Site, hint: str = "") -> None:
        self.lines.append(_Line(code, site, self._record, hint=hint))

    def _call(self, template: str, function: Function, *arguments: str) -> Body:
        name = f"f{len(self.functions)}"
        inlined = inline(function.call, name, *arguments)
        body = inlined or Body(f"{name}({', '.join(arguments)})", None, True)
        self.functions.append(function.call.__globals__ if inlined else function.call)
        code = template.format(body.expression)
        self.lines.append(_Line(code, function.site, self._record, inlined and function.call))
        return body


@lru_cache(maxsize=512)
def _compile(body: tuple[str, ...], function_count: int) -> Callable[..., Any]:
    functions = "".join(f"f{n}, " for n in range(function_count))
    lines = [
        f"def fused(explain, {functions}records, folded, absent=absent):",
        " try:",
        "  for r0 in records:",
    ]
    indent = "   "
    for line in body:
        lines.append(indent + line)
        if line.endswith(":"):
            indent += " "
    lines += [
        " except Exception as error:",
        "  explain(error, locals())",
        "  raise",
        " return folded",
    ]
    namespace: dict[str, Any] = {"copy": copy_value, "refuse_dict": refuse_dict, "absent": object()}
    exec(compile("\n".join(lines), "<streamflow fused loop>", "exec"), namespace)
    return namespace["fused"]  # type: ignore[no-any-return]
