from collections import Counter
from operator import add, floordiv, mul, sub

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamflow.testing import run_batches
from tests.executors import EXECUTORS, context_for, partitioned
from tests.helpers import sorted_batches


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
    st.sampled_from(["local", "2 partitions"]),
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
        assert sorted_batches(build, batches, context=context_for(master)) == expected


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


@pytest.mark.parametrize("odd", [1e16, float("nan")])
def test_so_does_one_inside_a_tuple(odd):
    def both(function):
        return lambda a, b: tuple(map(function, a, b, strict=True))

    batches = [[(value, 1)] for value in [odd] + [1.0] * 6]
    sums = run_batches(lambda s: s.reduceByWindow(both(add), both(sub), 5, 1), batches)
    assert sums[5:] == [[(5.0, 5)]] * 2


@pytest.mark.parametrize(("kind", "expected"), [(int, 3), (float, 0), (bool, 0)])
def test_the_inverse_is_used_on_ints_alone(kind, expected):
    calls = []

    def inverse(total, old):
        calls.append(old)
        return total - old

    run_batches(lambda s: s.reduceByWindow(add, inverse, 3, 1), [[kind(1)]] * 5)
    assert len(calls) == expected


def test_a_product_recovers_once_a_zero_has_left():
    products = run_batches(lambda s: s.reduceByWindow(mul, floordiv, 2, 1), [[2], [0], [3], [4]])
    assert products == [[2], [0], [0], [12]]


@pytest.mark.parametrize("master", EXECUTORS)
def test_reduce_by_window_keeps_the_order(master):
    def build(letters):
        return letters.reduceByWindow(lambda a, b: f"{a}-{b}", None, 3, 1)

    batches = run_batches(
        build, map(list, ["abcd", "e", "", "fg", "h"]), context=context_for(master)
    )
    assert batches == [["a-b-c-d"], ["a-b-c-d-e"], ["a-b-c-d-e"], ["e-f-g"], ["f-g-h"]]


def test_a_grouped_window_lists_values_oldest_first():
    batches = [[("k", 3), ("k", 1)], [("k", 2)], [("k", 0)], [], []]
    groups = run_batches(lambda s: s.groupByKeyAndWindow(2, 1), batches, context=partitioned(2))
    assert groups == [[("k", v)] for v in ([3, 1], [3, 1, 2], [2, 0], [0])] + [[]]


def test_changes_leave_out_a_key_that_was_touched_but_is_the_same():
    words = [["a", "b"], ["c"], ["a", "c"], [], []]
    assert sorted_batches(lambda s: s.countByValueAndWindow(2, 1).changes(), words) == [
        [("a", 1), ("b", 1)],
        [("c", 1)],
        [("b", None), ("c", 2)],
        [("c", 1)],
        [("a", None), ("c", None)],
    ]


def test_a_filter_sees_only_the_keys_that_a_slide_touches():
    seen = []

    def build(pairs):
        return pairs.reduceByKeyAndWindow(add, sub, 9, filterFunc=lambda p: not seen.append(p))

    assert run_batches(build, [[("a", 1)], [("b", 1)], []])[2] == [("a", 1), ("b", 1)]
    assert seen == [("a", 1), ("b", 1)]
