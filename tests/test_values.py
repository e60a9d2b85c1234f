"""Functions that change their arguments in place get what they would with copies of their own."""

import asyncio
import re
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from operator import iadd

import pydantic
import pytest

from streamflow import Context
from streamflow.checkpoint import MemoryStore
from streamflow.core import codec
from streamflow.core.values import copy_value, copy_values
from streamflow.testing import run_batches
from tests.helpers import collected, flat, items


def extend_state(new, old):
    old = old or []
    old.extend(new)
    return old


def drain_right(a, b):
    while b:
        a.append(b.pop(0))
    return a


@pytest.mark.parametrize("merge", [iadd, drain_right])
@pytest.mark.parametrize(
    "build",
    [
        lambda s, merge: s.window(3).reduceByKey(merge),
        lambda s, merge: s.reduceByKeyAndWindow(merge, None, 3),
        lambda s, merge: s.reduceByKeyAndWindow(merge, lambda a, b: a[len(b) :], 3),
    ],
)
def test_overlapping_windows(build, merge):
    batches = run_batches(lambda s: build(s, merge), [[("k", [n])] for n in range(5)])
    assert [values for ((_, values),) in batches] == [[0], [0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4]]


def test_two_branches():
    others = []

    def build(numbers):
        lists = numbers.map(lambda n: ("k", [n]))
        others.extend([collected(lists.reduceByKey(iadd)), collected(lists)])
        return lists.reduceByKey(drain_right)

    assert run_batches(build, [[1, 2]]) == [[("k", [1, 2])]]
    assert others == [[[("k", [1, 2])]], [[("k", [1]), ("k", [2])]]]


def test_earlier_batches_of_a_running_state_do_not_change():
    batches = run_batches(lambda s: s.updateStateByKey(extend_state), [[("k", 1)], [("k", 2)], []])
    assert batches == [[("k", [1])], [("k", [1, 2])], [("k", [1, 2])]]


def test_what_comes_after_a_state_cannot_change_it():
    def build(pairs):
        state = pairs.updateStateByKey(extend_state)
        state.foreachRDD(lambda rdd: rdd.collect()[0][1].clear())
        return state.map(lambda pair: pair[1].pop())

    assert run_batches(build, [[("k", 1)], [], []]) == [[1], [1], [1]]


def test_inputs_and_initial_state_are_left_as_they_were():
    batches, initial = [[("k", [1]), ("k", [2])]], [("k", [0])]
    run_batches(
        lambda s: s.reduceByKey(iadd).updateStateByKey(extend_state, initialRDD=initial), batches
    )
    assert (batches, initial) == ([[("k", [1]), ("k", [2])]], [("k", [0])])


def test_two_actions_on_one_batch():
    answers = []

    def twice(rdd):
        answers.extend(rdd.reduceByKey(iadd).collect() for _ in range(2))

    run_batches(lambda s: (s.foreachRDD(twice), s)[1], [[("k", [1]), ("k", [2])]])
    assert answers == [[("k", [1, 2])]] * 2


def test_objects_of_a_local_class_are_copied():
    @dataclass
    class Seen:
        values: list = field(default_factory=list)
        key: object = field(default=lambda value: value)

    def update(new, old):
        old = old or Seen()
        old.values += new
        return old

    batches = run_batches(lambda s: s.updateStateByKey(update), [[("k", 1)], [("k", 2)]])
    assert [(type(seen), seen.values) for ((_, seen),) in batches] == [(Seen, [1]), (Seen, [1, 2])]


@dataclass
class Row:
    part: object


@dataclass(slots=True)
class Slotted:
    part: object


class Model(pydantic.BaseModel):
    part: object
    unset: int = 0


class Node:
    visits = 0


@pytest.mark.parametrize("kind", [Row, Slotted, Model])
def test_a_row_object_is_copied_to_its_leaves(kind):
    row = kind(part=kind(part=[[1]]))
    duplicate = copy_value(row)
    assert duplicate == row
    duplicate.part.part[0].append(2)
    assert row == kind(part=kind(part=[[1]]))


@pytest.mark.parametrize("kind", [Row, Model])
def test_a_copy_of_row_objects_has_their_shape(kind):
    first, second = copy_value([row := kind(part=[]), row])
    assert first is second is not row
    first, second = copy_value([kind(part=(shared := [])), kind(part=shared)])
    assert first.part is second.part is not shared
    row.part = row
    assert (duplicate := copy_value(row)).part is duplicate is not row


