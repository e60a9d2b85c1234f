"""Estimates of the memory that records take, by which batches, buffers and storage are bounded."""

import gc
import sys
from collections import deque
from collections.abc import Collection
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from streamflow.core.blocks import Block, RecordBlock, Rejection, TextBlock
from streamflow.core.held import HeldBlock
from streamflow.core.values import ATOMS, Unchanging

# Added to each object's size, for the references to it and the allocator's overhead.
ALLOWANCE = 128
_SAMPLE = 16  # records of a block
_PARTS = 32  # of a container
_DEPTH = 10
_MOST_CONTAINERS = 64  # of a record, that are looked into
_SEQUENCES = (list, tuple, set, deque)
_NO_DATA = (type, FunctionType, ModuleType)


def weigh(block: Block) -> int:
    """About how many bytes `block` keeps in memory. JSON counts as it will once parsed."""
    if type(block) is TextBlock:
        return len(block.data) + 2 * ALLOWANCE
    if isinstance(block, HeldBlock):
        return block.weight
    if isinstance(block, Rejection):
        return weigh_record((block.record, block.reason))
    spread = (
        block.records[:: len(block) // _SAMPLE | 1] if isinstance(block, RecordBlock) else block
    )
    return _scaled([weigh_record(record) for record in islice(spread, _SAMPLE)], len(block))


def weigh_record(record: Any) -> int:
    return _size(record, _DEPTH, set()) + ALLOWANCE


def _size(value: Any, depth: int, seen: set[int]) -> int:
    if (
        type(value) in ATOMS
        or isinstance(value, Unchanging)
        or not depth
        or len(seen) > _MOST_CONTAINERS
    ):
        return sys.getsizeof(value)
    if id(value) in seen or isinstance(value, _NO_DATA):
        return 0
    seen.add(id(value))
    parts: Collection[Any]
    if isinstance(value, dict):  # the keys of a few fields are shared among records
        parts = value.values() if len(value) <= _PARTS else value.items()
    else:
        parts = value if isinstance(value, _SEQUENCES) else gc.get_referents(value)
    sample = list(islice(parts, _PARTS))
    return sys.getsizeof(value) + _scaled([_size(p, depth - 1, seen) for p in sample], len(parts))


def _scaled(sample: list[int], count: int) -> int:
    return sum(sample) * count // len(sample) if sample else 0
