import pickle
from collections import Counter
from operator import add, sub

import cloudpickle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamflow import Context
from streamflow.compute.scheduler import Scheduler
from streamflow.executors.local import LocalExecutor
from streamflow.testing import run_batches
from tests.helpers import running_sum, sorted_batches
from tests.pyspark_cases import BATCHES, CASES, A, B


class PicklingExecutor(LocalExecutor):
    """Sends every task and result through bytes, as a worker process would need."""

    def run(self, tasks):
        results = super().run([pickle.loads(cloudpickle.dumps(task)) for task in tasks])
        return pickle.loads(cloudpickle.dumps(results))


def context_for(master):
    if master != "pickling":
        return Context(master)
    context = Context()
    context._scheduler = Scheduler(PicklingExecutor(2))
    return context


@pytest.mark.parametrize("master", ["local", "local[3]", "pickling"])
@pytest.mark.parametrize("name", CASES)
def test_gives_what_pyspark_gave(name, master):
    build, expected = CASES[name]
    assert sorted_batches(build, A, B, batches=BATCHES, context=context_for(master)) == expected


def reduced(records, function):
    totals = {}
    for key, value in records:
        totals[key] = function(totals[key], value) if key in totals else value
    return sorted(totals.items(), key=repr)


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from("abc"), st.integers(-3, 3)), max_size=4), min_size=1
    ),
    st.integers(1, 5),
    st.integers(1, 4),
    st.sampled_from([(add, sub, int), (add, None, int), (add, sub, float), (add, None, str)]),
    st.sampled_from(["local", "local[2]"]),
)
def test_reduced_window_equals_recomputing(batches, length, slide, functions, master):
    function, inverse, kind = functions
    batches = [[(key, kind(value)) for key, value in batch] for batch in batches]
    expected = [
        None
        if end % slide
        else reduced([r for batch in batches[max(0, end - length) : end] for r in batch], function)
        for end in range(1, len(batches) + 1)
    ]
    for build in (
        lambda s: s.reduceByKeyAndWindow(function, inverse, length, slide),
        lambda s: s.window(length, slide).reduceByKey(function),
    ):
        assert sorted_batches(build, batches, context=Context(master)) == expected


@given(
    st.lists(st.lists(st.tuples(st.integers(0, 5), st.integers(-2, 2))), min_size=1), st.booleans()
)
def test_state_equals_a_plain_loop(batches, reduce_first):
    def update(new, old):
        return running_sum(new, old) or None

    state, expected = {}, []
    for batch in batches:
        for key in {*state, *(key for key, _ in batch)}:
            state[key] = update([v for k, v in batch if k == key], state.get(key))
        state = {key: value for key, value in state.items() if value is not None}
        expected.append(sorted(state.items(), key=repr))

    def build(pairs):
        return (pairs.reduceByKey(add) if reduce_first else pairs).updateStateByKey(update)

    assert sorted_batches(build, batches, context=Context("local[2]")) == expected


@pytest.mark.parametrize("odd", [1e16, float("nan"), float("inf")])
def test_a_sliding_sum_recovers_once_an_odd_value_has_left(odd):
    batches = [[("k", value)] for value in [odd] + [1.0] * 6]
    assert (
        run_batches(lambda s: s.reduceByKeyAndWindow(add, sub, 5), batches)[5:]
        == [[("k", 5.0)]] * 2
    )


def test_a_window_of_ints_that_meets_a_float_stays_right():
    batches = [[("k", value)] for value in (1, 2, 1e16, 3, 4, 5)]
    assert run_batches(lambda s: s.reduceByKeyAndWindow(add, sub, 2), batches)[4:] == [
        [("k", 7)],
        [("k", 9)],
    ]


def test_a_key_leaves_with_its_last_record_and_not_when_its_total_is_zero():
    batches = [[("a", 1)], [("b", 1), ("b", -1)]]
    assert run_batches(lambda s: s.reduceByKeyAndWindow(add, sub, 2), batches, batches=4) == [
        [("a", 1)],
        [("a", 1), ("b", 0)],
        [("b", 0)],
        [],
    ]


def test_a_slide_costs_what_enters_and_leaves_whatever_the_length():
    calls = Counter()

    def build(length):
        def counting_add(a, b):
            calls[length] += 1
            return a + b

        return lambda s: s.reduceByKeyAndWindow(counting_add, None, length)

    for length in (3, 100):
        run_batches(build(length), [[("k", 1)]] * 300)
    assert calls[100] < 2 * calls[3]


def test_a_window_of_three_tenths_fits_batches_of_one_tenth():
    batches = run_batches(lambda s: s.window(0.3), [[1], [2], [3], [4]], batchDuration=0.1)
    assert batches == [[1], [1, 2], [1, 2, 3], [2, 3, 4]]


def test_keys_are_told_apart_by_equality():
    keys = ["a", None, ("a", None), 1, 1.0, True, frozenset("a")]
    (counts,) = run_batches(lambda s: s.countByValue(), [keys], context=Context("local[4]"))
    assert dict(counts) == Counter(keys)


def test_a_chain_may_be_longer_than_python_can_nest():
    def build(stream):
        for _ in range(30):
            stream = stream.flatMap(lambda x: [x + 1]).filter(bool)
        return stream.countByValue()

    assert run_batches(build, [[0, 0]]) == [[(30, 2)]]


@pytest.mark.parametrize(
    "read_twice",
    [
        lambda s: s.transform(lambda rdd: rdd.union(rdd)),
        lambda s: s.transform(lambda rdd: rdd if rdd.count() else rdd.map(str)),
        lambda s: (s.foreachRDD(lambda rdd: rdd.count() + rdd.count()), s.map(str))[1],
        lambda s: s.window(2),
    ],
)
def test_a_node_read_twice_is_computed_once(read_twice):
    calls = []
    run_batches(lambda s: read_twice(s.map(calls.append)), [[1, 2], [3]])
    assert calls == [1, 2, 3]


def test_narrow_operators_are_fused_into_the_combining_step():
    calls = []

    def pair(x):
        calls.append("map")
        return "k", x

    def merge(a, b):
        calls.append("reduce")
        return a + b

    run_batches(lambda s: s.map(pair).transform(lambda rdd: rdd).reduceByKey(merge), [[1, 2, 3]])
    assert calls == ["map", "map", "reduce", "map", "reduce"]


def test_rdds_work_without_a_job():
    rdd = Context().parallelize(range(7), 3)
    assert rdd.glom().collect() == [[0, 1], [2, 3], [4, 5, 6]]
    assert rdd.map(lambda x: 12 // (3 - x)).take(3) == [4, 6, 12]
    assert rdd.filter(lambda x: x % 2).count() == 3
    assert rdd.filter(lambda x: x > 9).isEmpty()


def test_a_cached_rdd_is_computed_once():
    calls = []
    rdd = Context().parallelize([1, 2]).map(calls.append).cache()
    assert (rdd.count(), rdd.count(), calls) == (2, 2, [1, 2])


def test_pprint_has_pysparks_layout(capsys):
    run_batches(lambda s: (s.pprint(2), s)[1], [["a", ("b", 1), "c"]])
    rule, time, *rest = capsys.readouterr().out.split("\n")
    assert time.startswith("Time: 19")
    assert [rule, *rest] == ["-" * 43, "-" * 43, "a", "('b', 1)", "...", "", ""]
