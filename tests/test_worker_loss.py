"""Workers and nodes that die."""

import asyncio
import contextlib
import os
import signal
import threading
import time
from operator import add, sub

import pytest

from streamflow import Context, DrainTimeoutError, StreamingContext, WorkerLostError
from streamflow.checkpoint import chains
from streamflow.executors.seats import Seat
from streamflow.testing import ManualClock
from tests.executors import (
    REMOTE,
    context_for,
    die_once,
    has_ended,
    ray_cluster,
    wait_until,
    worker_ids,
)
from tests.helpers import collected, running_sum

on_workers = pytest.mark.parametrize("master", REMOTE)

BATCHES = [[f"{(batch * n) % 7}" for n in range(20)] for batch in range(5)]


def count_on(key, one, state):
    state.update((state.getOption() or 0) + (one or 0)) if one else None
    return key, state.getOption()


def outcome(sc, home, before_each=lambda word: None):
    """All that a job with every kind of state shows, and what it counts on the way."""
    ssc, shown = StreamingContext(sc, clock=ManualClock()), []
    ssc.checkpoint(home / "checkpoint")
    mapped, awaited, delivered = (sc.accumulator(0) for _ in range(3))
    table = sc.parallelize([(str(n), n) for n in range(7)])

    def pair(word):
        mapped.add(1)
        before_each(word)
        return word, 1

    async def look_up(record):
        awaited.add(1)
        return record

    def show(batch):
        batch.foreach(lambda _: delivered.add(1))
        shown.append((batch.batchId, sorted(batch.collect(), key=repr)))

    pairs = ssc.queueStream(BATCHES).map(pair).cache()
    totals = pairs.reduceByKey(add).updateStateByKey(running_sum)
    view = totals.view()
    ssc.union(
        totals.mapAsync(look_up),
        pairs.mapWithState(count_on, 2),
        pairs.reduceByKeyAndWindow(add, sub, 2).changes(),
        pairs.window(3).transform(lambda rdd: rdd.join(table)),
    ).foreachRDD(show)
    totals.saveAsTextFiles(home / "out" / "totals")
    asyncio.run(ssc.run(availableNow=True))
    files = {p.name: sorted(Context().textFile(p).collect()) for p in (home / "out").iterdir()}
    counted = mapped.value, awaited.value, delivered.value
    return (shown, files, dict(asyncio.run(view.items())), counted), ssc.status().workers_lost


