"""Gaps, sets and likelihoods, against enumeration and against asking case by case."""

import itertools
import math
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cardinf as ci
from benchmarks.measure import peak_bytes
from cardinf.graph import FactorGraph, IntractableError
from cardinf.graph._choice import component, groups
from cardinf.graph._planner import Planner
from tests import ways
from tests.cardinf.graph.comparisons import assert_answers
from tests.cardinf.graph.models import grid
from tests.cardinf.graph.recipes import Call, Maker
from tests.cardinf.graph.test_pandas import SKIES, graph
from tests.cardinf.graph.test_queries import assert_queries
from tests.checks import assert_follows, assert_logs, assert_probabilities


@pytest.fixture(params=["one plan", "a plan each", "no plan", "some with none"])
def way(request, monkeypatch):
    work = 0.0 if request.param == "one plan" else math.inf
    monkeypatch.setattr(Planner, "_work_of", lambda *_: work)
    most = {"no plan": 1e8, "some with none": 1500}.get(request.param, 0)
    monkeypatch.setattr(groups, "_MOST_CASE_WORK", most)
    return request.param


def random_cases(maker, recipe, n_rows):
    """Arguments with every kind of evidence, and each row as a recipe with more tables."""
    r, evidence, likelihoods = maker.r, {}, {}
    rows = [replace(recipe, calls=list(recipe.calls), evidence={}) for _ in range(n_rows)]
    for v, size in enumerate(recipe.sizes.tolist()):
        sets = [set(r.permutation(size)[: r.integers(1, size + 1)].tolist()) for _ in rows]
        kinds = r.choice(3, n_rows, p=[[0.4, 0.5, 0.1], [0, 1, 0], [1, 0, 0]][r.integers(5) % 3])
        evidence[v] = [[None, min(own), own][k] for k, own in zip(kinds, sets, strict=True)]
        weights = np.ones((n_rows, size))
        if r.random() < 0.3:
            likelihoods[v] = r.random((n_rows, size)[r.integers(2) :]) ** 5
            likelihoods[v] *= r.random(likelihoods[v].shape) > 0.1
            weights *= likelihoods[v]
        for row, value, own in zip(rows, evidence[v], weights, strict=True):
            allowed = range(size) if value is None else value if type(value) is set else [value]
            with np.errstate(divide="ignore"):
                table = np.log(own * np.isin(range(size), list(allowed)))
            row.calls.append(Call("table", np.array([v]), table))
    return {"evidence": evidence, "likelihoods": likelihoods}, rows


def only(arguments, rows):
    evidence = {v: [each[i] for i in rows] for v, each in arguments["evidence"].items()}
    weights = {v: x[rows] if x.ndim > 1 else x for v, x in arguments["likelihoods"].items()}
    return {"evidence": evidence, "likelihoods": weights}


