"""The pages, in Chromium. Any error in its console fails a test."""

import asyncio
import contextlib
import re
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount

from streamflow import StreamingContext
from streamflow.monitor import dashboard
from streamflow.monitor.server import Address, serving
from tests.executors import wait_until
from tests.helpers import collected, process
from tests.test_history import COMMAND, ENDLESS, url_of

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=30_000)


@contextlib.contextmanager
def browsing(url, **options):
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, problems = chromium.new_page(**options), []
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda r: r.url.startswith("http://127.0.0.1:") or problems.append(r.url)
        )
        page.goto(url)
        yield page
        assert problems == []


@contextlib.contextmanager
def endless_job(directory):
    (directory / "job.py").write_text(ENDLESS)
    options = "--ui-port", "0", "--event-log", "events"
    with process(*COMMAND, "run", "job.py", *options, cwd=directory) as job:
        yield url_of(job)


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (380, "dark")])
def test_a_live_job(tmp_path, width, scheme):
    options = {"viewport": {"width": width, "height": 800}, "color_scheme": scheme}
    with endless_job(tmp_path) as url, browsing(url, **options) as page:
        expect(page.locator(".node > div > b:first-child")).to_have_text(
            ["queueStream", "flatMap", "countByValue", "foreachRDD"]
        )
        expect(page.locator(".charts .scatterlayer .js-line")).to_have_count(3)
        newest = page.locator("a[href^='#batch']").first
        expect(newest).not_to_have_text(newest.inner_text())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        red = int(
            page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0]
        )
        assert (red < 128) == (scheme == "dark")
        newest.click()
        expect(page.get_by_role("heading", name="Job for foreachRDD#1")).to_be_visible()
        page.get_by_text("Back to the job").click()
        expect(page.get_by_role("heading", name="Sources")).to_be_visible()


def test_a_failed_batch_under_a_prefix_and_a_token():
    ssc = StreamingContext()
    collected(ssc.queueStream([["1"], [MARKUP]]).map(int))
    app = Starlette(routes=[Mount("/ops/job", dashboard(ssc, token="let me in"))])
    with pytest.raises(ValueError, match="invalid literal"):
        asyncio.run(ssc.run(availableNow=True))
    with (
        serving(app, Address("127.0.0.1", 0, None), 0) as url,
        browsing(f"{url}ops/job/?token=let me in") as page,
    ):
        expect(page.get_by_role("heading", level=1)).to_have_text("Failed")
        page.get_by_text("See batch 1").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Batch 1 failed")
        expect(page.locator("#batch pre").first).to_contain_text(MARKUP)
        expect(page.locator("#batch .node.bad")).to_contain_text(".map(int)")
        expect(page.locator("img")).to_have_count(0)


def test_the_history_of_a_killed_run(tmp_path):
    with endless_job(tmp_path) as url:
        wait_until(lambda: httpx.get(f"{url}api/job").json().get("batches", 0) > 5)
    with (
        process(*COMMAND, "history", "events", "--port", "0", cwd=tmp_path) as history,
        browsing(url_of(history)) as page,
    ):
        expect(page.locator(".badge")).to_have_text("crashed")
        page.get_by_role("link", name="job.py").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Crashed")
        expect(page.locator(".charts .scatterlayer .js-line")).to_have_count(3)
        page.locator("#rate").click()
        expect(page.get_by_role("heading", level=1)).to_have_text(re.compile(r"Batch \d+"))
        page.get_by_text("All runs").click()
        expect(page.get_by_role("link", name="job.py")).to_be_visible()
