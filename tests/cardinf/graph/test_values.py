"""Each state has one value: in evidence, in results and in a count's sum."""

import itertools
import pickle

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import cardinf as ci
from cardinf.graph import FactorGraph
from tests.checks import assert_logs, assert_probabilities

LABELS = [
    [1, 2, 3],
    [3, 1, 2],
    [10, 20, 30],
    [0, 2, 5],
    [-1, 1],
    [7, -4, 0, 1],
    [True, False],
    [2.0, 1.0, 9.0],
    [5],
    [-3, -2, -6],
]


@pytest.mark.parametrize("labels", [*LABELS, ["a", "b", "c"], [0.5, 1.5, 2.5], [(0, 1), "x"]])
def test_a_result_given_back_selects_the_same_state(labels):
    g, logits = FactorGraph(), np.log([0.2, 0.7, 0.1, 0.05][: len(labels)])
    g.add_categorical(["x"], logits, states=labels)
    is_numbered = labels in LABELS
    values = np.array(labels if is_numbered else range(len(labels)), int)
    mode, draws = g.mode(), g.sample(2000, rng=0)
    assert mode.dtype == draws.dtype == np.int64
    assert mode.tolist() == [values[logits.argmax()]]
    np.testing.assert_allclose((draws == values).mean(axis=0), softmax(logits), atol=0.04)
    assert_logs(g.log_score(values[:, None]), logits)
    for given in values, values.astype(float), labels:
        assert_probabilities(g.infer({"x": given}).marginals["x"], np.eye(len(labels)))
        np.testing.assert_array_equal(g.mode({"x": given})[:, 0], values)


class Sum:
    """A chain of variables with random labels under a count, and all its states."""

    def __init__(self, seed, n=6):
        self.r = r = np.random.default_rng(seed)
        self.labels = [LABELS[i] for i in r.integers(len(LABELS), size=n)]
        self.weights, self.g = r.integers(0, 4, n) if seed % 2 else None, FactorGraph()
        indices = np.array([*itertools.product(*(range(len(own)) for own in self.labels))])
        self.scores = np.zeros(len(indices))
        for v, own in enumerate(self.labels):
            self.g.add_categorical([v], logits := r.normal(size=len(own)), states=own)
            self.scores += logits[indices[:, v]]
        self.indices = indices
        self.states = np.transpose(
            [np.array(own, int)[indices[:, v]] for v, own in enumerate(self.labels)]
        )
        self.totals = self.states @ (np.ones(n, int) if self.weights is None else self.weights)

    def join(self, scale):
        for v in range(len(self.labels) - 1):
            table = self.r.normal(0, scale, [len(own) for own in self.labels[v : v + 2]])
            self.g.add_table([v, v + 1], table)
            self.scores += table[self.indices[:, v], self.indices[:, v + 1]]

    def potentials(self):
        totals, k = self.totals, self.r.choice(self.totals)
        for bounds, is_allowed in (
            (ci.exactly(k), totals == k),
            (ci.at_most(k), totals <= k),
            (ci.at_least(k), totals >= k),
            (ci.between(k - 3, k + 2), abs(totals - k + 0.5) < 3),
        ):
            yield bounds, np.where(is_allowed, 0, -np.inf)
        yield np.sin, np.sin(totals)
        yield np.cos(np.arange(min(0, totals.min()), totals.max() + 1)), np.cos(totals)

    def assert_solved(self, count, extra, **options):
        scores = self.scores + extra
        r, p = self.g.infer(**options), softmax(scores)
        assert_logs(np.float64(r.log_partition), logsumexp(scores))
        assert_probabilities(
            r.belief(count), np.bincount(self.totals - min(0, self.totals.min()), p)
        )
        for v, column in enumerate(self.indices.T):
            assert_probabilities(r.marginals[v], np.bincount(column, p))
        assert self.g.mode(**options).tolist() == self.states[scores.argmax()].tolist()
        draws = self.g.sample(5, rng=0, **options)
        assert np.isfinite(scores[(draws[:, None] == self.states).all(axis=2).argmax(axis=1)]).all()


