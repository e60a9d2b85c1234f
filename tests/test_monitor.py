"""The dashboard's data, its guard, and what is measured."""

import asyncio
import contextlib
import time
from operator import add

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.routing import Mount

from streamflow import Conf, Context, StreamingContext, Tumbling
from streamflow.checkpoint import MemoryStore
from streamflow.core.secrets import hidden
from streamflow.monitor import dashboard
from streamflow.monitor.series import POINTS, Point, Series
from tests.executors import EXECUTORS, context_for
from tests.helpers import Crash, collected, committed, crash, flat, running_sum, until
from tests.test_event_time_model import Log


def client_of(app, url="http://127.0.0.1", **options):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app, **options), base_url=url)


def get(app, path):
    async def ask():
        async with client_of(app) as client:
            return await client.get(path)

    return asyncio.run(ask())


def run(ssc):
    app = dashboard(ssc)
    with contextlib.suppress(Crash):
        asyncio.run(ssc.run(availableNow=True))
    return app


def by_operator(job):
    return {n["operator"]: n | job["whole"]["nodes"].get(n["id"], {}) for n in job["run"]["nodes"]}


async def verdict_becomes(client, word, reason=""):
    async with asyncio.timeout(50):
        while True:
            answer = await client.get("/health")
            if answer.json()["verdict"] == word and reason in answer.text:
                return answer
            await asyncio.sleep(0.005)


@pytest.fixture(params=EXECUTORS)
def master(request):
    return request.param


def test_nodes_have_their_lines_counts_and_the_time(master):
    ssc = StreamingContext(context_for(master))
    words = ssc.queueStream([["a b", "b c d"], ["a"]]).flatMap(str.split)
    kept = words.filter(lambda word: time.sleep(0.03) or word != "d")
    sums = kept.map(lambda word: (word, 1)).mapPartitions(sorted)
    sums.updateStateByKey(running_sum).foreachRDD(lambda _: None)
    nodes = by_operator(get(run(ssc), "/api/job").json())
    counts = {"queueStream": 3, "flatMap": 6, "filter": 5, "map": 5, "mapPartitions": 5}
    counts |= {"updateStateByKey": 6, "foreachRDD": None}
    assert {name: node["records"] for name, node in nodes.items()} == counts
    assert nodes["filter"]["code"].startswith("kept = words.filter(")
    assert nodes["filter"]["parents"] == [nodes["flatMap"]["id"]]
    assert nodes["filter"]["seconds"] >= 0.03 * 3  # two workers may share them


def test_a_large_batch_is_sampled_and_loses_nothing():
    ssc = StreamingContext()
    numbers = ssc.queueStream([range(100_000)]).flatMap(lambda n: (m for m in (n, n)))
    evens = numbers.filter(lambda n: n % 4 == 0).mapPartitions(lambda part: (n + 1 for n in part))
    totals = collected(evens.map(lambda n: (n % 3, n)).reduceByKey(add))
    nodes = by_operator(get(run(ssc), "/api/job").json())
    assert sum(total for _, total in flat(totals)) == 2 * sum(range(1, 100_000, 4))
    assert nodes["flatMap"]["records"] == 200_000
    assert nodes["filter"]["records"] == pytest.approx(50_000, rel=0.3)
    assert (nodes["reduceByKey"]["records"], nodes["reduceByKey"]["estimated"]) == (3, False)


def test_a_batch_has_a_job_for_each_output_and_computes_shared_stages_once(tmp_path, master):
    (tmp_path / "a.txt").write_text("1\n2\n")
    ssc = StreamingContext(context_for(master))
    numbers = ssc.textFileStream(tmp_path).map(int)
    collected(numbers), collected(numbers.countByValue())
    batch = get(run(ssc), "/api/batches/0").json()
    assert batch["inputs"]["textFileStream#1"]["ranges"] == [["a.txt", "the start", "offset 4"]]
    first, second = (job["stages"] for job in batch["jobs"])
    assert [stage["skipped"] for stage in (first[0], *second[:2])] == [False, True, False]
    assert ("driver" in first[0]["tasks"]) == (master not in ("local[2]", "ray"))


def test_a_failed_batch_names_its_line_and_health_fails(master):
    ssc = StreamingContext(context_for(master))
    collected(ssc.queueStream([[], [1]]).map(crash).countByValue())
    app = run(ssc)
    job, batch = get(app, "/api/job").json(), get(app, "/api/batches/1").json()
    assert (job["verdict"], job["failed_batch"], get(app, "/health").status_code) == (
        "failed",
        1,
        503,
    )
    assert "failed in map() at" in batch["error"]["notes"][0]
    assert "raise Crash" in batch["error"]["traceback"]
    assert batch["failed"] == [by_operator(job)["map"]["id"]]
    assert get(app, "/api/batches/7").status_code == 404


