"""Real lines, which nothing was tuned to. Peers import this too."""

import sysconfig
from itertools import cycle, islice
from pathlib import Path

_LIBRARY = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))

TEXT = "\n".join(path.read_text("utf-8") for path in _LIBRARY).split("\n")
"""The top level of the standard library: short lines, many different words."""

LOG = list(islice(cycle(Path("/var/log/dpkg.log").read_text().splitlines()), len(TEXT)))
"""Debian's package log, repeated: few different words."""