@pytest.mark.parametrize("seed", range(24))
def test_a_count_adds_up_the_values(seed):
    model = Sum(seed, n=[2, 6, 7][seed % 3])
    model.join(1.0)
    count = model.g.add_cardinality(range(len(model.labels)), None, weights=model.weights)
    for potential, extra in model.potentials():
        parameters = {count: potential}
        model.assert_solved(count, extra, parameters=parameters)
        assert_logs(model.g.log_score(model.states, parameters=parameters), model.scores + extra)
    v = len(model.labels) - 1
    given = np.where(model.indices[:, v] == 0, 0, -np.inf)
    model.assert_solved(count, given, evidence={v: model.labels[v][0]})


@pytest.mark.filterwarnings("ignore::cardinf.graph.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(6))
def test_propagation_adds_up_the_values_too(seed):
    """It is exact here, since the loops weigh nothing."""
    model = Sum(seed, n=5)
    model.join(0.0)
    count = model.g.add_cardinality(range(5), None, weights=model.weights)
    for potential, extra in model.potentials():
        model.assert_solved(count, extra, parameters={count: potential}, method="approximate")


@pytest.mark.parametrize("labels", [[1, 2, 3], [5, 0, 2], [-1, 40, 0]])
def test_a_large_count_adds_up_the_values(labels):
    n, r, g = 1500, np.random.default_rng(0), FactorGraph()
    logits, steps = r.normal(size=(n, 3)), np.subtract(labels, min(labels))
    g.add_categorical(range(n), logits, states=labels)
    k = round((softmax(logits, axis=1) @ labels).sum() * 1.02)
    g.add_cardinality(range(n), ci.exactly(k))
    logs = np.append(0.0, np.full(k - n * min(labels), -np.inf))
    best = logs.copy()
    for row in logits[::-1]:
        moved = [
            [
                np.append(np.full(step, -np.inf), each[: each.size - step] + x)
                for step, x in zip(steps, row, strict=True)
            ]
            for each in (logs, best)
        ]
        top = np.max(moved[0], axis=0).clip(-1e300)
        with np.errstate(divide="ignore"):
            logs, best = top + np.log(np.exp(moved[0] - top).sum(axis=0)), np.max(moved[1], axis=0)
    result = g.infer()
    assert_logs(np.float64(result.log_partition), logs[-1])
    assert_probabilities(result.marginals[0], np.exp(np.array(moved[0])[:, -1] - logs[-1]))
    assert_logs(np.float64(g.log_score(g.mode())), best[-1])
    assert set(g.sample(3, rng=0).sum(axis=1)) == {k}


def test_at_most_allows_negative_totals_and_exactly_does_not():
    g = FactorGraph()
    g.add_categorical(range(4), np.zeros(2), states=[-1, 1])
    count = g.add_cardinality(range(4), ci.at_most(0))
    assert np.exp(pickle.loads(pickle.dumps(g)).infer().log_partition) == pytest.approx(1 + 4 + 6)
    assert np.exp(g.infer(parameters={count: ci.exactly(0)}).log_partition) == pytest.approx(6)
    r = g.infer(parameters={count: ci.at_most([-4, -2, 2])})
    np.testing.assert_allclose(np.exp(r.log_partition), [1, 5, 15])


def test_what_could_name_two_states_is_refused():
    g = FactorGraph()
    g.add_categorical(["children"], np.zeros(3), states=[1, 2, "more"])
    g.add_categorical(["answer"], np.zeros(2), states=["yes", "no"])
    assert g.mode({"children": "more"})[0] == 2
    with pytest.raises(ValueError, match=r"label of one .* index of another; make the labels"):
        g.infer({"children": 1})
    with pytest.raises(ValueError, match="must be one of"):
        g.infer({"answer": True})


def test_an_index_is_no_value_of_a_numbered_state():
    g = FactorGraph()
    g.add_categorical(["x"], np.zeros(3), states=[100, 200, 300])
    with pytest.raises(ValueError, match=r"one of \[100, 200, 300\]"):
        g.infer({"x": 0})
    for wrong in 0, 150, 400, np.nan:
        with pytest.raises(ValueError, match=r"one of \[100, 200, 300\]"):
            g.log_score([wrong])
    with pytest.raises(ValueError, match="cannot hold"):
        g.mode(dtype=np.uint8)
