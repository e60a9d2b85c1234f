"""Real lines, which nothing was tuned to. Peers import this too."""

import os
import sysconfig
from itertools import cycle, islice
from pathlib import Path

# A peer on another Python inherits it, and so gets the same lines.
_HOME = os.environ.setdefault("BENCHMARK_TEXTS", sysconfig.get_path("stdlib"))
_LIBRARY = sorted(Path(_HOME).glob("*.py"))

TEXT = "\n".join(path.read_text("utf-8") for path in _LIBRARY).split("\n")
"""The top level of the standard library: short lines, many different words."""

LOG = list(islice(cycle(Path("/var/log/dpkg.log").read_text().splitlines()), len(TEXT)))
"""Debian's package log, repeated: few different words."""
