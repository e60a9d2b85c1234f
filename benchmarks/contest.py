"""Timing one contestant on one standard job, in a process of its own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from benchmarks import jobs
from benchmarks.environments import ROOT, WORK, python_for


@dataclass(frozen=True)
class Contestant:
    name: str
    runner: str
    variant: str
    cores: int


def input_for(job, line_count):
    directory = WORK / "data" / f"{job}-{line_count}"
    answer = directory.with_suffix(".digest")
    if not answer.exists():
        answer.write_text(jobs.generate(job, line_count, directory))
    return directory, answer.read_text()


def seconds_for(contestant, job, directory, answer):
    return result_of(contestant, job, directory, answer)["seconds"]


def result_of(contestant, job, directory, answer):
    cores = sorted(os.sched_getaffinity(0))[: contestant.cores]
    module = f"benchmarks.runners.run_{contestant.runner}"
    run = subprocess.run(
        [python_for(contestant.runner), "-m", module, job, directory, contestant.variant],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=1800,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    if run.returncode:
        sys.exit(f"{contestant.name} failed on {job}:\n{run.stderr[-3000:]}")
    result = json.loads(run.stdout.splitlines()[-1])
    if result["digest"] != answer:
        sys.exit(f"{contestant.name} gave wrong totals on {job}")
    return result
