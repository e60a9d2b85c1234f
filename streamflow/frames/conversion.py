"""`toFrames`: a batch of lines or records becomes one frame, and the misfits failures."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import polars as pl

from streamflow.compute.deltas import Delta
from streamflow.compute.plan import Plan, data
from streamflow.compute.restoring import Saved
from streamflow.compute.snapshots import Share
from streamflow.compute.streams import Aspect, Operator, Setting
from streamflow.compute.task import Pipe
from streamflow.core.blame import Site
from streamflow.core.blocks import Block, RecordBlock, Rejection, TextBlock, chunks, count_records
from streamflow.core.errors import SchemaError
from streamflow.core.failures import Failure
from streamflow.core.lanes import paced
from streamflow.frames import lines
from streamflow.frames.frame import Frame
from streamflow.frames.records import SAMPLE, TEXT_COLUMN, Format, Layout

_RECORDS_AT_ONCE = 4096  # that go into Polars in one call, which holds the GIL
_BYTES_AT_ONCE = 12 * 1024 * 1024  # more would be put together in fresh memory, which is slow

# A block, with its records as lines if Polars may read those.
type _Lined = tuple[Block, bytes | None]


def layout_for(format_: Format, schema: Any, delimiter: str) -> Layout:
    if format_ not in ("json", "csv", "text", None):
        raise ValueError(f"format must be 'json', 'csv', 'text' or None, not {format_!r}")
    if not (isinstance(delimiter, str) and len(delimiter.encode()) == 1) or delimiter in '"\r\n':
        raise ValueError(f"delimiter must be one character, such as ';', not {delimiter!r}")
    if format_ == "text":
        if schema is not None:
            raise TypeError(f"text has no schema: it is one column, {TEXT_COLUMN!r}")
        schema = {TEXT_COLUMN: pl.String}
    if schema is not None and not (isinstance(schema, Mapping) and schema):
        raise TypeError(f"schema must be a dict of each column's name and type, not {schema!r}")
    types = pl.DataFrame(schema=schema).schema if schema else pl.Schema()
    layout = Layout(format_, delimiter, types, has_header=not types)
    _ = layout.fits  # which refuses what cannot be read
    return layout


def records_as_table(records: list[Any], schema: Any) -> pl.DataFrame:
    layout = layout_for(None, schema, ",")
    if not layout.schema:
        layout = layout.inferred(records)
    return _table(layout, Pipe([RecordBlock(records)]), None)


class Conversion:
    def __init__(self, site: Site, layout: Layout, setting: Setting) -> None:
        self._site, self._layout, self._setting = site, layout, setting

    def __call__(self, batch: Plan) -> dict[Aspect, Plan]:
        return self._converted(self._setting.scheduler.pipes(batch))

    def _converted(self, pipes: list[Pipe]) -> dict[Aspect, Plan]:
        at = self._setting.running.at
        batch_id = at.batch_id if "failures" in self._setting.aspects else None
        convert = partial(_convert, self._site, self._layout, batch_id)
        results = self._setting.scheduler.run(pipes or [Pipe([])], convert)
        name = self._site.operator
        plans: dict[Aspect, Plan] = {
            "failures": data(name, [[bad] for _, bad in results], streaming=True)
        }
        if self._layout.is_complete:
            plans["emitted"] = data(name, [[good for good, _ in results]], streaming=True)
        return plans


class InferringConversion(Conversion, Operator):
    """Its state is the schema, as a frame without rows."""

    _is_saved = True

    def restore(self, saved: Saved | None, tick: int) -> None:
        if saved and (frame := saved.load().values.get("schema")):
            self._layout = replace(self._layout, schema=frame.table().schema)

    def advance(self, tick: int, *batches: Plan) -> dict[Aspect, Plan]:
        scheduler = self._setting.scheduler
        pipes = scheduler.pipes(*batches)
        if not self._layout.is_complete:
            pipes = scheduler.share(pipes)
            sample = list(islice(chain.from_iterable(scheduler.run(pipes, _sample)), SAMPLE))
            with self._site.blaming():
                self._layout, self._is_saved = self._layout.inferred(sample), not sample
        return self._converted(pipes)

    def save(self, whole: bool) -> list[Share]:
        frames = [Frame(self._layout.schema.to_frame())] if whole or not self._is_saved else []
        return [Share.of(Delta(["schema"], frames, held=1))]

    def size(self) -> int:
        return 0

    def commit(self) -> None:
        self._is_saved = True


def _sample(pipe: Pipe) -> list[Any]:
    return list(islice(Pipe(pipe.blocks), SAMPLE))


def _convert(
    site: Site, layout: Layout, batch_id: int | None, pipe: Pipe
) -> tuple[RecordBlock, RecordBlock]:
    """Without a `batch_id`, nobody reads the failures."""
    misfits: list[Rejection] = []
    with site.blaming():
        table = _table(layout, pipe, None if batch_id is None else misfits)
    failures = [Failure(each.record, each.reason, str(site), batch_id or 0) for each in misfits]
    return RecordBlock([Frame(table)]), RecordBlock(failures)


def _table(layout: Layout, pipe: Pipe, misfits: list[Rejection] | None) -> pl.DataFrame:
    tables = [layout.schema.to_frame()]
    for run in _runs(_blocks(layout, pipe)):
        if len(run) > 1 and (table := _quickly(layout, run)) is not None:
            tables.append(table)
            continue
        for block, text in run:  # so that one bad line slows only its own block
            table = None if text is None else _quickly(layout, [(block, text)])
            tables += _slowly(layout, block, misfits) if table is None else [table]
    return pl.concat(tables, rechunk=False)


def _runs(blocks: Iterator[_Lined]) -> Iterator[list[_Lined]]:
    """Of blocks to be read in one go. One that has no lines is a run by itself."""
    run, size = list[_Lined](), 0
    for block, text in blocks:
        if run and (text is None or run[-1][1] is None or size > _BYTES_AT_ONCE):
            yield run
            run, size = [], 0
        run.append((block, text))
        size += len(text or b"")
    yield run


def _blocks(layout: Layout, pipe: Pipe) -> Iterator[_Lined]:
    blocks = map(RecordBlock, chunks(iter(pipe), _RECORDS_AT_ONCE)) if pipe.steps else pipe.blocks
    for block in filter(None, blocks):
        is_quick = layout.format and layout.is_complete
        if layout.format == "csv" and isinstance(block, TextBlock) and block.first_line == 1:
            header, rest = block.split(1)
            yield from [(header, None), (rest, rest.as_lines() if rest and is_quick else None)]
        elif not is_quick:
            yield block, None
        else:
            text = block.as_lines()
            # A carriage return at the end of a record that is no line is part of it.
            is_doubtful = layout.format == "text" and not isinstance(block, TextBlock)
            yield block, None if is_doubtful and b"\r" in (text or b"") else text


def _quickly(layout: Layout, pairs: list[tuple[Block, Any]]) -> pl.DataFrame | None:
    count = count_records([block for block, _ in pairs])
    return lines.table_of(layout, [data for _, data in pairs], count)


def _slowly(
    layout: Layout, block: Block, misfits: list[Rejection] | None
) -> Iterator[pl.DataFrame]:
    if isinstance(block, TextBlock):
        layout = replace(layout, place="top" if block.first_line == 1 else "later")
    for number, records in enumerate(chunks(paced(block), _RECORDS_AT_ONCE)):
        table, faults = layout.table(records)
        for index, fault in sorted(faults.items()):
            where = "the record"
            if isinstance(block, TextBlock):
                line = block.first_line + number * _RECORDS_AT_ONCE + index
                where = f"line {line} of {block.source}"
            if misfits is None:
                raise SchemaError(
                    f"{where} {fault}: {records[index]!r:.300}. To go on past such records, read "
                    "the rejected() of toFrames()."
                )
            misfits.append(Rejection(records[index], f"{where} {fault}"))
        yield table