@pytest.mark.parametrize("seed", range(16))
def test_every_query_against_enumeration(seed, way):
    maker = Maker(seed, [1.0, 5.0, 150.0][seed % 3], [None, -np.inf][seed % 2], 300)
    recipe = maker.recipe(seed % 5, seed // 2 % 3)
    (arguments, rows), g = random_cases(maker, recipe, 8), recipe.graph()
    joints = [row.joint() for row in rows]
    r, is_void = g.infer(**arguments), np.array([not joint.is_feasible for joint in joints])
    assert_logs(r.log_partition, [getattr(joint, "log_partition", -np.inf) for joint in joints])
    for each in r.marginals[0], r.entropy, r.joint([0, 1]), *map(r.belief, g.handles):
        assert_array_equal(np.isnan(each).reshape(8, -1).all(axis=1), is_void)
    if not (kept := np.flatnonzero(~is_void)).size:
        return
    assert_probabilities(r.probabilities[kept], [joints[i].probabilities() for i in kept])
    joints, arguments = [joints[i] for i in kept], only(arguments, kept)
    assert_answers(g, arguments, [recipe] * kept.size, joints, kept.shape)
    assert_queries(g, arguments, joints, maker.r)
    scores = g.log_score(g.mode(**arguments), likelihoods=arguments["likelihoods"])
    assert_logs(scores, [joint.best for joint in joints])


def test_draws_follow_each_case_and_are_independent(way):
    model, n = grid(np.sin(np.arange(6)).reshape(2, 3), 0.8), 20_000
    cases = {0: [1, None, None], 4: [None, 0, None], 5: [None, None, 1]}
    g, states = model.graph(), np.array([*itertools.product([0, 1], repeat=6)])
    laws = [np.exp(g.log_score(states)) * (states[:, v] == s) for v, s in [(0, 1), (4, 0), (5, 1)]]
    numbers = g.sample(n, cases, rng=0) @ 2 ** np.arange(6)[::-1]
    for i, j in (0, 1), (1, 2):
        pairs = np.outer(laws[i], laws[j]).ravel()
        assert_follows(64 * numbers[:, i] + numbers[:, j], pairs / pairs.sum())
    names = {"one plan": "contraction", "a plan each": "of 3 plans", "no plan": "case by case"}
    assert names.get(way, "exact") in repr(g.plan(cases))


def weather():
    g = graph()
    g.add_table(["a", "mon"], np.log([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]))
    g.add_categorical(["die"], [0.0, 0.5, 1.0], states=[1, 2, 5])
    g.add_cardinality(["b", "die", "c"], ci.at_most(5))
    return g


CASES = {"a": [1, None, 0], "mon": [None, "rain", "sun"], "die": [5, 2, None], "b": [None] * 3}
FORMS = {
    "lists": lambda: CASES,
    "pandas": lambda: pd.DataFrame(CASES),
    "objects": lambda: pd.DataFrame(CASES, dtype=object),
    "nullable": lambda: pd.DataFrame(CASES).convert_dtypes().astype({"a": "boolean"}),
    "categories": lambda: pd.DataFrame(CASES).astype("category"),
    "arrow in pandas": lambda: pa.table(CASES).to_pandas(types_mapper=pd.ArrowDtype),
    "series": lambda: {
        name: pd.Series(x)[:: 1 if name == "a" else -1] for name, x in CASES.items()
    },
    "polars": lambda: pl.DataFrame(CASES).cast({"a": pl.Boolean, "mon": pl.Enum(SKIES)}),
    "polars columns": lambda: {name: pl.Series(x) for name, x in CASES.items()},
    "arrow": lambda: pa.table(CASES | {"mon": pa.array(CASES["mon"]).dictionary_encode()}),
    "nan": lambda: CASES | {"a": np.float32([1, np.nan, 0]), "b": np.nan, "c": pd.NA},
    "masked": lambda: CASES | {"a": np.ma.array([1, 7, 0], mask=[0, 1, 0]), "b": np.ma.masked},
    "masked in a list": lambda: CASES | {"a": [1, np.ma.masked, np.array(0)]},
    "sets": lambda: pd.DataFrame(CASES | {"mon": [set(SKIES), {"rain"}, frozenset([0])]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_answers_of_its_rows(form):
    g, r = weather(), weather().infer(FORMS[form]())
    for row in range(3):
        one = g.infer({name: x[row] for name, x in CASES.items() if x[row] is not None})
        assert_probabilities(r.probabilities[row], one.probabilities)
        assert_allclose(r.log_partition[row], one.log_partition)


def test_a_row_of_a_table_and_tables_with_no_rows_or_columns():
    g, frame = weather(), pd.DataFrame(CASES)
    assert_probabilities(g.infer(frame.iloc[1]).probabilities, g.infer(frame).probabilities[1])
    assert g.infer(frame[:0]).probabilities.shape == (0, 6, 3)
    assert g.mode(frame[:0]).shape == (0, 6)
    assert_allclose(g.infer(frame[[]]).log_partition, [g.infer().log_partition] * 3, strict=True)


def test_likelihoods_are_matched_by_their_labels():
    g, weights = weather(), np.array([[0.1, 0.3, 2.0], [1.0, 0.0, 0.5]])
    prior = g.infer().marginals["mon"]
    want = prior * weights / (weights @ prior)[:, None]
    frame = pd.DataFrame(weights, ["x", "y"], SKIES)
    shuffled = frame.iloc[::-1, ::-1]
    for given in weights, shuffled, shuffled.T, dict(shuffled.items()):
        r = g.infer({"c": pd.Series([None, None], ["x", "y"])}, likelihoods={"mon": given})
        assert_probabilities(r.marginals["mon"], want)
        assert_allclose(r.log_partition - g.infer().log_partition, np.log(weights @ prior))
    square = pd.DataFrame(weights[[0, 1, 1]], ["x", "y", "z"], SKIES).iloc[:, ::-1]
    for given in square, square.T:
        assert_probabilities(g.infer(likelihoods={"mon": given}).marginals["mon"], want[[0, 1, 1]])
    for given in shuffled.loc["x"], shuffled.loc["x"].to_dict():
        assert_probabilities(g.infer(likelihoods={"mon": given}).marginals["mon"], want[0])


def test_an_impossible_case_costs_only_itself(way):
    g = weather()
    g.add_variables(["never", "always"], [-np.inf, np.inf])
    cases = {
        "die": [5, 5, set(), None, None, None],
        "b": [0, 1, None, None, None, None],
        "never": [None, None, None, 1, None, 0],
        "always": [None, None, None, None, 0, 1],
    }
    r = pickle.loads(pickle.dumps(g.infer(cases), protocol=5))
    assert_array_equal(r.log_partition[1:5], -np.inf)
    for row, evidence in (0, {"die": 5, "b": 0}), (5, {}):
        one = g.infer(evidence)
        assert_allclose(r.log_partition[row], one.log_partition)
        assert_probabilities(r.belief(g.handles[2])[row], one.belief(g.handles[2]))
    for query in g.mode, g.sample, g.modes, lambda evidence: g.modes(2, evidence):
        with pytest.raises(ci.InfeasibleError, match=r"in row \([1-4],\).*finite log_partition"):
            query(evidence=cases)
    for one in {"evidence": {"never": {1}}}, {"likelihoods": {"a": [0, 0]}}:
        with pytest.raises(ci.InfeasibleError):
            g.infer(**one)


def gappy_picture(side, n_rows, share):
    r = np.random.default_rng(0)
    g, cells = FactorGraph(), np.arange(side * side).reshape(side, side)
    g.add_variables(cells, r.normal(size=cells.shape))
    g.add_edges(np.stack([[cells[1:], cells.T[1:]], [cells[:-1], cells.T[:-1]]], axis=-1), 0.3)
    values = r.integers(2, size=(n_rows, side * side)).astype(float)
    return g, pd.DataFrame(values).mask(r.random(values.shape) < share)


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_cases_are_exact_on_a_graph_that_is_too_wide_for_one_plan(method):
    g, frame = gappy_picture(50, 12, np.array([0.45, 0.6, 0.1] * 4)[:, None])
    r = g.infer(frame, method=method)
    assert r.exact
    assert g.is_exact(frame)
    assert not g.is_exact(frame.iloc[:, :100])
    for row in range(3):
        one = g.infer(frame.iloc[row].dropna())
        assert_probabilities(r.marginals_array[row], one.marginals_array)
        assert_probabilities(r.belief(g.handles[1])[row], one.belief(g.handles[1]))
        assert_allclose([r.log_partition[row], r.entropy[row]], [one.log_partition, one.entropy])


def test_a_wide_case_is_estimated_beside_exact_ones(monkeypatch):
    monkeypatch.setattr(component, "BUDGET", 1e6)
    g, frame = gappy_picture(18, 4, np.array([0.1, 1, 0.2, 0.99])[:, None])
    soft = {"likelihoods": {9: [1, 4]}}
    truth, r = g.infer(frame, method="exact", **soft), g.infer(frame, **soft)
    assert not r.exact
    assert not g.plan(frame).exact
    assert_array_equal(r.stderr.any(axis=(1, 2)), [False, True, False, True])
    assert_probabilities(r.probabilities[::2], truth.probabilities[::2])
    assert np.all(abs(r.probabilities - truth.probabilities) <= 5 * r.stderr + 1e-9)
    assert np.all(abs(r.log_partition - truth.log_partition) <= 5 * r.log_partition_stderr + 1e-9)
    with pytest.raises(IntractableError) as caught:
        g.infer(frame, effort=1e-3, atol=1e-5, **soft)
    assert_probabilities(caught.value.estimate.probabilities[::2], truth.probabilities[::2])


def test_cases_take_no_room_for_a_copy_of_each_table():
    g, r, names = FactorGraph(), np.random.default_rng(0), range(8)
    g.add_categorical(names, np.zeros(10))
    for child in range(4, 8):
        g.add_table([0, 1, 2, 3, child], np.log(r.dirichlet(np.ones(10), (10,) * 4)))
    frame = pd.DataFrame(r.integers(10, size=(300, 8))).mask(r.random((300, 8)) < 0.2)
    g.infer(frame[:20])
    assert peak_bytes(lambda: g.infer(frame).probabilities) < 300 * 8 * 10**5 / 4


def test_gaps_under_a_large_count():
    n, r = 3000, np.random.default_rng(0)
    g = FactorGraph()
    g.add_variables(range(n), r.normal(size=n))
    g.add_edges(itertools.pairwise(range(n)), 0.5)
    count = g.add_cardinality(range(n), ci.between(1000, 1100))
    frame = pd.DataFrame(g.sample(3, rng=0)).iloc[:, ::10].mask(r.random((3, n // 10)) < 0.5)
    found = g.infer(frame)
    for row in range(3):
        one = g.infer(frame.iloc[row])
        assert_probabilities(found.marginals_array[row], one.marginals_array)
        assert_probabilities(found.belief(count)[row], one.belief(count))
        assert_allclose(found.log_partition[row], one.log_partition)


def test_the_interpreter_and_threads_give_the_same_bits(threads, monkeypatch):
    monkeypatch.setattr(Planner, "_work_of", lambda *_: math.inf)
    g, frame = gappy_picture(4, 3000, 0.3)

    def answers(cases):
        r = g.infer(cases)
        return r.entropy, r.probabilities, g.mode(cases), g.sample(2, cases, rng=0)[1]

    threads(1)
    want = answers(frame)
    threads(3)
    np.testing.assert_equal(answers(frame), want)
    want = answers(frame[:3])
    with ways.interpreting(60):
        np.testing.assert_equal(answers(frame[:3]), want)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"evidence": {"mon": {"sun", "snow"}}}, "not 'snow'"),
        ({"evidence": {"mon": ["", None]}}, "not ''; give None"),
        ({"evidence": {"mon": [0, False]}}, "not False"),
        ({"evidence": pd.DataFrame({"id": [1], "a": [0]})}, "unknown variable 'id'"),
        ({"evidence": pd.DataFrame([[1, 0]], columns=["a", "a"])}, "'a' is repeated"),
        ({"evidence": [{"a": 1}]}, "pass a DataFrame"),
        ({"evidence": pl.DataFrame(CASES).lazy()}, "collect"),
        ({"evidence": pd.DataFrame({"rank": [1, 2]})}, "spells the label of another"),
        ({"evidence": {"odd": None}}, "one of its states has such a label"),
        ({"likelihoods": {"a": 0.7}}, r"a weight for each of the states \[0, 1\]"),
        ({"likelihoods": {"a": [-0.7, -0.1]}}, "not their logarithms"),
        ({"likelihoods": {"a": [np.nan, 1]}}, "equal ones where nothing is known"),
        ({"likelihoods": {"mon": {"sun": 1}}}, "give a weight for each"),
        ({"likelihoods": {"mon": pd.Series([1, 2, 3], ["sun", "x", "y"])}}, "match only some"),
        ({"likelihoods": {"z": [1, 1]}}, "unknown variable 'z'"),
        ({"evidence": CASES, "likelihoods": {"a": np.ones((2, 2))}}, "do not broadcast"),
    ],
)
def test_bad_evidence(arguments, message):
    g = weather()
    g.add_categorical(["rank"], np.zeros(3), states=["1", "2", "3"])
    g.add_categorical(["odd"], np.zeros(2), states=[None, "x"])
    with pytest.raises(ValueError, match=message):
        g.infer(**arguments)
