"""updateStateByKey leaves out calls that could change nothing."""

import copy
import threading
from random import Random

import pytest

from streamflow import StreamingContext
from streamflow.checkpoint import MemoryStore
from streamflow.compute.purity import is_pure
from streamflow.testing import run_batches

LIMIT = 3


def newest_three(new, old):
    kept = old or []
    kept.extend(new)
    return kept[-3:]


def age_in_place(new, old):
    state = old or {"idle": 0}
    state["idle"] = 0 if new else min(state["idle"] + 1, 4)
    return state


def importing(new, old):
    import time

    return time.time()


def assigning(new, old):
    global LIMIT
    LIMIT = old


PURE = {
    "a sum": lambda new, old: sum(new) + (old or 0),
    "halving": lambda new, old: sum(new) + (old or 0) // 2,
    "a countdown": lambda new, old: 3 if new else old - 1 or None,
    "dropping the large": lambda new, old: sum(new) + (old or 0) if new or old < 9 else None,
    "int to float to bool": lambda new, old: 1 if new else 1.0 if old is True else True,
    "a flipping zero": lambda new, old: 0.0 if new else -old,
    "a pair": lambda new, old: (sum(new), (old or (0, 0))[1] + len([x for x in new if x > 2])),
    "a list": newest_three,
    "a dict": age_in_place,
}


def sparse_batches(seed):
    dice = Random(seed)
    some = ([(dice.randrange(70), dice.randrange(9)) for _ in range(n % 4)] for n in range(24))
    return [[(key, key % 5) for key in range(60)], *some]


def visiting_all(update, batches):
    states = {}
    for batch in batches:
        news = {key: [v for k, v in batch if k == key] for key in {*states, *dict(batch)}}
        states = {key: update(new, copy.deepcopy(states.get(key))) for key, new in news.items()}
        states = {key: state for key, state in states.items() if state is not None}
        yield repr(sorted(states.items()))


@pytest.mark.parametrize("name", PURE)
def test_the_states_are_those_of_visiting_every_key(name):
    update = PURE[name]
    assert is_pure(update)
    results = run_batches(lambda s: s.updateStateByKey(update), sparse_batches(name))
    assert [repr(sorted(r)) for r in results] == list(visiting_all(update, sparse_batches(name)))


@pytest.mark.parametrize("name", PURE)
async def test_so_are_those_that_a_checkpoint_gives_back(name):
    store, seen, batches = MemoryStore(), [], sparse_batches(name)
    for end in (7, 8, 16, len(batches)):
        ssc = StreamingContext()
        ssc.checkpoint(store)
        states = ssc.queueStream(batches[:end]).updateStateByKey(PURE[name])
        states.foreachRDD(lambda batch: seen.append(repr(sorted(batch.collect()))))
        await ssc.run(availableNow=True)
    assert seen == list(visiting_all(PURE[name], batches))


def test_changes_are_of_the_keys_that_came():
    batches = [[(key, 1) for key in range(60)], [], [(7, 2), (8, 0), (99, 1)]]
    changes = run_batches(lambda s: s.updateStateByKey(PURE["a sum"]).changes(), batches)
    assert [sorted(batch) for batch in changes[1:]] == [[], [(7, 3), (99, 1)]]


def test_keys_at_rest_are_not_visited():
    update, calls = PURE["a sum"], []
    threading.setprofile(lambda f, event, _: f.f_code is update.__code__ and calls.append(event))
    try:
        batches = [[(key, 1) for key in range(1000)], *[[(0, 1)]] * 20]
        run_batches(lambda s: s.updateStateByKey(update), batches)
    finally:
        threading.setprofile(None)
    assert 1020 <= calls.count("call") < 1100


def test_an_error_for_an_idle_key_names_it():
    batches = [[(key, key + 1) for key in range(50)], []]
    with pytest.raises(ZeroDivisionError) as raised:
        run_batches(lambda s: s.updateStateByKey(lambda n, o: sum(n) or o + 0 // (o - 8)), batches)
    assert "(7, [])" in raised.value.__notes__[0]


def test_an_error_for_a_key_that_came_names_it():
    batches = [[(key, 1) for key in range(50)], [(3, 1), (9, "x")]]
    with pytest.raises(TypeError) as raised:
        run_batches(lambda s: s.updateStateByKey(PURE["a sum"]), batches)
    assert "(9, ['x'])" in raised.value.__notes__[0]


def test_a_circular_state_is_no_trouble():
    state = {}
    state["children"] = [{"parent": state}, {"parent": state}]
    initial = [(key, state) for key in range(9)]
    sizes = run_batches(lambda s: s.updateStateByKey(lambda _, o: o, 1, initial).count(), [[], []])
    assert sizes == [[9], [9]]


class Ticking(int):
    now = 0

    def __radd__(self, other):
        Ticking.now += 1
        return self


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x,)], ids=["bare", "nested"])
def test_a_state_with_code_of_its_own_is_always_visited(wrap):
    def update(new, old):
        return 0 + old if isinstance(old, int) else (0 + old[0],)

    Ticking.now, initial = 0, [(key, wrap(Ticking())) for key in range(10)]
    run_batches(lambda s: s.updateStateByKey(update, initialRDD=initial), [[], [], []])
    assert Ticking.now == 30


@pytest.mark.parametrize(
    "function",
    [
        lambda new, old: min(old, LIMIT),
        lambda new, old: print(old),
        lambda new, old: [hash(x) for x in new],
        lambda new, old: old.__class__,
        lambda new, old, seen=[]: seen.append(old),
        (lambda limit: lambda new, old: limit)(1),
        eval("lambda new, old: sum(new)", {"sum": print}),
        importing,
        assigning,
        max,
    ],
)
def test_what_reaches_beyond_its_arguments_is_not_pure(function):
    assert not is_pure(function)