def test_a_dashboard_made_after_the_end_still_tells_of_it():
    ssc = StreamingContext()
    collected(ssc.queueStream([[1]]).map(crash))
    assert get(dashboard(StreamingContext()), "/health").json()["verdict"] == "not started"
    with pytest.raises(Crash):
        asyncio.run(ssc.run(availableNow=True))
    assert get(dashboard(ssc), "/health").status_code == 503


def test_metrics():
    ssc = StreamingContext()
    ssc.checkpoint(MemoryStore())
    times = ssc.queueStream([[100, 101], [1]])
    collected(times.eventTimeWindow(Tumbling(10), float, name='a "b"').count())
    collected(times.map(lambda n: (n, n)).updateStateByKey(running_sum, name="sums"))
    families = text_string_to_metric_families(get(run(ssc), "/metrics").text)
    samples = {(s.name[11:], *s.labels.values()): s.value for f in families for s in f.samples}
    assert samples["records_total", "queueStream(list)#1"] == samples["state_size", "sums"] == 3
    assert samples["batches_total",] == samples["batch_processing_seconds_count",] == 2
    assert samples["late_records_total", 'a "b"'] == samples["healthy",] == 1
    assert samples["checkpoint_bytes", "sums"] > 0


async def test_the_verdict_follows_the_job(ssc, clock):
    numbers, may_go_on = ssc.pushStream(), asyncio.Event()

    async def output(_):
        await may_go_on.wait()

    numbers.foreachRDD(output)
    async with client_of(await asyncio.to_thread(dashboard, ssc)) as client:
        async with ssc:
            await verdict_becomes(client, "starting")
            may_go_on.set()
            clock.advance(1)
            await verdict_becomes(client, "keeping up")
            may_go_on.clear()
            clock.advance(10)
            assert (await verdict_becomes(client, "falling behind")).status_code == 200
            clock.advance(60)
            assert (await verdict_becomes(client, "stalled")).status_code == 503
            may_go_on.set()
        await verdict_becomes(client, "finished")


async def test_a_source_that_is_held_back_shows_with_its_lag(ssc, clock, tmp_path):
    (tmp_path / "a").write_text("x\n" * 100)
    collected(ssc.textFileStream(tmp_path, maxRate=10))
    async with client_of(await asyncio.to_thread(dashboard, ssc)) as client, ssc:
        clock.advance(1)
        await committed(ssc, 0)
        assert "10 records a batch" in (await verdict_becomes(client, "throttled")).json()["reason"]
        source = (await client.get("/api/job")).json()["status"]["sources"]["textFileStream#1"]
        assert source["lag"] == [180, "bytes"]


def test_a_series_stays_short_and_keeps_its_spikes():
    series = Series()
    for n in range(5000):
        series.add(Point(n, n, 1, 2, 1, 9 if n == 1234 else 1, 0))
    assert POINTS / 2 <= len(series.points) <= POINTS
    assert sum(point.records for point in series.points) == 10_000
    assert [point.batch for point in series.points if point.seconds == 9] == [1234]


# Who may see what


def status_of(app, url="http://127.0.0.1", method="GET", client=("127.0.0.1", 1), **options):
    async def ask():
        async with client_of(app, url, client=client) as session:
            return (await session.request(method, "/ops/job/health", **options)).status_code

    return asyncio.run(ask())


def mounted(**options):
    return Starlette(routes=[Mount("/ops/job", dashboard(StreamingContext(), **options))])


def test_without_a_token_it_only_reads_and_only_on_loopback():
    app = mounted()
    assert (status_of(app), status_of(app, method="POST")) == (200, 405)
    assert status_of(app, "http://192.0.2.1") == 403  # the app is called in this process
    assert status_of(app, client=("192.0.2.9", 1)) == 403
    assert status_of(app, headers={"host": "rebound.example"}) == 403
    assert status_of(app, headers={"x-real-ip": "192.0.2.9"}) == 403
    assert status_of(app, headers={"x-forwarded-for": "192.0.2.9"}) == 403


