"""Fusion: a run of per-record steps, and the fold after it, become one generated loop.

For `flatMap(f).map(lambda w: (w, 1)).reduceByKey(g)` the loop is:

    for r0 in records:
        for r1 in f0(r0):
            key, value = (r1, 1)
            total = folded.get(key, absent)
            if total is not absent: folded[key] = f2(total, value)
            else: folded[key] = copy(value)

It keeps no account of where it is. After an exception, the line number tells the operator, and
the local variables tell the record.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

from streamflow.compute import metering
from streamflow.compute.inlining import add_frame, inline, returns_pair
from streamflow.compute.steps import Fold, Step
from streamflow.core.blame import NEEDS_PAIRS, Function, Site
from streamflow.core.values import copy_value

MAX_STEPS = 16  # Python compiles at most 20 nested blocks

_FIRST_LINE = 4  # of the loop's body, in what `_compile` writes


class _Line(NamedTuple):
    code: str
    site: Site | None = None
    record: str = ""  # an expression for it
    inlined: Callable[..., Any] | None = None
    hint: str = ""


Loop = Callable[[Iterable[Any], dict[Any, Any]], Any]


def run_fused(
    records: Iterable[Any], steps: Sequence[Step], fold: Fold | None, locate: Callable[[Any], str]
) -> Any:
    """Put `records` through `steps`: a lazy iterator, or with a `fold` the folded dict.

    `locate` says, for an error's note, where one of `records` came from.
    """
    plain, folded = _fuse(steps, fold, locate), dict[Any, Any]()
    if not any(map(metering.is_metered, steps)):
        return plain(records, folded)
    tallies: list[metering.Tally] = []
    timed = _fuse([metering.timed_step(step, tallies) for step in steps], fold, locate)
    runs = metering.runs(records, tallies)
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
        self.functions: list[Callable[..., Any]] = []
        self._record = "r0"
        self._made_pair = False  # the latest record is written as `a, b`

    def step(self, step: Step) -> None:
        function, record, result = step.function, self._record, f"r{len(self.lines) + 1}"
        match step.kind:
            case "filter":
                self._call("if not {}: continue", function, record)
                return
            case "map":
                self._call(f"{result} = {{}}", function, record)
            case "flatMap":
                self._call(f"for {result} in {{}}:", function, record)
            case "keyBy":
                self._call(f"{result} = {{}}, {record}", function, record)
            case "mapValues":
                self._unpack(function.site)
                self._call(f"{result} = key, {{}}", function, "value")
            case "flatMapValues":
                self._unpack(function.site)
                self._record = f"pair_{result}"  # the steps inside the loop use `key` again
                self._add(f"{self._record} = key, value", function.site)
                self._call(f"for {result} in {{}}:", function, "value")
                self._add(f"{result} = {self._record}[0], {result}", function.site)
        last = self.lines[-1]
        self._made_pair = step.kind not in ("map", "flatMap") or bool(
            step.kind == "map" and last.inlined and returns_pair(last.inlined.__code__)
        )
        self._record = result

    def end(self, fold: Fold | None) -> None:
        record = self._record
        if fold is None:
            self.lines.append(_Line(f"yield {record}"))
        elif fold.kind == "count":
            self._add(f"folded[{record}] = folded.get({record}, 0) + 1", fold.site)
        else:
            self._unpack(fold.site)
            self._add("total = folded.get(key, absent)", fold.site)
            if fold.function:
                template = "if total is not absent: folded[key] = {}"
                self._call(template, fold.function, "total", "value")
                # An inlined body calls nothing, so it changes nothing.
                copies = fold.start or (fold.copies_first and not self.lines[-1].inlined)
                first = "copy(value)" if copies else "value"
                if fold.start:
                    self._add(f"else: value = {first}", fold.site)
                    self._call("if total is absent: folded[key] = {}", fold.start, "value")
                else:
                    self._add(f"else: folded[key] = {first}", fold.site)
            else:
                self._add("if total is not absent: total.append(value)", fold.site)
                self._add("else: folded[key] = [value]", fold.site)

    def _unpack(self, site: Site) -> None:
        last = self.lines[-1] if self.lines else _Line("")
        target, _, body = last.code.partition(" = ")
        if target == self._record and self._made_pair:
            # Unpacked where it is written, the pair is never built.
            self.lines[-1] = last._replace(code=f"key, value = {body}")
            self._record = "(key, value)"
        else:
            self._add(f"key, value = {self._record}", site, NEEDS_PAIRS)

    def _add(self, code: str, site: Site, hint: str = "") -> None:
        self.lines.append(_Line(code, site, self._record, hint=hint))

    def _call(self, template: str, function: Function, *arguments: str) -> None:
        body = inline(function.call, *arguments)
        code = template.format(body or f"f{len(self.functions)}({', '.join(arguments)})")
        self.functions.append(function.call)
        self.lines.append(_Line(code, function.site, self._record, function.call if body else None))


@lru_cache(maxsize=512)
def _compile(body: tuple[str, ...], function_count: int) -> Callable[..., Any]:
    lines = [
        f"def fused(explain, {''.join(f'f{n}, ' for n in range(function_count))}records, folded):",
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
    namespace: dict[str, Any] = {"copy": copy_value, "absent": object()}
    exec(compile("\n".join(lines), "<streamflow fused loop>", "exec"), namespace)
    return namespace["fused"]  # type: ignore[no-any-return]
