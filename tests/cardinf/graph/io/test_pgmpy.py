"""Networks copied from pgmpy, against pgmpy's own inference."""

import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cardinf as ci
from cardinf.graph import FactorGraph

with warnings.catch_warnings(action="ignore"):  # it announces its own future
    from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork
    from pgmpy.readwrite import UAIWriter

STATES = {
    "sky": ["sun", "cloud", "rain"],
    "hose": [True, False],
    "grass": ["dry", "damp", "wet", "flooded"],
    "path": ["wet", "dry"],
    "guests": [2, 0, 1],
}
PARENTS = {
    "guests": ["path", "grass"],
    "grass": ["sky", "hose"],
    "path": ["hose", "sky"],
    "hose": ["sky"],
    "sky": [],
}


def tables(is_shuffled):
    """The same conditionals, in which each variable's states may come in an order of their own."""
    r, shuffler = np.random.default_rng(0), np.random.default_rng(1)
    for child, parents in PARENTS.items():
        scope, labels = [child, *parents], {}
        table = r.random([len(STATES[v]) for v in scope])
        table.flat[-1] = 0
        for axis, v in enumerate(scope):
            order = (shuffler.permutation if is_shuffled else np.arange)(len(STATES[v]))
            table, labels[v] = table.take(order, axis), [STATES[v][i] for i in order]
        yield scope, table / table.sum(axis=0), labels


def bayesian(is_shuffled=False):
    model = DiscreteBayesianNetwork([(u, v) for v in PARENTS for u in PARENTS[v]])
    for (child, *parents), table, labels in tables(is_shuffled):
        rows = table.reshape(len(table), -1)
        model.add_cpds(TabularCPD(child, len(rows), rows, parents, table.shape[1:], labels))
    return model


def markov(is_shuffled=False):
    model = DiscreteMarkovNetwork(bayesian().moralize().edges)
    for scope, table, labels in tables(is_shuffled):
        model.add_factors(DiscreteFactor(scope, table.shape, table**2, labels))
    return model


def joint(model):
    """pgmpy's probability of each state, with axes and labels as in STATES."""
    factor = VariableElimination(model).query(list(STATES), show_progress=False)
    table = factor.values.transpose([factor.variables.index(v) for v in STATES])
    return table / table.sum()


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("build", [bayesian, markov])
def test_evidence_by_label_has_pgmpys_probability(build, is_shuffled):
    g, expected = FactorGraph.from_pgmpy(model := build(is_shuffled)), joint(build())
    assert g.variables == tuple(model.nodes)
    grids = zip(STATES.items(), np.indices(expected.shape)[:, expected > 0], strict=True)
    evidence = {v: np.array(labels)[index] for (v, labels), index in grids}
    log_p = g.infer(evidence).log_partition - g.infer().log_partition
    assert_allclose(np.exp(log_p), expected[expected > 0], rtol=1e-10)


@pytest.mark.parametrize("build", [bayesian, markov])
def test_marginals_match(build):
    model, evidence = build(), {"guests": 0, "hose": False}
    r, peer = FactorGraph.from_pgmpy(model).infer(evidence), VariableElimination(model)
    assert r.exact
    for v in STATES.keys() - evidence.keys():
        expected = peer.query([v], evidence, show_progress=False).values
        assert_allclose(r.marginals[v], expected / expected.sum(), rtol=0, atol=1e-10)


def test_log_partitions_match():
    assert FactorGraph.from_pgmpy(bayesian()).infer().log_partition == pytest.approx(0, abs=1e-12)
    log_z = FactorGraph.from_pgmpy(model := markov()).infer().log_partition
    assert log_z == pytest.approx(np.log(model.get_partition_function()), abs=1e-12)


def test_a_count_of_a_label_can_be_added():
    g = FactorGraph.from_pgmpy(bayesian(is_shuffled=True))
    g.add_cardinality(["grass", "path"], ci.exactly(1), state="wet")
    n_wet = np.add.outer(*(1 * (np.array(STATES[v]) == "wet") for v in ["grass", "path"]))
    expected = joint(bayesian()).sum(axis=(0, 1, 4))[n_wet == 1].sum()
    assert np.exp(g.infer().log_partition) == pytest.approx(expected, abs=1e-12)


def test_a_fitted_network_keeps_the_values_of_its_data():
    data = pd.DataFrame({"size": [5, 5, 9, 9, 9], "kind": ["x", "y", "x", "x", "y"]})
    model = DiscreteBayesianNetwork([("size", "kind")])
    with warnings.catch_warnings(action="ignore"):
        model.fit(data)
    r = FactorGraph.from_pgmpy(model).infer({"size": 9})
    assert_allclose(r.marginals["kind"], [2 / 3, 1 / 3])


def with_hose(model, *arguments):
    model.remove_cpds("hose")
    model.add_cpds(TabularCPD("hose", 2, *arguments))


@pytest.mark.parametrize(
    ("build", "spoil", "message"),
    [
        (bayesian, lambda m: m.remove_cpds("sky"), "'sky' has no table"),
        (bayesian, lambda m: with_hose(m, [[0.5], [0.5]]), "not its parents"),
        (bayesian, lambda m: with_hose(m, np.ones((2, 3)), ["sky"], [3]), "do not sum to 1"),
        (bayesian, lambda m: with_hose(m, np.ones((2, 3)) / 2, ["sky"], [3]), "same state_names"),
        (markov, lambda m: m.add_node("moon"), "'moon' has no table"),
        (markov, lambda m: m.add_factors(DiscreteFactor(["hose"], [2], [-1, 1])), "from 0 up"),
        (markov, lambda m: m.add_factors(DiscreteFactor(["hose"], [3], [1, 1, 1])), "elsewhere"),
    ],
)
def test_an_unsound_network_is_refused(build, spoil, message):
    spoil(model := build())
    with pytest.raises(ValueError, match=message):
        FactorGraph.from_pgmpy(model)


def test_other_objects_are_refused():
    with pytest.raises(ValueError, match="not a str"):
        FactorGraph.from_pgmpy("asia")


def test_an_old_pgmpy_is_named(monkeypatch):
    model = markov()
    monkeypatch.delattr("pgmpy.models.DiscreteMarkovNetwork")
    monkeypatch.setitem(sys.modules, "pgmpy.models.DiscreteMarkovNetwork", None)
    monkeypatch.delitem(sys.modules, "cardinf.graph._io.pgmpy", raising=False)
    with pytest.raises(ImportError, match=r"pgmpy 1\.1 or later"):
        FactorGraph.from_pgmpy(model)


@pytest.mark.parametrize("decimals", [None, 1, 2, 3])
def test_its_transposed_files_are_refused(decimals, tmp_path):
    columns = np.transpose([[0.9, 0.05, 0.05], [0.8, 0.1, 0.1], [0.1, 0.2, 0.7]])
    model, path = DiscreteBayesianNetwork([("a", "b")]), tmp_path / "model.uai"
    model.add_cpds(TabularCPD("a", 3, [[1 / 3]] * 3), TabularCPD("b", 3, columns, ["a"], [3]))
    UAIWriter(model, round_values=decimals).write(path)
    with pytest.raises(ValueError, match="use from_pgmpy"):
        FactorGraph.from_uai(path)
