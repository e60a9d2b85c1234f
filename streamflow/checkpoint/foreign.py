"""Unpickling that imports none of a user's classes, and so runs none of their code."""

import io
import pickle
import reprlib
from typing import Any

_PLAIN_DATA = {
    "builtins": "complex frozenset set bytearray range list dict tuple int float str bool object",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "uuid": "UUID",
    "streamflow.checkpoint.chains": "Base Chain",
    "streamflow.compute.outlook": "Outlook Supply",
    "streamflow.core.blocks": "JsonBlock PairBlock RecordBlock Rejection TextBlock",
    "streamflow.core.clock": "Grid",
    "streamflow.core.failures": "Failure",
    "streamflow.core.offsets": "KafkaRecord OffsetRange",
    "streamflow.core.places": "Entry",
    "streamflow.core.values": "ResultIterable",
    "streamflow.engine.identity": "Identity",
    "streamflow.engine.journal": "Arrival BatchPlan Progress SavedAnswer",
    "streamflow.operators.trying": "Failed",
    "streamflow.receivers.formats": "LinesState",
    "streamflow.receivers.readers": "FilePosition",
    "streamflow.receivers.tables": "CsvState",
}


class Foreign:
    """Stands for an object of a user's class, and shows what was saved of it."""

    parts: list[Any]
    fields: dict[Any, Any]

    def __new__(cls, *args: Any, **fields: Any) -> Foreign:
        self = super().__new__(cls)
        self.parts = [*args, *([fields] if fields else [])]
        self.fields = {}
        return self

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple | list) else [state]:
            if isinstance(part, dict):
                self.fields.update(part)
            elif part is not None:
                self.parts.append(part)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.fields[key] = value

    def append(self, item: Any) -> None:
        self.parts.append(item)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in self.fields.items())
        return f"{type(self).__name__}({', '.join([*map(repr, self.parts), *fields])})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Foreign) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


class _DataLoader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _PLAIN_DATA.get(module, "").split():
            return super().find_class(module, name)
        return type(name, (Foreign,), {})


def load_as_data(body: memoryview) -> Any:
    return _DataLoader(io.BytesIO(body)).load()
