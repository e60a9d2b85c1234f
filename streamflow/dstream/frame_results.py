"""Handing a frame stream's batches to users' code, as DataFrames."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Coroutine
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

from streamflow.rdd import Batch

if TYPE_CHECKING:
    import polars as pl

    from streamflow.frames.frame import Frame

    class BatchFrame(pl.DataFrame):
        """A plain `DataFrame`, which has been given these."""

        batchId: int
        time: datetime


def frame_of(batch: Batch[Frame]) -> BatchFrame:
    (frame,) = batch.collect()
    table = cast("BatchFrame", frame.table())
    table.batchId, table.time = batch.batchId, batch.time
    return table


def print_frame(count: int, frame: BatchFrame) -> None:
    import polars as pl

    rule = "-" * 43
    with pl.Config(tbl_rows=count, tbl_cols=-1):
        print(rule, f"Time: {frame.time}", rule, frame, "", sep="\n", flush=True)


class Frames:
    def __init__(self, batches: AsyncIterable[Batch[Frame]]) -> None:
        self._batches = batches

    def __aiter__(self) -> AsyncIterator[BatchFrame]:
        return FrameLoop(self._batches.__aiter__())


class FrameLoop:
    """No generator: the loop inside must learn at once which task asks, and when it is dropped."""

    def __init__(self, batches: AsyncIterator[Batch[Frame]]) -> None:
        self._batches = batches

    def __aiter__(self) -> FrameLoop:
        return self

    def __anext__(self) -> Coroutine[Any, Any, BatchFrame]:
        return _frame_of_next(self._batches.__anext__())


async def _frame_of_next(batch: Any) -> BatchFrame:
    return frame_of(await batch)
