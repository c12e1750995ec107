import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from scipy.stats import entropy
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

import cardinf as ci
from rbm import CaRBM
from tests.oracle import Enumeration

DIGITS = load_digits().data[:300] / 16


@parametrize_with_checks([CaRBM(6, k=2, binarize=0.5, n_iter=2)])
def test_scikit_learn_conventions(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or scikit-learn skips one check
    check(estimator)


def hidden_given(model, visible, table):
    return Enumeration(model.components_ @ visible + model.intercept_hidden_, table)


@pytest.mark.parametrize(
    ("options", "table"),
    [
        ({}, ci.potential_table(ci.at_most(1), 5)),
        ({"k": 3}, ci.potential_table(ci.at_most(3), 5)),
        ({"potential": np.cos}, np.cos(np.arange(6))),
    ],
)
def test_transform_gives_the_exact_marginals(options, table):
    model = CaRBM(5, n_iter=3, init_scale=0.5, random_state=0, **options).fit(DIGITS)
    want = [hidden_given(model, row, table).marginals() for row in DIGITS[:5]]
    assert_allclose(model.transform(DIGITS[:5]), want, rtol=0, atol=1e-10)


def test_one_step_is_the_expected_contrastive_divergence():
    row, table = np.array([1.0, 0.0, 1.0]), ci.potential_table(ci.at_most(2), 4)
    X = np.tile(row, (100_000, 1))
    options = {
        "k": 2,
        "learning_rate": 1,
        "batch_size": len(X),
        "l2": 0.1,
        "init_scale": 1,
        "init_bias": "zeros",
    }
    options |= {"sparsity_target": 0.2, "sparsity_cost": 0.5, "random_state": 0}
    before, after = (CaRBM(4, n_iter=n_iter, **options).fit(X) for n_iter in (0, 1))

    data = hidden_given(before, row, table)
    visibles = expit(data.states @ before.components_)
    hiddens = np.array([hidden_given(before, v, table).marginals() for v in visibles])
    weights = (
        np.outer(data.marginals(), row)
        - (hiddens.T * data.probs) @ visibles
        - 0.2 * before.components_
    )
    hidden_bias = data.marginals() - data.probs @ hiddens + 0.5 * (0.2 - data.marginals())
    assert_allclose(after.components_ - before.components_, weights, atol=0.004)
    assert_allclose(after.intercept_hidden_, hidden_bias, atol=0.004)
    assert_allclose(after.intercept_visible_, row - data.probs @ visibles, atol=0.004)


@pytest.mark.parametrize("gibbs_steps", [1, 3])
def test_training_raises_the_exact_likelihood(gibbs_steps):
    """The data are three patterns with noise, which four competing units can model exactly."""
    r, patterns = np.random.default_rng(0), 0.1 + 0.8 * np.repeat(np.eye(3), 2, axis=1)
    X = r.random((1500, 6)) < patterns[r.integers(3, size=1500)]
    model = CaRBM(4, k=1, gibbs_steps=gibbs_steps, random_state=0).fit(X)

    states = np.array(list(itertools.product([0, 1], repeat=6)))
    table = ci.potential_table(ci.at_most(1), 4)
    scores = states @ model.intercept_visible_
    scores += [hidden_given(model, v, table).log_partition() for v in states]
    truth = np.where(states[:, None], patterns, 1 - patterns).prod(axis=2).mean(axis=1)
    independent = np.where(states, patterns.mean(), 1 - patterns.mean()).prod(axis=1)
    assert entropy(truth, softmax(scores)) < entropy(truth, independent) / 4


def test_the_default_pull_keeps_units_alive():
    def n_dead(**options):
        model = CaRBM(60, k=3, batch_size=20, random_state=0, **options).fit(DIGITS)
        return np.sum(model.transform(DIGITS).mean(axis=0) < 1e-3)

    assert n_dead() == 0 < n_dead(sparsity_target=None)


@pytest.mark.parametrize(
    "form", [sparse.csr_array, sparse.csc_matrix, pd.DataFrame, np.asfortranarray, lambda X: X > 0]
)
def test_other_forms_train_the_same_model(form):
    X = (DIGITS > 0.5).astype(np.float64)
    want = CaRBM(8, k=2, n_iter=2, random_state=0).fit_transform(X)
    assert_array_equal(
        CaRBM(8, k=2, n_iter=2, verbose=1, random_state=0).fit_transform(form(X)), want
    )


def test_binarize_feeds_the_comparison():
    want = CaRBM(8, n_iter=2, random_state=0).fit_transform(DIGITS > 0.5)
    assert_array_equal(
        CaRBM(8, n_iter=2, binarize=8, random_state=0).fit_transform(DIGITS * 16), want
    )


def test_history_has_an_entry_for_each_epoch():
    history = CaRBM(30, k=3, n_iter=20, batch_size=10, random_state=0).fit(DIGITS).history_
    assert {name: len(values) for name, values in history.items()} == {
        "reconstruction_error": 20,
        "active_units": 20,
    }
    assert history["reconstruction_error"][-1] < history["reconstruction_error"][0]
    assert max(history["active_units"]) <= 3


def test_refused_data_leaves_the_model_as_it_was():
    model = CaRBM(8, n_iter=1).fit(DIGITS)
    before = model.transform(DIGITS * 1.01)
    with pytest.raises(ValueError, match=r"from 0 to 16.*scale X.*binarize="):
        model.fit(DIGITS[:, :30] * 16)
    assert_array_equal(model.transform(DIGITS * 1.01), before)


def test_divergence_names_the_rate_and_keeps_finite_parameters():
    model = CaRBM(8, learning_rate=1e6, l2=1, random_state=0)
    with pytest.raises(ValueError, match="diverged at learning_rate=1000000"):
        model.fit(DIGITS.astype(np.float32))
    assert np.isfinite(model.components_).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 2, "potential": ci.exactly(2)}, "pass one"),
        ({"potential": ci.at_most([1, 2])}, "batch shape"),
        ({"potential": ci.exactly(9)}, "forbids every count"),
        ({"k": 1.5}, "'k' parameter"),
        ({"binarize": True}, "threshold, not a switch"),
        ({"momentum": 1}, "'momentum' parameter"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        CaRBM(8, **options).fit(DIGITS)
