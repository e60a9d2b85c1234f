import subprocess
import sys

EXTRAS = "aiosqlite asyncpg confluent_kafka fsspec plotly polars prometheus_client pyarrow ray"
MORE = "s3fs sqlalchemy starlette uvicorn click rich sqlite3"


def test_importing_loads_no_extra():
    program = "import streamflow, streamflow.monitor, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "streamflow.streaming" in loaded
    assert set(loaded) & set(f"{EXTRAS} {MORE}".split()) == set()


def test_the_lazy_modules_are_attributes_too():
    program = "import streamflow as s; print(s.monitor.dashboard.__name__, s.testing.__name__)"
    assert subprocess.check_output([sys.executable, "-c", program]).split()[0] == b"dashboard"