@pytest.mark.parametrize("holder", [lambda node: {node}, lambda node: {node: 1}])
def test_keys_and_members_that_can_change_are_copied(holder):
    held = holder(node := Node())
    for duplicate in (copy_value(held), *copy_values([held]), copy_value(Row(held)).part):
        assert len(duplicate) == 1
        assert node not in duplicate
    duplicate = copy_value(held := holder(threading.Lock()))
    assert duplicate == held
    assert duplicate is not held


def test_a_frozen_dataclass_with_a_list_beside_its_fields_is_copied():
    @dataclass(frozen=True)
    class Route:
        text: str

        def __post_init__(self):
            object.__setattr__(self, "parts", self.text.split("/"))

    copy_value(route := Route("a/b")).parts.pop()
    assert route.parts == ["a", "b"]


async def test_with_a_checkpoint_nothing_of_a_senders_reaches_the_job(ssc):
    ssc.checkpoint(MemoryStore())
    stream, error, shared = ssc.pushStream(), KeyError("k"), [1]
    batches = collected(stream.map(lambda record: (record[0].args, record[1].pop())))
    async with ssc:
        await stream.sendAll([(error, shared), (error, shared)])
        error.args = ("changed",)
    assert (flat(batches), shared) == ([(("k",), 1)] * 2, [1])


def test_a_model_remembers_which_fields_were_set():
    duplicate = copy_value(model := Model(part=1))
    duplicate.unset = 2
    assert (model.model_fields_set, duplicate.model_fields_set) == ({"part"}, {"part", "unset"})


def test_a_handle_is_shared_and_the_data_beside_it_is_copied():
    lock = threading.Lock()

    def use(record):
        record["uses"].append(1)
        return record["lock"], len(record["uses"])

    batches = run_batches(lambda s: s.window(2).map(use), [[{"lock": lock, "uses": []}], []])
    assert batches == [[(lock, 1)], [(lock, 1)]]


async def test_a_record_with_one_reader_is_not_copied(ssc):
    record = {"a": []}
    batches = collected(ssc.iterStream(items(record)).transform(lambda rdd: rdd).map(id))
    await ssc.run()
    assert batches == [[id(record)]]


async def test_changing_what_an_action_gave_leaves_the_batch_as_it_was(ssc):
    stream = ssc.iterStream(items({"id": 1}))
    async with ssc:
        (batch,) = [batch async for batch in stream]
    assert [batch.first().pop("id"), batch.collect()[0].pop("id"), batch.first()] == [
        1,
        1,
        {"id": 1},
    ]


def test_parallelize_takes_the_records_as_they_are_then():
    row = {}
    batches = [Context().parallelize([row]) for row["n"] in range(3)]
    assert run_batches(lambda s: s, batches) == [[{"n": n}] for n in range(3)]


def test_a_generator_cannot_have_two_readers():
    def build(lines):
        words = lines.map(lambda line: (word for word in line.split()))
        return words.map(list).union(words.map(tuple))

    with pytest.raises(TypeError, match="only once, but has two readers"):
        run_batches(build, [["a b"]])


@pytest.mark.parametrize("leaf", [re.match("a", "a"), threading.Lock()])
def test_any_container_is_copied_around_what_cannot_be(leaf):
    @dataclass
    class Held:
        by_name: defaultdict

    def update(new, old):
        old = old or Held(defaultdict(deque))
        old.by_name["all"].append(leaf)
        return old

    batches = run_batches(lambda s: s.updateStateByKey(update), [[("k", 1)], [], []])
    assert [list(held.by_name["all"]) for ((_, held),) in batches] == [
        [leaf] * n for n in (1, 2, 3)
    ]


def test_a_value_that_several_records_hold_is_not_changed_by_a_reducer():
    def build(lists):
        return lists.flatMap(lambda values: [(key, values) for key in "ab"]).reduceByKey(iadd)

    assert run_batches(build, [[[1], [2]]]) == [[("a", [1, 2]), ("b", [1, 2])]]


