"""How checkpoint data becomes bytes: a pickle, then its checksum."""

import io
import pickle
import re
import zlib
from collections.abc import Callable
from typing import Any

from streamflow.core.errors import CheckpointError

FORMAT = 1
"""Of all that a checkpoint holds, the pickled classes of this package included."""

HEADING = f"streamflow checkpoint, format {FORMAT}\n".encode()

type Loads = Callable[[Any], Any]


def encode(value: Any, what: str, *, is_tree: bool = False) -> bytes:
    """With `is_tree`, what occurs twice in `value` is saved twice, but all in half the time."""
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, protocol=5)
    pickler.fast = is_tree
    try:
        pickler.dump(value)
    except Exception as error:
        raise CheckpointError(f"{what} cannot be checkpointed: {error}") from error
    with buffer.getbuffer() as body:  # a memory profiler may hold on to a view that is only dropped
        checksum = _checksum(body)
    buffer.write(checksum)
    return buffer.getvalue()


def checked(body: bytes) -> bytes:
    """For `decode`, with a `loads` that reads `body`."""
    return body + _checksum(body)


def decode(blob: bytes, what: str, loads: Loads = pickle.loads) -> Any:
    body = memoryview(blob)[:-4]
    if not body or blob[-4:] != _checksum(body):
        raise damaged(f"{what} does not match its checksum")
    try:
        return loads(body)
    except Exception as error:
        raise CheckpointError(
            f"{what} cannot be loaded: {error}. Has a class in it been moved or changed?"
        ) from error


def after_heading(blob: bytes, what: str) -> bytes:
    """The rest of a blob that begins with `HEADING`."""
    if not (heading := re.match(rb"streamflow checkpoint, format ([1-9]\d*)\n", blob)):
        raise damaged(f"{what} does not begin as it should")
    if (found := int(heading[1])) > FORMAT:
        raise CheckpointError(
            f"the checkpoint is in format {found}, and this streamflow reads only up to {FORMAT}; "
            "run the job with the newer release that wrote it"
        )
    return blob[heading.end() :]


def damaged(how: str) -> CheckpointError:
    return CheckpointError(
        f"the checkpoint is damaged: {how}. Put a copy back, or delete it all to start anew."
    )


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(4)