@pytest.mark.slow
@on_workers
def test_a_worker_that_dies_at_any_request_changes_nothing(master, tmp_path, monkeypatch):
    monkeypatch.setattr(chains, "_SMALL_BYTES", 0)  # so that there are compactions
    sc, send, requests, fatal = context_for(master), Seat.send, [], None

    def send_and_kill(seat, request):
        requests.append(request.number)
        if len(requests) == fatal:
            seat._link.kill()
        send(seat, request)

    expected, _ = outcome(Context(), tmp_path / "local")
    monkeypatch.setattr(Seat, "send", send_and_kill)
    assert outcome(sc, tmp_path / "whole") == (expected, 0)
    total, losses = len(requests), 0
    for fatal in range(2, total, int(os.environ.get("STRIDE", total // 12))):
        requests.clear()
        got, lost = outcome(sc, tmp_path / str(fatal))
        assert got == expected, fatal
        losses += lost
    assert losses > 8


@on_workers
def test_so_does_one_that_dies_in_a_function(master, tmp_path):
    marker = tmp_path / "died"
    got = outcome(context_for(master), tmp_path / "a", lambda w: w == "6" and die_once(marker))
    assert got == (outcome(Context(), tmp_path / "b")[0], 1)


@on_workers
def test_without_a_checkpoint_only_a_stateless_job_goes_on(master, tmp_path):
    def job(build, marker):
        ssc = StreamingContext(context_for(master), clock=ManualClock())
        pairs = ssc.queueStream([[1], [2], [3]]).map(lambda n: (n == 2 and die_once(marker), n))
        batches = collected(build(pairs).map(lambda pair: pair[1]))
        asyncio.run(ssc.run(availableNow=True))
        return batches

    assert job(lambda s: s.reduceByKey(add), tmp_path / "a") == [[1], [2], [3]]
    with pytest.raises(WorkerLostError, match=r"state of updateStateByKey#1 .*ssc.checkpoint"):
        job(lambda s: s.updateStateByKey(running_sum), tmp_path / "b")


@on_workers
def test_records_that_a_survivor_has_changed_are_read_again(master, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "rows").write_text("".join(f"[{n}, 100000]\n" for n in range(40_000)))
    ssc, marker = StreamingContext(context_for(master)), tmp_path / "died"
    rows = ssc.fileStream(tmp_path / "in", "json")
    sums = collected(
        rows.map(lambda r: (r[0] == 39_999 and die_once(marker)) or r.pop(0)).reduce(add)
    )
    asyncio.run(ssc.run(availableNow=True))
    (source,) = ssc.status().sources.values()
    assert (sums, source.received, marker.exists()) == ([[sum(range(40_000))]], 40_000, True)


@on_workers
def test_an_action_computes_again_what_was_lost(master, tmp_path):
    sc = context_for(master)
    seen, marker = sc.accumulator(0), tmp_path / "died"
    pairs = sc.range(10).map(lambda n: seen.add(1) or (n % 3, n)).cache()
    sums = pairs.reduceByKey(add).map(lambda pair: die_once(marker) or pair)
    assert (sorted(sums.collect()), seen.value) == ([(0, 18), (1, 12), (2, 15)], 10)
    for pid in worker_ids(sc):
        os.kill(pid, signal.SIGKILL)
    assert sorted(sums.toLocalIterator()) == [(0, 18), (1, 12), (2, 15)]


@on_workers
@pytest.mark.parametrize("resource", [None, contextlib.nullcontext])
def test_both_outputs_of_a_flaky_function_get_one_set_of_its_answers(master, resource, tmp_path):
    async def flaky(number, *_):
        if number == 3 and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise ConnectionError
        return [number]

    sc = context_for(master)
    ssc, seen = StreamingContext(sc), sc.accumulator(0)
    numbers = ssc.queueStream([range(4)]).map(lambda n: seen.add(1) or n)
    results, failures = numbers.tryMapAsync(flaky, resource=resource)
    good = collected(results.map(list.pop))
    numbers.foreachRDD(lambda rdd: rdd.foreach(lambda _: die_once(tmp_path / "died")))
    bad = collected(failures.map(lambda failure: failure.record))
    asyncio.run(ssc.run(availableNow=True))
    assert (good, bad, seen.value, ssc.status().workers_lost) == ([[0, 1, 2]], [[3]], 4, 1)


def test_one_death_costs_one_try_however_many_outputs_have_drafts_on_workers(tmp_path):
    ssc = StreamingContext(context_for("local[2]"))
    numbers = ssc.queueStream([range(4)])
    for index in range(5):
        numbers.saveAsTextFiles(f"local://{tmp_path}/{index}", storageOptions={"auto_mkdir": True})
    numbers.foreachRDD(lambda rdd: rdd.foreach(lambda _: die_once(tmp_path / "died")))
    asyncio.run(ssc.run(availableNow=True))
    assert sorted(Context().textFile(tmp_path / "*-*").collect()) == sorted("0123" * 5)
    assert ssc.status().workers_lost == 1


def test_a_job_begins_by_replacing_a_worker_that_died_while_it_was_idle():
    os.kill(pid := worker_ids(sc := context_for("local[2]"))[0], signal.SIGKILL)
    wait_until(lambda: has_ended(pid))
    ssc = StreamingContext(sc)
    totals = collected(ssc.queueStream([[("k", 1)]]).updateStateByKey(running_sum))
    asyncio.run(ssc.run(availableNow=True))
    assert (totals, ssc.status().workers_lost) == ([[("k", 1)]], 0)


def test_a_function_that_always_ends_its_worker_is_given_up():
    with pytest.raises(WorkerLostError, match=r"(?s)exited with status 7.*4 tries"):
        context_for("local[2]").range(1).foreach(lambda _: os._exit(7))


def test_a_worker_that_is_stuck_ends_with_the_job_that_gave_up_on_it(tmp_path):
    sc, stuck = context_for("local[2]"), tmp_path / "stuck"
    ssc = StreamingContext(sc, 0.01, drainTimeout=0.05)
    collected(
        ssc.queueStream([[1]]).map(lambda _: stuck.write_text(str(os.getpid())) + time.sleep(99))
    )
    ssc.start()
    wait_until(lambda: stuck.exists() and stuck.read_text())
    with pytest.raises(DrainTimeoutError):
        ssc.stop(stopSparkContext=False)
    wait_until(lambda: has_ended(int(stuck.read_text())))
    assert sc.range(4).map(abs).sum() == 6


@pytest.mark.ray
def test_an_actor_that_gets_sigterm_is_replaced(tmp_path):
    def end_once(number):
        die_once(tmp_path / "died", signal.SIGTERM)
        return time.sleep(0.1) or number

    ray_cluster()
    assert context_for("ray").range(4).map(end_once).sum() == 6


@pytest.mark.ray
def test_a_node_that_is_killed_in_the_middle_of_a_batch_changes_nothing(tmp_path):
    import ray

    cluster, busy = ray_cluster(), tmp_path / "busy"
    node = cluster.add_node(num_cpus=12)
    cluster.wait_for_nodes()
    doomed = node.node_id

    def hold_on_the_node(word):
        if word == "6" and ray.get_runtime_context().get_node_id() == doomed:
            busy.touch()
            time.sleep(99)

    def kill_the_node():
        wait_until(busy.exists)
        cluster.remove_node(node, allow_graceful=False)

    killer = threading.Thread(target=kill_the_node)
    killer.start()
    with Context("ray", workers=3) as sc:
        got, losses = outcome(sc, tmp_path / "ray", hold_on_the_node)
    killer.join()
    assert (got, losses > 0) == (outcome(Context(), tmp_path / "local")[0], True)
