"""Results as pandas tables, and as they print."""

import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cardinf.graph import FactorGraph
from tests.cardinf.graph.models import grid

HOSTILE = "<b>&$x$\x1b[2J\n"
LABELS = {
    "007": ["1.0", "NA", "00"],
    ("a", 1): [(0, 1), (1, 0)],
    3: [5, -1, 2],
    "mixed": ["x", 0.5, False],
    HOSTILE: ["<i>", "雨"],
}


@pytest.fixture
def g():
    g, r = FactorGraph(), np.random.default_rng(0)
    for name, labels in LABELS.items():
        g.add_categorical([name], r.normal(size=len(labels)), states=labels)
    g.add_variables(["on"], 0.5)
    return g


def typed(values):
    return [(type(value), value) for value in values]


def test_a_result_has_a_row_for_each_variable_and_state(g):
    frame, labels = (r := g.infer()).to_frame(), LABELS | {"on": [0, 1]}
    assert list(frame) == ["variable", "state", "probability"]
    assert typed(frame["variable"]) == typed(v for v in labels for _ in labels[v])
    assert typed(frame["state"]) == typed(state for v in labels for state in labels[v])
    assert_array_equal(frame["probability"], r.probabilities[r.probabilities > 0])


def test_cases_keep_their_labels(g):
    cases = pd.DataFrame({"on": [1, None]}, index=["ann", "bo"])
    frame = g.infer(cases).to_frame().query("variable == 'on' and state == 1")
    assert frame["case"].tolist() == ["ann", "bo"]
    assert_allclose(frame["probability"], [1, 1 / (1 + np.exp(-0.5))])
    frame = g.infer(cases, parameters={g.handles[-1]: np.zeros((3, 1, 1))}).to_frame()
    assert frame["case"].unique().tolist() == [(i, c) for i in range(3) for c in cases.index]
    assert g.infer(cases[:0]).to_frame().shape == (0, 4)


def test_an_estimate_has_its_errors():
    r = grid(np.zeros((3, 3)), 0.5).graph().infer(method="approximate")
    assert r.to_frame()["stderr"].isna().all()
    assert "unchecked, and converged" in repr(r)


def test_states_get_their_labels_and_can_be_given_back(g):
    frame = g.to_frame(draws := g.sample(40, rng=0))
    assert typed(frame.columns) == typed(g.variables)
    for v, (name, labels) in enumerate(LABELS.items()):
        want = draws[:, v].tolist() if name == 3 else [labels[i] for i in draws[:, v]]
        assert typed(frame[name]) == typed(want)
    assert_array_equal(g.mode(frame), draws)
    assert_array_equal(g.log_score(frame.iloc[:, ::-1]), g.log_score(draws))
    assert g.to_frame(draws[0]).shape == (1, 6)
    assert (
        g.to_frame(draws.reshape(4, 10, 6)).loc[1].values.tolist() == frame[10:20].values.tolist()
    )


def test_states_from_polars():
    g = FactorGraph()
    g.add_categorical(["sky"], [0.0, 1.0], states=["sun", "rain"])
    g.add_variables(["wet"], 2.0)
    frame = pl.DataFrame({"wet": [True, False], "sky": ["sun", "rain"]})
    assert g.log_score(frame).tolist() == [2, 1]
    with pytest.raises(ValueError, match=r"at \(0, 0\), but the value of 'sky'"):
        g.log_score(pl.DataFrame({"wet": [1], "sky": [None]}))


def test_the_best_states(g):
    best = g.modes(2, pd.DataFrame({"on": [1, 0]}, index=["ann", "bo"]), over=["on", "007"])
    frame = best.to_frame()
    assert frame.index.tolist() == [(0, "ann"), (0, "bo"), (1, "ann"), (1, "bo")]
    assert frame["007"].tolist() == [LABELS["007"][i] for i in best.states[..., 1].ravel()]
    assert_array_equal(frame["log_score"], best.log_scores.ravel())
    assert repr(best).splitlines()[2].split()[:4] == [
        "0",
        "bo",
        f"{best.log_scores[0, 1]:.6g}",
        "0",
    ]


def test_users_text_stays_text(g):
    for result in g.infer(), g.modes(2), g.plan():
        assert all(line.isprintable() for line in repr(result).splitlines())
        page = ElementTree.fromstring(result._repr_html_().replace("<br>", "<br/>"))
        assert {node.tag for node in page.iter()} <= {
            *["div", "table", "thead", "tbody", "tr", "th", "td", "p", "br"]
        }
    lone = FactorGraph()
    lone.add_variables([HOSTILE])
    for result in lone.infer(), lone.modes(), lone.plan():
        assert "&lt;b&gt;&amp;$x$\\x1b[2J\\n" in result._repr_html_()


def test_a_large_result_prints_briefly():
    g = FactorGraph()
    g.add_variables(range(1000))
    lines = repr(g.infer({0: [0, set(), None]})).splitlines()
    assert lines[:2] == ["case  variable  state  probability", "0     0         0                1"]
    assert lines[21:] == [
        "and 5,980 more",
        "1,000 variables in 3 cases, 1 of them impossible; exact",
    ]
    assert repr(FactorGraph().infer()).endswith("0 variables; exact; log Z = 0")


def test_without_pandas(g, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    r = g.infer({"on": [1, None]})
    assert "007" in repr(r)
    with pytest.raises(ImportError, match="pip install pandas"):
        r.to_frame()
