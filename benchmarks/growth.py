"""The standard jobs at ten times their size: how time and peak memory grow, beside the loop's."""

from benchmarks import jobs
from benchmarks.contest import Contestant, input_for, result_of

CONTESTANTS = [
    Contestant("hand-written loop", "loop", "", 1),
    Contestant("streamflow", "streamflow", "files+checkpoint", 1),
]

print("| job | | seconds | at ten times | MiB | at ten times |\n|---|---|--:|--:|--:|--:|")
for job, count in jobs.LINES.items():
    for who in CONTESTANTS:
        usual, large = (result_of(who, job, *input_for(job, n * count)) for n in (1, 10))
        shown = " | ".join(
            f"{run[unit]:,.1f}" for unit in ("seconds", "MiB") for run in (usual, large)
        )
        print(f"| {job} | {who.name} | {shown} |", flush=True)