def test_sentinels_exceptions_and_asyncio_objects_keep_their_identity():
    originals = [object(), KeyError("k"), asyncio.Event()]
    ((record,),) = run_batches(lambda s: s.window(2), [[{"kept": originals}]])
    assert record["kept"] == originals
    assert record["kept"] is not originals


def test_a_batch_cached_for_the_next_one_is_not_changed():
    earlier = []

    def with_earlier(rdd):
        earlier.append(rdd.cache())
        return earlier[0].union(rdd) if len(earlier) > 1 else rdd

    def build(pairs):
        return pairs.transform(with_earlier).map(lambda pair: pair[1].pop())

    assert run_batches(build, [[("k", [1, 2])], []]) == [[2], [2]]


def test_so_is_one_that_a_transform_merely_holds_on_to():
    earlier = []

    def with_earlier(rdd):
        earlier.append(rdd.filter(bool))
        return earlier[0].union(rdd) if len(earlier) > 1 else rdd

    batches = run_batches(lambda s: s.transform(with_earlier).map(list.pop), [[[1, 2]], []])
    assert batches == [[2], [2]]


def test_a_list_as_zero_value():
    def append(values, value):
        values.append(value)
        return values

    zero, pairs = [], Context().parallelize([("a", 1), ("b", 2), ("a", 3)], 2)
    assert pairs.aggregateByKey(zero, append, iadd).collectAsMap() == {"a": [1, 3], "b": [2]}
    assert pairs.mapValues(lambda n: [n]).foldByKey(zero, iadd).lookup("a") == [[1, 3]]
    assert pairs.values().aggregate(zero, append, iadd) == [1, 2, 3]
    assert pairs.values().map(lambda n: [n]).fold(zero, iadd) == [1, 2, 3]
    assert zero == []


@pytest.mark.parametrize(
    "combine", [lambda a, b: a.join(b).values(), lambda a, b: a.values().cartesian(b.values())]
)
def test_each_row_of_a_product_has_its_own_values(combine):
    left, right = (Context().parallelize([("k", [a]), ("k", [b])]) for a, b in ((1, 2), "ab"))
    rows = combine(left, right).map(lambda row: (row[0].pop(), row[1].pop()))
    assert rows.collect() == rows.collect() == [(1, "a"), (1, "b"), (2, "a"), (2, "b")]


def test_what_cannot_change_is_not_copied():
    @dataclass(frozen=True)
    class Order:
        amount: Decimal
        details: object

    fixed, changeable = Order(Decimal(1), (Enum("E", "a").a,)), Order(Decimal(1), [])
    batches = run_batches(lambda s: s.window(2), [[fixed], [changeable]])
    assert [
        copy is record for copy, record in zip(batches[1], (fixed, changeable), strict=True)
    ] == [True, False]


def test_what_is_one_object_inside_a_state_stays_one():
    def update(new, old):
        old = old or {"first": (shared := []), "second": [shared]}
        old["first"] += new
        return old

    batches = run_batches(lambda s: s.updateStateByKey(update), [[("k", 1)], [("k", 2)]])
    assert [state["second"] for ((_, state),) in batches] == [[[1]], [[1, 2]]]


def test_unpersisting_a_batch_does_not_apply_a_change_twice():
    def peek(rdd):
        rdd.cache().count()
        return rdd.unpersist()

    def build(numbers):
        return numbers.map(lambda values: values.append(1) or values).transform(peek)

    assert run_batches(build, [[[]]]) == [[[1]]]


@pytest.mark.parametrize(
    "build",
    [
        lambda s: s.mapWithState(
            lambda k, v, state: state.get().extend(v) if state.exists() else state.update(v)
        ).stateSnapshots(),
        lambda s: s.combineByKey(lambda v: v.extend([]) or v, iadd, iadd),
    ],
)
def test_keys_that_get_one_object_do_not_share_a_total(build):
    def fan_out(stream):
        return build(stream.flatMap(lambda r: [(key, r[1]) for key in r[0]]))

    assert run_batches(fan_out, [[("ab", [1]), ("a", [2])]]) == [[("a", [1, 2]), ("b", [1])]]


def test_encoding_works_while_a_profiler_holds_its_objects(monkeypatch):
    held, checksum = [], codec._checksum
    monkeypatch.setattr(codec, "_checksum", lambda body: held.append(body) or checksum(body))
    assert codec.decode(codec.encode("value", "it"), "it") == "value"