def test_a_token_is_needed_everywhere_once_there_is_one():
    app = mounted(token="s3cr3t;")
    assert status_of(app) == status_of(app, params={"token": "s3cr3t"}) == 401
    assert status_of(app, "http://192.0.2.1", headers={"authorization": "Bearer s3cr3t;"}) == 200

    async def browse():
        async with client_of(app) as client:
            page = await client.get("/ops/job/", params={"token": "s3cr3t;"}, follow_redirects=True)
            return str(page.url), (await client.get("/ops/job/static/main.js")).status_code

    assert asyncio.run(browse()) == ("http://127.0.0.1/ops/job/", 200)


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://ann:hunter2@db/shop",
        "s3://key:hun@ter2@bucket",
        "https://host/x?a=1&X-Amz-Signature=hunter2&b=2",
        """config={"sasl.password": "hunter2 and more"}""",
        "httpStream(80, token='hunter2')",
        "account_key=hunter2; password: hunter2",
        "mysql://u:hun/ter2@h/db",
        "host=db password=hunter2 user=ann",
        "Authorization: Bearer hunter2hunter2",
    ],
)
def test_credentials_are_hidden(text):
    assert "ter2" not in hidden(text)
    assert "***" in hidden(text)


def test_other_text_is_not():
    text = "s.sortBy(key=len).map(tokenize) Basic validation failed on ann@example.org at http://host:80/a@b"
    assert hidden(text) == text


def test_a_credential_from_settings_is_in_no_page_and_no_log(tmp_path):
    def leak(_):
        raise Crash("the server refused " + "Xy" * 4)

    context = Context(conf=Conf().set("fs.s3a.secret.key", "Xy" * 4))
    ssc = StreamingContext(context, eventLog=tmp_path)
    collected(ssc.queueStream([[1]]).map(leak))
    app = run(ssc)
    texts = [get(app, path).text for path in ("/api/job", "/api/batches/0", "/health")]
    for text in [*texts, *(path.read_text() for path in tmp_path.iterdir())]:
        assert "refused ***" in text
        assert "XyXy" not in text


def test_explain(capsys):
    ssc = StreamingContext()
    words = ssc.queueStream([]).flatMap(str.split)
    words.pprint()
    words.map(lambda word: (word, 1)).reduceByKey(add).window(2).explain()
    lines = [
        line.split(None, 2)[::2] if line[0] == " " else line
        for line in capsys.readouterr().out.splitlines()
    ]
    assert lines == [
        "stage 1",
        ["queueStream", "reads"],
        ["flatMap", "fused into one loop; kept for its 2 readers"],
        "stage 2, after 1",
        ["map", "fused into one loop"],
        ["reduceByKey", "combines in that loop, then shuffles"],
        "stage 3, after 2",
        ["window", "keeps state"],
    ]


def test_calls_in_a_loop_are_nodes_of_their_own(capsys):
    ssc = StreamingContext()
    numbers = ssc.queueStream([[1]])
    for _ in range(2):
        numbers = numbers.union(ssc.queueStream([[1]]))
    numbers.explain(), collected(numbers)
    assert capsys.readouterr().out.count("union") == 2
    assert len(get(run(ssc), "/api/job").json()["run"]["nodes"]) == 6


def test_a_source_that_cannot_tell_its_lag_still_runs(caplog):
    log = Log({"p": [[1], [2]]})
    log.lag_unit, log.lag = "runs", lambda *_: crash(None)
    ssc = StreamingContext()
    collected(ssc.sourceStream(log))
    assert get(run(ssc), "/api/job").json()["verdict"] == "finished"
    assert caplog.text.count("cannot tell its lag") == 1


def test_a_job_that_is_cancelled_with_its_loop_tells_of_its_end():
    async def leave_it_running():
        ssc.running = asyncio.create_task(ssc.run())
        await until(lambda: ssc.status().state == "running")

    collected((ssc := StreamingContext()).pushStream())
    app = dashboard(ssc)
    asyncio.run(leave_it_running())
    assert "cancelled" in get(app, "/health").json()["reason"]


def test_a_slow_function_behind_a_selective_filter_is_found():
    ssc = StreamingContext()
    rare = ssc.queueStream([range(4000)]).filter(lambda n: n % 500 == 499)
    collected(rare.map(lambda n: time.sleep(0.1)).countByValue())
    assert by_operator(get(run(ssc), "/api/job").json())["map"]["seconds"] >= 5 * 0.1


async def test_the_verdict_names_where_a_batch_is_stuck(ssc, clock, monkeypatch):
    monkeypatch.setattr("streamflow.engine.reporter.PULSE_SECONDS", 0.01)
    monkeypatch.setattr("streamflow.monitor.verdict._STUCK_SECONDS", 0)
    may_go_on = asyncio.Event()

    async def output(_):
        await may_go_on.wait()

    ssc.pushStream().foreachRDD(output)
    async with client_of(await asyncio.to_thread(dashboard, ssc)) as client, ssc:
        clock.advance(100)
        answer = await verdict_becomes(client, "stalled", "at foreachRDD() at test_monitor.py")
        may_go_on.set()
    assert answer.status_code == 503
