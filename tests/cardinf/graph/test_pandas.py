"""Labelled input is matched by its labels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import cardinf as ci
from cardinf.graph import FactorGraph

SKIES, DAYS = ["sun", "cloud", "rain"], ["mon", "tue"]
R = np.random.default_rng(0)
# For each call: what comes before its values, and those in the graph's order.
CALLS = {
    "variables": ("add_variables", ["x", "y", "z"], pd.Series([1.0, -2, 3], ["x", "y", "z"])),
    "numbered": ("add_variables", [7, 5, 6], pd.Series([1.0, -2, 3], [7, 5, 6])),
    "states": ("add_categorical", ["x", "y"], pd.Series([1.0, -2, 3], SKIES)),
    "both": ("add_categorical", ["x", "y"], pd.DataFrame(R.random((2, 3)), ["x", "y"], SKIES)),
    "edges": (
        "add_edges",
        [("a", "b"), ("b", "c")],
        pd.Series({("a", "b"): 2.0, ("b", "c"): -1.0}),
    ),
    "one variable": ("add_table", ["mon"], pd.Series([1.0, -2, 3], SKIES)),
    "table": ("add_table", ["a", "mon"], pd.DataFrame(R.random((2, 3)), [0, 1], SKIES)),
    "square": ("add_table", DAYS, pd.DataFrame(R.random((3, 3)), SKIES, SKIES)),
    "shared": ("add_tables", [DAYS], pd.DataFrame(R.random((3, 3)), SKIES, SKIES)),
    "one each": ("add_tables", [["mon"], ["tue"]], pd.DataFrame(R.random((2, 3)), DAYS, SKIES)),
    "potential": ("add_cardinality", ["a", "b"], pd.Series([1.0, -2, 3], [0, 1, 2])),
}


def graph():
    g = FactorGraph()
    g.add_variables(["a", "b", "c"], [0.5, -1.0, 0.2])
    g.add_categorical(DAYS, [[1.0, 0, -1], [0.5, 0.2, 0.1]], states=SKIES)
    return g


def built(name, values):
    g, (method, names, _) = graph(), CALLS[name]
    options = {"states": SKIES} if method == "add_categorical" else {}
    return g, getattr(g, method)(names, values, **options)


def shuffled(values):
    return values.iloc[::-1] if values.ndim == 1 else values.iloc[::-1, ::-1]


@pytest.mark.parametrize("name", CALLS)
def test_any_order_gives_the_same_graph(name):
    values = CALLS[name][2]
    want = built(name, values.to_numpy())[0].infer().probabilities
    assert_allclose(built(name, shuffled(values))[0].infer().probabilities, want)
    g, handle = built(name, 0 * values.to_numpy())
    assert_allclose(g.infer(parameters={handle: shuffled(values)}).probabilities, want)


@pytest.mark.parametrize("name", CALLS)
def test_labels_that_match_only_in_part_are_refused(name):
    values = CALLS[name][2]
    first = values.index[0]
    wrong = values.set_axis([first, *[("other", "pair")] * (len(values) - 1)])
    for each in wrong, values.iloc[:1], pd.concat([values, values.iloc[:1]]):
        with pytest.raises(ValueError, match=r"match only some of the .*to_numpy"):
            built(name, each)


@pytest.mark.parametrize("name", ["both", "table", "one each"])
def test_a_transposed_frame(name):
    values = CALLS[name][2]
    want = built(name, values.to_numpy())[0].infer().probabilities
    assert_allclose(built(name, values.T)[0].infer().probabilities, want)


def test_the_titles_of_a_square_frame_say_which_variable_is_which():
    values = CALLS["square"][2].rename_axis(index="mon", columns="tue")
    want = built("square", values.to_numpy())[0].infer().probabilities
    for each in values, values.T:
        assert_allclose(built("square", each)[0].infer().probabilities, want)


def test_other_labels_go_by_position():
    g = FactorGraph()
    g.add_variables(["a", "b"], pd.Series([5.0, -5.0]))
    g.add_variables(["c", "d"], pd.Series({"d": 5.0, "c": -5.0}))
    assert_allclose(g.infer().marginals_array, expit([5, -5, -5, 5]))


def test_columns_of_one_frame_go_together():
    frame, g = (
        pd.DataFrame({"id": [2, 0, 1], "logit": [1.0, 2, 3], "cost": [1, 2, 4]}),
        FactorGraph(),
    )
    g.add_variables(frame["id"], frame["logit"])
    assert_allclose([g.infer().marginals[v] for v in frame["id"]], expit([1, 2, 3]))
    g.add_cardinality(frame["id"], ci.exactly(4), weights=frame["cost"].iloc[::-1])
    assert dict(zip(g.variables, g.mode(), strict=True)) == {0: 0, 1: 1, 2: 0}


def test_weights_and_lists_of_series():
    g, rows = graph(), [pd.Series([1.0, 2, 3], SKIES), pd.Series([1.0, 2, 3], SKIES[::-1])]
    g.add_cardinality(["a", "b"], ci.exactly(3), weights=pd.Series({"b": 3, "a": 1}))
    g.add_categorical(["x", "y"], rows, states=SKIES)
    r = g.infer()
    assert (r.marginals["a"], r.marginals["b"]) == (0, 1)
    assert_allclose(r.marginals["y"], softmax([3, 2, 1]))


def test_states_in_any_order():
    g = graph()
    frame = pd.DataFrame(g.sample(7, rng=0), columns=g.variables)
    want = g.log_score(frame.to_numpy())
    assert_allclose(g.log_score(frame.iloc[:, ::-1]), want)
    assert_allclose(g.log_score(frame.iloc[2, ::-1]), want[2])
    with pytest.raises(ValueError, match="match only some of the variables"):
        g.log_score(frame.rename(columns={"a": "z"}))


def test_the_cases_of_a_batch_are_matched():
    g, cases = graph(), ["first", "second"]
    evidence = {"a": pd.Series([1, 0], cases), "mon": pd.Series(["rain", "sun"], cases[::-1])}
    logits = pd.DataFrame([[0, 9, -9], [0, -9, 9]], cases[::-1], ["a", "b", "c"])
    modes = g.mode(evidence, parameters={g.handles[0]: logits})
    assert modes[:, :4].tolist() == [[1, 0, 1, 0], [0, 1, 0, 2]]
    count, totals = g.add_cardinality(["b", "c"], None), pd.Series([0, 2], cases[::-1])
    assert g.mode(evidence, parameters={count: ci.exactly(totals)})[:, 1].tolist() == [1, 0]
    with pytest.raises(ValueError, match="match only some of the cases"):
        g.infer(evidence | {"b": pd.Series([1, 0], ["first", "third"])})


def test_masked_names_are_refused():
    with pytest.raises(ValueError, match="names are masked"):
        graph().add_variables(np.ma.array([1, 0], mask=[0, 1]))
