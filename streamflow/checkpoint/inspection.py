"""Looking into a checkpoint without the program that wrote it, and without running any code."""

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from streamflow.checkpoint import database, layout
from streamflow.checkpoint.directory import DirectoryStore
from streamflow.checkpoint.foreign import Foreign, load_as_data
from streamflow.checkpoint.remote import Objects
from streamflow.compute.deltas import Table, decode_table
from streamflow.core import codec
from streamflow.core.errors import CheckpointError
from streamflow.core.places import Remote, is_url
from streamflow.engine.identity import Identity
from streamflow.operators.event_time.operator import WATERMARK
from streamflow.operators.reading import PathName
from streamflow.operators.windows import saved_panes

_TRIES = 50
_WITHOUT_KEYS = ("window", "toFrames", "aggregate", "changes")  # the last three hold frames
_WATERMARKED = ("eventTimeWindow", "intervalJoin")


class Inspection:
    """The last commit of a checkpoint. It is safe beside a running job."""

    def __init__(self, path: PathName) -> None:
        self._blobs = _read_remote(str(path)) if is_url(path) else _read_local(path)
        if not self._blobs:
            raise CheckpointError(f"the checkpoint in {_shown(path)} holds nothing yet")
        self._contents = layout.read_contents(self._blobs, load_as_data)

    def summary(self) -> dict[str, Any]:
        recovered = self._contents.recovered
        progress, plan = recovered.progress, recovered.plan

        def batch(number: int, tick: int) -> dict[str, Any]:
            return {"id": number, "time": progress.grid.time(tick)}

        return {
            "format": codec.FORMAT,
            "job": progress.job_id,
            "batch_duration": progress.grid.interval / 1e6,
            "last_batch": batch(progress.batches - 1, progress.tick) if progress.batches else None,
            "unfinished_batch": batch(plan.batch_id, plan.tick) if plan else None,
            "bytes": sum(map(len, self._blobs.values())),
            "sources": {source: self._source(source) for source in progress.positions},
            "operators": {operator: self._operator(operator) for operator in recovered.state},
        }

    def values_of(self, text: str) -> Iterator[tuple[str, Any, datetime | None, Any]]:
        """(operator, key, time, value) for the key that is `text`, or that `text` is a literal of.

        A window has a value for each of its batches, at that batch's time.
        """
        keys: list[Any] = [text]
        with suppress(ValueError, SyntaxError):
            keys.append(ast.literal_eval(text))
        for operator in self._contents.recovered.state:
            for time, (key, value) in self._pairs(operator):
                if key in keys or _is_written_as(key, text, keys):
                    yield operator, key, time, value

    def _source(self, source: str) -> dict[str, Any]:
        recovered = self._contents.recovered
        return {
            "origin": recovered.progress.origins.get(source, ""),
            "position": recovered.progress.positions[source],
            "logged_records": sum(len(arrival.block) for arrival in recovered.log.get(source, [])),
        }

    def _operator(self, operator: str) -> dict[str, Any]:
        identity = self._contents.recovered.progress.operators[operator]
        table = self._table(operator)  # which checks every checksum
        keys: int | None = len(table.values)
        if identity.length or identity.operator in _WATERMARKED:
            keys = len({key for _, (key, _) in self._pairs(operator)})
        return {
            "kind": str(identity),
            "state": self._contents.recovered.progress.state_name(operator),
            "keys": keys if _has_keys(identity) else None,
            "watermark": _watermark(table) if identity.operator in _WATERMARKED else None,
            "records": sum(1 for _ in _pane_records(table)) if identity.length else None,
            "bytes": sum(map(len, self._contents.recovered.state[operator])),
        }

    def _table(self, operator: str) -> Table:
        return decode_table(self._contents.recovered.state[operator], operator, load_as_data)

    def _pairs(self, operator: str) -> Iterator[tuple[datetime | None, tuple[Any, Any]]]:
        progress, table = self._contents.recovered.progress, self._table(operator)
        if not _has_keys(identity := progress.operators[operator]):
            return
        if identity.operator in _WATERMARKED:
            entries = table.values.items()
            yield from ((None, (id_[0], value)) for id_, value in entries if id_ != WATERMARK)
        elif not identity.length:
            yield from ((None, pair) for pair in table.values.items())
        else:
            yield from ((progress.grid.time(tick), pair) for tick, pair in _pane_records(table))


def _has_keys(identity: Identity) -> bool:
    return identity.operator not in _WITHOUT_KEYS and " of frames " not in identity.shape


def _watermark(table: Table) -> float | None:
    value: int | None = table.values[WATERMARK]["value"]
    return None if value is None else value / 1_000_000


def _read_local(path: PathName) -> dict[str, bytes]:
    home = DirectoryStore(path).home
    if home.parent.name == home.name:
        home = home.parent
    with database.explaining(home, "read"):
        if not home.exists():
            raise CheckpointError(f"there is no checkpoint in {home.parent}")
    return _read_beside_a_writer(partial(database.read, home))


def _read_remote(url: str) -> dict[str, bytes]:
    objects = Objects(Remote(url, None))
    return _read_beside_a_writer(lambda: objects.load(objects.index()))


def _read_beside_a_writer(read: Callable[[], dict[str, bytes]]) -> dict[str, bytes]:
    for _ in range(_TRIES):  # a running job deletes what it has replaced
        with suppress(CheckpointError):
            return read()
    return read()


def _shown(path: PathName) -> PathName:
    return Remote(str(path), None).url if is_url(path) else path


def _is_written_as(key: Any, text: str, literals: list[Any]) -> bool:
    if isinstance(key, Foreign):  # a named tuple's parts, or an enum's value
        parts = tuple(key.parts)
        return repr(key) == text or parts in literals or (len(parts) == 1 and parts[0] in literals)
    return not isinstance(key, str) and str(key) == text


def _pane_records(table: Table) -> Iterator[tuple[int, Any]]:
    for tick, partitions in saved_panes(table.values):
        yield from ((tick, record) for blocks in partitions for block in blocks for record in block)
