"""`explain()`: a stream's operators, by the stages in which they run."""

from collections import Counter
from pathlib import Path

from streamflow.compute.streams import AspectOf, Awaited, Fork, Input, Stateful, Stream, ancestry
from streamflow.core.calls import Call

_FUSED = {"map", "flatMap", "filter", "mapValues", "flatMapValues"}
_STREAMED = {"mapPartitions", "mapPartitionsWithIndex", "glom", "union", "toRecords"}
_COMBINING = {"reduceByKey", "combineByKey", "groupByKey", "countByValue", "reduce"}
_OPAQUE = {"transform", "transformWith"}


def explanation(stream: Stream, outputs: list[Stream]) -> str:
    """`outputs` are the job's. What they read too is computed once, and so ends a stage."""
    everything = ancestry([stream, *outputs])
    edges = {
        (p.call, node.call) for node in everything for p in node.parents if p.call is not node.call
    }
    readers = Counter(call for call, _ in edges) + Counter(
        o.call for o in outputs if o is not stream
    )
    members: dict[Call, list[Stream]] = {}
    for node in ancestry([stream]):
        members.setdefault(node.call, []).append(node)
    stages: list[list[str]] = []
    number_of: dict[Call, int] = {}
    goes_on: set[Call] = set()
    for call, nodes in members.items():
        parents = list(
            dict.fromkeys(p.call for n in nodes for p in n.parents if p.call is not call)
        )
        if len(parents) == 1 and parents[0] in goes_on:
            number_of[call] = number_of[parents[0]]
        else:
            after = " and ".join(str(number_of[parent]) for parent in parents)
            stages.append([f"stage {len(stages) + 1}" + (f", after {after}" if after else "")])
            number_of[call] = len(stages)
        how, ends_stage = _how(call, nodes)
        if readers[call] > 1:
            how += f"; kept for its {readers[call]} readers"
        elif not ends_stage:
            goes_on.add(call)
        place = f"{Path(call.site.file).name}:{call.site.line}"
        stages[number_of[call] - 1].append(f"  {call.site.operator:<22} {place:<20} {how}")
    return "\n".join(line for stage in stages for line in stage)


def _how(call: Call, nodes: list[Stream]) -> tuple[str, bool]:
    """And whether that ends its stage."""
    operator, kinds = call.site.operator, set(map(type, nodes))
    if Input in kinds:
        return "reads", False
    if Stateful in kinds:
        return "keeps state", True
    if Awaited in kinds:
        return "is awaited", True
    if Fork in kinds:
        return "sorts out what fails", True
    if call.gives_frames:
        return "is part of one Polars plan", False
    if operator in _FUSED:
        return "fused into one loop", False
    if operator in _STREAMED:
        return "passes on each partition", False
    if operator in _COMBINING:
        return "combines in that loop, then shuffles", True
    if operator in _OPAQUE:
        return "is planned anew for each batch", False
    if kinds == {AspectOf}:
        return "takes what the operator before gives", False
    return "counts" if operator == "count" else "shuffles", True
