"""Each peer's own environment."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
WORK = ROOT / "benchmarks" / ".work"

ENVIRONMENTS = {
    "polars": ["polars==2.2.0"],
    "bytewax": ["bytewax==0.21.1", "orjson"],
    "pathway": ["pathway==0.33.0", "opentelemetry-sdk<1.40"],
    "quixstreams": ["quixstreams==3.28.2"],
    "faust": ["faust-streaming==0.15.6"],
    "spark": ["pyspark==4.3.0", "orjson"],
}
PYTHONS = {"bytewax": "python3.12"}  # the latest that it has a build for


def bytewax_rates(*arguments):
    module = "benchmarks.runners.run_bytewax_features"
    command = [python_for("bytewax"), "-m", module, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def python_for(runner):
    """A peer is installed on first use, into an environment of its own."""
    if runner not in ENVIRONMENTS:
        return sys.executable
    home = WORK / "environments" / runner
    python, installed, wanted = home / "bin" / "python", home / "installed", ENVIRONMENTS[runner]
    if not installed.exists() or installed.read_text().split() != wanted:
        print("installing", *wanted, file=sys.stderr)
        base = PYTHONS.get(runner, sys.executable)
        subprocess.run([base, "-m", "venv", "--clear", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        installed.write_text(" ".join(wanted))
    return python
