"""Fusion: a run of per-record steps, and the fold after it, become one generated loop.

For `flatMap(f).map(g).reduceByKey(h)` the loop is:

    for r0 in records:
        for r1 in f0(r0):
            r2 = f1(r1)
            key, value = r2
            if key in folded:
                folded[key] = merge(folded[key], value)
            else:
                folded[key] = value

It keeps no account of where it is. After an exception, the line number tells the step, and the
local variables tell the record.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from streamflow.compute.plan import Fold, Step

MAX_STEPS = 16  # Python compiles at most 20 nested blocks

_STEPS = {
    "map": "{output} = {function}({input})",
    "flatMap": "for {output} in {function}({input}):",
    "filter": "if not {function}({output} := {input}): continue",
}
_UNPACK = "key, value = {input}"
_ENDINGS = {
    None: ["yield {input}"],
    "reduce": [
        _UNPACK,
        "if key in folded: folded[key] = merge(folded[key], value)",
        "else: folded[key] = value",
    ],
    "group": [
        _UNPACK,
        "if key in folded: folded[key].append(value)",
        "else: folded[key] = [value]",
    ],
    "count": ["folded[{input}] = folded.get({input}, 0) + 1"],
}
_FIRST_STEP_LINE = 5


def run_fused(
    records: Iterable[Any], steps: Sequence[Step], fold: Fold | None, locate: Callable[[Any], str]
) -> Any:
    """Put `records` through `steps`: a lazy iterator, or with a `fold` the folded dict.

    `locate` says, for an error's note, where one of `records` came from.
    """

    def explain(error: Exception, variables: dict[str, Any]) -> None:
        assert error.__traceback__ is not None
        line = error.__traceback__.tb_lineno - _FIRST_STEP_LINE
        if 0 <= line < len(steps):
            steps[line].function.site.blame(error, variables[f"r{line}"], locate(variables["r0"]))
        elif fold and line >= len(steps):
            detail = locate(variables["r0"])
            if _ENDINGS[fold.kind][line - len(steps)] is _UNPACK:
                detail += "; it needs (key, value) pairs"
            fold.site.blame(error, variables[f"r{len(steps)}"], detail)

    loop = _compile(tuple(step.kind for step in steps), fold and fold.kind)
    merge = fold.function.call if fold and fold.function else None
    return loop(records, explain, merge, *(step.function.call for step in steps))


@lru_cache(maxsize=512)
def _compile(kinds: tuple[str, ...], ending: str | None) -> Callable[..., Any]:
    functions = [f"f{index}" for index in range(len(kinds))]
    lines = [
        f"def fused(records, explain, merge, {', '.join(functions)}):",
        " folded = {}",
        " try:",
        "  for r0 in records:",
    ]
    indent = "   "
    for index, (kind, function) in enumerate(zip(kinds, functions, strict=True)):
        line = _STEPS[kind].format(function=function, input=f"r{index}", output=f"r{index + 1}")
        lines.append(indent + line)
        if line.endswith(":"):
            indent += " "
    lines += [indent + line.format(input=f"r{len(kinds)}") for line in _ENDINGS[ending]]
    lines += [
        " except Exception as error:",
        "  explain(error, locals())",
        "  raise",
        " return folded",
    ]
    namespace: dict[str, Any] = {}
    exec(compile("\n".join(lines), "<streamflow fused loop>", "exec"), namespace)
    return namespace["fused"]  # type: ignore[no-any-return]
