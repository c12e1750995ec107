"""NumPy's error settings, and flags that a BLAS sets without cause, change no answer."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cardinf as ci
import cardinf.dask
from cardinf.graph import FactorGraph
from rbm import DBN, MSRRBM, RBM, CaRBM, DBNClassifier, inspection
from tests.cardinf.test_interface import QUERIES
from tests.rbm.machines import FEW, LABELS

LOGITS = np.random.default_rng(0).normal(0, 30, (2, 3, 60))
X, Y = FEW.astype(np.float32), LABELS[: len(FEW)]


def assert_unchanged_by_seterr(ask):
    want = ask()
    with np.errstate(all="raise"):
        got = ask()
        assert np.geterr()["under"] == "raise"
    for part, wanted in zip(got, want, strict=True):
        assert_array_equal(part, wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distributions(dtype, method):
    def ask():
        d, other = (ci.Cardinality(x.astype(dtype), ci.at_most(9), method=method) for x in LOGITS)
        return [
            *(query(d) for query in QUERIES.values()),
            d.kl_divergence(other),
            d.marginals_vjp(LOGITS[1], scheme="finite_difference"),
            ci.Cardinality.from_marginals(target).logits,
            cardinf.dask.Cardinality(d.logits, d.potential).entropy().compute(scheduler="sync"),
        ]

    target = np.array([1e-300, 0.5, 0.5, 1e-30]).astype(dtype)
    assert_unchanged_by_seterr(ask)


def test_graphs():
    g = FactorGraph()
    g.add_variables(range(60), 30 * LOGITS[0, 0])
    g.add_edges([(j, j + 1) for j in range(59)], 1.0)
    g.add_cardinality(range(60), ci.at_most(9))

    def ask():
        result = g.infer()
        return [result.marginals_array, *map(result.belief, g.handles), g.mode(), g.sample(rng=0)]

    assert_unchanged_by_seterr(ask)


@pytest.mark.filterwarnings("ignore:.*AIS", "ignore:the draws are plainly")
@pytest.mark.parametrize("kind", [RBM, CaRBM, MSRRBM])
def test_saturated_machines(kind):
    def ask():
        model = kind(30, init_scale=10, n_iter=3, random_state=0).fit(X).partial_fit(X)
        return [
            model.inverse_transform(model.transform(X)),
            model.gibbs(X),
            model.sample(2, n_steps=2),
            model.score(X),
            model.log_partition(method="ais", n_temperatures=20).value,
            inspection.activity(model, X).lifetime,
        ]

    assert_unchanged_by_seterr(ask)


@pytest.mark.filterwarnings("ignore:the draws are plainly")
def test_saturated_networks():
    layers = [RBM(30, init_scale=10, n_iter=2), CaRBM(20, init_scale=10, n_iter=2)]

    def ask():
        classifier = DBNClassifier(layers, n_iter=3, learning_rate=30, random_state=0).fit(X, Y)
        network = DBN(layers, random_state=0).fit(X)
        return [classifier.predict_proba(X), network.transform(X), network.sample(n_steps=2)]

    assert_unchanged_by_seterr(ask)


def test_a_blas_that_sets_every_flag_trains(monkeypatch):
    def fit():
        return (
            DBNClassifier([RBM(8, n_iter=2)], n_iter=2, random_state=0).fit(X, Y).predict_proba(X)
        )

    def flagging(*operands, matmul=np.matmul, **options):
        flagged.append(np.array([1e308, 1.0, 0.0, 1e-308]) / [1e-9, 0.0, 0.0, 1e99])
        return matmul(*operands, **options)

    want, flagged = fit(), []
    monkeypatch.setattr(np, "matmul", flagging)
    assert_array_equal(fit(), want)
    assert flagged


@pytest.mark.parametrize("kind", [RBM, CaRBM])
@pytest.mark.parametrize(
    "options", [{"learning_rate": 1e300}, {"init_scale": 1e38}, {"sparsity_cost": 1e300}]
)
def test_real_divergence_is_told_from_the_values(kind, options):
    with pytest.raises(ValueError, match="training diverged"):
        kind(8, sparsity_target=0.1, batch_size=10, random_state=0, **options).fit(X)
