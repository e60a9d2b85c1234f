"""Checkpoints: the store contract, and the journal that is written to any store."""

from streamflow.checkpoint.store import MemoryStore, Store

__all__ = ["MemoryStore", "Store"]
