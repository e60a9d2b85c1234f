"""How checkpoint data becomes bytes: a checksum, then a pickle."""

import pickle
import zlib
from typing import Any

from streamflow.core.errors import CheckpointError


def encode(value: Any, what: str) -> bytes:
    try:
        body = pickle.dumps(value, protocol=5)
    except Exception as error:
        raise CheckpointError(f"{what} cannot be checkpointed: {error}") from error
    return _checksum(body) + body


def decode(blob: bytes, what: str) -> Any:
    body = memoryview(blob)[4:]
    if not body or blob[:4] != _checksum(body):
        raise CheckpointError(f"{what} is damaged: its checksum does not match")
    return pickle.loads(body)


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(4)
