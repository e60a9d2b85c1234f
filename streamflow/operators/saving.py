"""Writing an RDD as a directory of part files, which appears whole or not at all."""

import io
import pickle
import shutil
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from decimal import Decimal
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

import orjson

from streamflow.compute.plan import Plan
from streamflow.compute.scheduler import Scheduler
from streamflow.compute.task import Pipe
from streamflow.core import disk
from streamflow.core.blame import Site
from streamflow.core.blocks import chunks
from streamflow.core.failures import Failure
from streamflow.operators.reading import OPENERS

DONE = "_SUCCESS"

_CODECS = {None: "", "GzipCodec": ".gz", "BZip2Codec": ".bz2"}
_JSON_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY


class Form(NamedTuple):
    """What a part file's name ends with, and how a list of records becomes its bytes."""

    suffix: str
    encode: Callable[[list[Any]], bytes]


def text(codec: str | None = None) -> Form:
    if (suffix := _CODECS.get(codec and codec.rpartition(".")[2])) is None:
        raise ValueError(f"compressionCodecClass must name GzipCodec or BZip2Codec, not {codec!r}")
    return Form(suffix, _as_lines)


def json_lines(site: Site) -> Form:
    return Form(".json", partial(_as_json_lines, site))


PICKLES = Form("", partial(pickle.dumps, protocol=5))
PARQUET = Form(".parquet", lambda frames: frames[0].as_parquet())  # a partition has one


def save(site: Site, scheduler: Scheduler, plan: Plan, path: Path, form: Form) -> None:
    if path.exists():
        raise FileExistsError(f"{path} exists already; {site.operator}() makes a new directory")
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    write_parts(site, scheduler, plan, draft, form)
    with _removed_on_error(draft):
        disk.publish(draft, path)


def write_parts(
    site: Site, scheduler: Scheduler, plan: Plan, directory: Path, form: Form, signature: str = ""
) -> None:
    """Make `directory`, with a file for each partition and then one that holds `signature`."""
    disk.make_directories(directory.parent)
    directory.mkdir()
    with _removed_on_error(directory):
        pipes = scheduler.pipes(plan)
        paths = [directory / part_name(index, form) for index in range(len(pipes))]
        tasks = [partial(_write_part, site, form, *both) for both in zip(paths, pipes, strict=True)]
        for path, unwritten in zip(paths, scheduler.executor.run(tasks), strict=True):
            if unwritten is not None:
                path.write_bytes(unwritten)
                disk.sync(path)
        (directory / DONE).write_text(signature, "utf-8")
        disk.sync(directory / DONE)


@contextmanager
def _removed_on_error(directory: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise


def part_name(index: int, form: Form) -> str:
    return f"part-{index:05}{form.suffix}"


def write_records(site: Site, form: Form, pipe: Pipe, file: IO[bytes]) -> None:
    packed = OPENERS[form.suffix](file, "wb") if form.suffix in OPENERS else nullcontext(file)
    with site.blaming(), packed as stream:
        for chunk in chunks(iter(pipe if pipe.steps else Pipe(pipe.blocks))):  # it needs no copies
            stream.write(form.encode(chunk))


def _write_part(site: Site, form: Form, path: Path, pipe: Pipe) -> bytes | None:
    """A worker that does not share the driver's disk returns the bytes instead."""
    if not path.parent.is_dir():
        write_records(site, form, pipe, buffer := io.BytesIO())
        return buffer.getvalue()
    with path.open("wb") as file:
        write_records(site, form, pipe, file)
    disk.sync(path)
    return None


def _as_lines(chunk: list[Any]) -> bytes:
    if set(map(type, chunk)) == {str}:
        return "\n".join(chunk).encode() + b"\n"
    return b"".join([(r if isinstance(r, bytes) else str(r).encode()) + b"\n" for r in chunk])


def _as_json_lines(site: Site, chunk: list[Any]) -> bytes:
    lines = bytearray()
    for record in chunk:
        try:
            lines += orjson.dumps(record, _as_json, _JSON_OPTIONS)
        except TypeError as error:
            site.blame(error, record)
            raise
    return bytes(lines)


def to_json(value: Any) -> bytes:
    return orjson.dumps(value, _as_json, _JSON_OPTIONS & ~orjson.OPT_APPEND_NEWLINE)


def _as_json(value: Any) -> Any:
    if isinstance(value, Failure):  # whose record may have failed for being odd
        try:
            to_json(value.record)
        except TypeError:
            value = value._replace(record=ascii(value.record))
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, tuple | set | frozenset | deque):
        return list(value)
    if isinstance(value, Decimal | PurePath):
        return str(value)
    raise TypeError
