import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import asyncio
from typing import assert_type

from streamflow import DStream, Failure, KeyedDStream, SourceStream, State, StreamingContext


def label(key: str, value: int | None, state: State[float]) -> str | None:
    return key


def total(new: list[int], old: int | None) -> int:
    return sum(new) + (old or 0)


async def fetch(word: str) -> bytes:
    return b""


async def main(ssc: StreamingContext, queue: asyncio.Queue[float]) -> None:
    words = ssc.socketTextStream("localhost", 9999).flatMap(str.split)
    assert_type(words, DStream[str])
    anything: DStream[object] = words
    counts = words.map(lambda word: (word, 1)).reduceByKey(lambda a, b: a + b)
    assert_type(counts, DStream[tuple[str, int]])
    assert_type(words.window(3).countByValue(), DStream[tuple[str, int]])
    assert_type(words.transform(lambda rdd: rdd.map(len)), DStream[int])
    assert_type(ssc.queueStream(queue).filter(bool), DStream[float])
    assert_type(ssc.queueStream([[1], [2]]), SourceStream[int])
    async for batch in counts.updateStateByKey(total):
        assert_type(batch.collect(), list[tuple[str, int]])
    lengths = words.map(lambda word: (word, 0.5))
    assert_type(counts.leftOuterJoin(lengths), DStream[tuple[str, tuple[int, float | None]]])
    assert_type(counts.groupByKey().mapValues(len), DStream[tuple[str, int]])
    assert_type(words.countByValueAndWindow(3, 1).changes(), DStream[tuple[str, int | None]])
    assert_type(counts.mapWithState(label).map(len), DStream[int])
    assert_type(counts.mapWithState(label).stateSnapshots(), KeyedDStream[str, float])
    assert_type(words.mapAsync(fetch), DStream[bytes])
    assert_type(words.tryMap(len), tuple[DStream[int], DStream[Failure]])
    assert_type(await counts.updateStateByKey(total).view().get("a"), int | None)
    rdd = ssc.sparkContext.textFile("path").keyBy(len)
    assert_type(rdd.join(rdd).sortByKey().collectAsMap(), dict[int, tuple[str, str]])
    assert_type(rdd.keys().sum(), int)
    assert_type(ssc.sparkContext.broadcast([1]).value, list[int])
    words.reduceByKey(max)  # type: ignore  # strict mode fails if this is not an error
"""


@pytest.mark.slow
def test_types_flow_through_a_chain():
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "-c", PROGRAM]
    run = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
