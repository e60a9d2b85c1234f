import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamflow import Context
from streamflow.compute.inlining import inline

NAMES = {}

values = st.recursive(
    st.integers(-9, 9) | st.floats() | st.text("a{}'\n\\", max_size=3) | st.none() | st.booleans(),
    lambda inner: st.tuples(inner, inner),
    max_leaves=4,
)
operators = st.sampled_from(
    ["+", "-", "*", "/", "//", "%", "&", "|", "==", "!=", "<", ">=", "and", "or", "in", "not in"]
)
expressions = st.recursive(
    st.sampled_from(["x", "y", "x", "y", "value", "1", "-2", "-0.0", "1e999", "True", "'{}\\n'"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, operators, inner)
        | st.builds("({}, {})".format, inner, inner)
        | st.builds("({})[{}]".format, inner, inner)
        | st.builds("({}).real".format, inner)
        | st.builds("({} {} None)".format, inner, st.sampled_from(["is", "is not"]))
        | st.builds("(-{})".format, inner)
        | st.builds("{}({})".format, st.sampled_from(["str", "len", "int", "repr"]), inner)
        | st.builds("({}).count({})".format, inner, inner)
        | st.builds("max({}, {})".format, inner, inner)
    ),
    max_leaves=5,
)


def outcome(call):
    try:
        return repr(call())
    except Exception as error:
        return type(error), str(error)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@settings(max_examples=500)
@given(expressions, values, values)
def test_an_inlined_lambda_does_what_calling_it_does(expression, x, y):
    scope = {"value": 7}  # a name that the fused loop uses too
    merge = eval(f"lambda x, y: {expression}", scope)
    reduced = Context().parallelize([("k", x), ("k", y)]).reduceByKey(merge)
    assert outcome(lambda: reduced.collect()[0][1]) == outcome(lambda: merge(x, y))
    function = eval(f"lambda x: {expression.replace('y', 'x')}", scope)
    rdd = Context().parallelize([x])
    assert outcome(rdd.map(function).collect) == outcome(lambda: [function(x)])
    pair = eval(f"lambda x: (0, {expression.replace('y', 'x')})", scope)
    assert outcome(rdd.map(pair).reduceByKey(max).collect) == outcome(lambda: [pair(x)])
    grouped = rdd.map(lambda _: (0, 1)).mapValues(function).groupByKey().mapValues(list)
    assert outcome(grouped.collect) == outcome(lambda: [(0, [function(1)])])
    assert outcome(rdd.filter(function).collect) == outcome(lambda: list(filter(function, [x])))
    assert outcome(rdd.flatMap(function).collect) == outcome(lambda: [*iter(function(x))])


@pytest.mark.parametrize(
    "function",
    [
        lambda w: (w, 1),
        lambda e: e["type"] == "view",
        lambda p: (p.user, p.n * 2),
        lambda line: line.split(","),
        lambda row: (row[0], int(row[1])),
        lambda e: (NAMES[e["id"]], e["x"] // 10),
        lambda e: e not in NAMES,
    ],
)
def test_everyday_lambdas_are_inlined(function):
    assert inline(function, "scope", "record")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: outcome(x),
        lambda x: x.split(maxsplit=1),
        lambda frame: frame.query("@a"),
        eval("lambda x: len(x)", {"len": id}),
        lambda x, n=1: x + n,
        lambda *x: x,
        lambda x: (x, undefined),  # noqa: F821
        str,
    ],
)
def test_all_else_is_called(function):
    assert inline(function, "scope", "record") is None


def test_the_traceback_of_an_inlined_lambda_shows_its_line():
    rdd = Context().parallelize([0]).map(lambda x: 1 / x)
    with pytest.raises(ZeroDivisionError) as raised:
        rdd.collect()
    last = traceback.extract_tb(raised.value.__traceback__)[-1]
    assert (last.name, last.filename) == ("<lambda>", __file__)
    assert "1 / x" in last.line
