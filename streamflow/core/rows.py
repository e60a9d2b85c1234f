"""What the readers and writers of tables agree on."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

ANY_DELIMITER = re.compile(r"[,;\t|\x01]")  # that a CSV file is likely to have
UNNAMED = "_c"  # with its position, the name of a column that has none. Rows may lack it


def named_fields(record: Any) -> dict[str, Any] | None:
    """Of a mapping, a dataclass or a named tuple."""
    if isinstance(record, Mapping):
        return dict(record)
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if isinstance(record, tuple) and hasattr(record, "_asdict"):
        return dict(record._asdict())
    return None
