"""Logs that grow, and are rotated or truncated."""

import fnmatch
import glob
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from streamflow.core.places import Entry, Local
from streamflow.receivers.files import FileSource, Listed, Reading, name_of
from streamflow.receivers.readers import FilePosition, head_of, is_packed

_NUMBER_OR_DATE = re.compile(r"[.-]\d[\d._-]*$")


class TailSource(FileSource[str]):
    """Beside the logs that match, it reads what they were rotated to since the first start."""

    def __init__(self, pattern: Path, reading: Reading) -> None:
        super().__init__(Local(), reading)
        self._pattern = pattern
        self.origin = str(pattern)

    async def first_positions(self, ends: Mapping[str, Listed]) -> dict[str, FilePosition]:
        positions = await super().first_positions(ends)
        for name, end in ends.items():
            if not self._matches(name_of(end.file)):
                positions[name] = await self._passed_over(end.file, is_ignored=True)
        return positions

    def may_grow(self, end: Listed) -> bool:
        return self._matches(name_of(end.file))  # or it has been rotated

    def _listed(self, final: bool) -> Iterable[Listed]:
        parent = str(self._pattern.parent)
        if self._pattern.is_dir():
            raise IsADirectoryError(f"tailStream() needs logs, such as '{self.origin}/*.log'")
        known = {position.file.inode: position for position in self._known.values()}
        is_last_chance = final and not self.has_checkpoint
        for directory in glob.glob(f"{parent}/") if glob.has_magic(parent) else [parent]:  # noqa: PTH207
            files = [file for file in self._place.files(directory) if not is_packed(file.path)]
            live = {name_of(file): file for file in files if self._matches(name_of(file))}
            for file in files:
                name, was = name_of(file), known.get(file.inode)
                log = _NUMBER_OR_DATE.sub("", name)
                is_settled = is_last_chance or file.age >= self._reading.settle_seconds
                is_rotated = log != name and self._matches(log)
                if was and (is_rotated or _is_akin(was.file, file)) and self._is_of(was, file):
                    is_over = is_rotated or name not in live
                    yield Listed(file, is_settled if is_over else is_last_chance, was.is_ignored)
                elif is_rotated and file.size:
                    # If its log has not moved and began the same, this is copytruncate's copy.
                    original = known.get(live[log].inode) if log in live else None
                    is_copy = original and original.offset and self._begins_as(original, file)
                    yield Listed(file, is_settled, bool(is_copy))
                elif name in live:
                    yield Listed(file, is_last_chance)

    def _matches(self, name: str) -> bool:
        is_hidden = name.startswith(".") and not self._pattern.name.startswith(".")
        return fnmatch.fnmatch(name, self._pattern.name) and not is_hidden

    def _is_of(self, position: FilePosition, file: Entry) -> bool:
        """A new file often gets the inode of one that was just deleted."""
        return position.file == file or self._begins_as(position, file)

    def _begins_as(self, position: FilePosition, file: Entry) -> bool:
        with suppress(FileNotFoundError), self._place.open(file) as opened:
            return head_of(opened, position.offset) == position.head
        return False

    def _is_renamed(self, was: Entry, now: Entry) -> bool:
        return was.size <= now.size


def _is_akin(was: Entry, now: Entry) -> bool:
    """As `app.log` is to `app.1.log` or `app.log.old`."""
    before, after = (re.sub(r"[\d._-]", "", name_of(file)) for file in (was, now))
    return after.startswith(before)
