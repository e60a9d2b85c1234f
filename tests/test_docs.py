import re
import subprocess
import sys
from pathlib import Path

import pytest

from streamflow import (
    RDD,
    DStream,
    FrameStream,
    PushStream,
    State,
    StreamingContext,
    StreamingListener,
    View,
)

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def programs_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "program",
    [pytest.param(code, id=page.name) for page in PAGES[1:] for code in programs_in(page)],
)
def test_the_manuals_programs_run(program):
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "kind",
    [DStream, RDD, FrameStream, PushStream, StreamingContext, State, StreamingListener, View],
)
def test_the_manual_names_every_method(kind):
    named = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    assert [name for name in dir(kind) if not name.startswith("_") and name not in named] == []
