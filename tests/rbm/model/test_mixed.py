"""Variances, categories and gaps, under each kind of hidden unit, against a grid of all states."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import cardinf as ci
from rbm import RBM, CaRBM
from rbm._model import annealing, imputation
from tests.checks import assert_follows
from tests.rbm.oracle import Table, numerical_gradient

NAN = np.nan
WHOLE = np.array([[1, 0, 0, 1.3, 1, 0, 1], [0, 1, 0, -1.2, 0, 1, 0], [0, 0, 1, 0.2, 1, 1, 0]])
GAPPED = np.array(
    [
        [NAN, NAN, NAN, 0.7, 1, 0, 1],
        [0, 1, 0, NAN, NAN, 1, 0],
        [NAN, 0, NAN, -0.4, NAN, NAN, NAN],  # one category is ruled out
        [NAN, NAN, 0, NAN, 0, NAN, 1],
        [NAN] * 7,
    ]
)
POTENTIALS = [None, ci.between(1, 2), np.sin]


def pair(potential, scale=0.8, variance=0.6, rows=WHOLE, **options):
    """A model of one-hot columns, a real one and a bit, and its oracle."""
    r, table = np.random.default_rng(0), potential and ci.potential_table(potential, 4)
    oracle = Table(*(r.normal(0, scale, s) for s in [(4, 7), 4, 7]), variance, table)
    model = RBM(4) if potential is None else CaRBM(4, potential=table)
    model.set_params(visible="mixed", variance=variance, n_iter=0, random_state=0)
    model.fit(np.tile(rows, (7, 1))).set_params(**options)
    model.components_, model.intercept_hidden_ = oracle.W.copy(), oracle.b.copy()
    model.intercept_visible_ = oracle.a.copy()
    return model, oracle


@pytest.mark.parametrize("potential", POTENTIALS)
def test_likelihoods_and_scores(potential):
    model, oracle = pair(potential)
    assert_allclose(model.variance_, [NAN, NAN, NAN, 0.6, NAN, NAN, NAN])
    assert_allclose(model.free_energy(WHOLE), -oracle.log_weights(WHOLE), rtol=1e-12)
    assert_allclose(model.log_likelihood(WHOLE), oracle.log_likelihood(WHOLE), rtol=1e-10)
    assert_allclose(model.score_samples(WHOLE), [*map(oracle.pseudo_likelihood, WHOLE)], rtol=1e-9)
    estimate = model.log_partition(method="ais")
    assert abs(estimate.value - oracle.log_partition()) < 4 * estimate.stderr < 0.25


@pytest.mark.parametrize("route", ["either listing", "gaps", "chains"])
@pytest.mark.parametrize("potential", POTENTIALS)
def test_means_given_the_known_values(potential, route, monkeypatch):
    if route != "either listing":
        monkeypatch.setattr(imputation, "_MOST_HIDDEN_STATES", 0)
    if route == "chains":
        monkeypatch.setattr(imputation, "_MOST_GAP_STATES", 0)
    model, oracle = pair(potential)
    visible, hidden = map(np.array, zip(*map(oracle.means, GAPPED), strict=True))
    # A real gap needs the hidden layer listed, and a partly known category needs the gaps listed.
    is_exact = {"either listing": [1, 1, 1, 0, 1], "gaps": [1, 0, 1, 0, 0], "chains": [0] * 5}
    allowed = np.where(is_exact[route], 1e-9, 0.05)[:, None]
    filled = model.impute(GAPPED)
    assert (np.abs(filled - visible) < allowed * [1, 1, 1, 2, 1, 1, 1]).all()
    assert (np.abs(model.transform(GAPPED) - hidden) < allowed).all()
    assert_allclose(filled[:, :3].sum(axis=1), 1)


@pytest.mark.parametrize("is_exact", [True, False])
@pytest.mark.parametrize("potential", POTENTIALS[:2])
def test_samples_are_valid_rows_and_follow_the_model(potential, is_exact, monkeypatch):
    if not is_exact:
        monkeypatch.setattr(annealing, "MOST_AUTOMATIC_COST", 0)
    model, oracle = pair(potential)
    draws, law = model.sample(2000), softmax(oracle.log_weights(oracle.visibles))
    assert (draws[:, :3].sum(axis=1) == 1).all()
    assert (draws[:, 5:].sum(axis=1) == 1).all()
    digits = [0, 1, 2, 0, 3, 0, 6]
    assert_follows(draws @ digits, np.bincount((oracle.visibles @ digits).astype(int), law))
    reals, which = np.unique(oracle.visibles[:, 3], return_inverse=True)
    ends, totals = reals + Table.SPACING / 2, np.bincount(which, law).cumsum()
    assert stats.kstest(draws[:, 3], lambda x: np.interp(x, ends, totals)).pvalue > 1e-3


def test_a_clamped_category_keeps_its_whole_group():
    clamp = [True, False, False, True, False, False, False]
    draws = pair(None)[0].gibbs(np.tile(WHOLE[:2], (50, 1)), n_steps=3, clamp=clamp)
    assert (draws[::2, :4] == WHOLE[0, :4]).all()
    assert set(draws[1::2, :3].argmax(axis=1)) == {1, 2}


ONE_STEP = {"batch_size": 10**6, "gibbs_steps": 10, "center": False, "sparsity_target": None}


@pytest.mark.parametrize("potential", POTENTIALS[:2])
def test_a_step_with_gaps_follows_the_gradient_of_what_is_known(potential):
    options = ONE_STEP | {"learning_rate": 1, "l2": 0.1}
    model, oracle = pair(potential, scale=0.5, variance=1.0, **options)
    rows = np.vstack([WHOLE, GAPPED[:3]])
    model.partial_fit(np.tile(rows, (3000, 1)))
    for after, before, decay in (
        (model.components_, oracle.W, 0.2),
        (model.intercept_hidden_, oracle.b, 0),
        (model.intercept_visible_, oracle.a, 0),
    ):
        want = numerical_gradient(lambda: oracle.log_likelihood(rows).mean(), before)
        assert_allclose(after - before, want - decay * before, atol=0.03)


@pytest.mark.parametrize("potential", POTENTIALS[:2])
def test_a_variance_follows_the_gradient_of_stretching_its_unit(potential):
    rows = WHOLE.copy()
    rows[:, 3] = stats.zscore(rows[:, 3])
    model, oracle = pair(potential, rows=rows)
    model.set_params(variance="auto", learning_rate=1e-4, **ONE_STEP).partial_fit(rows)

    def stretched():  # to stretch the model is to shrink the data
        shrunk = rows * np.where(np.arange(7) == 3, np.exp(-log[0]), 1)
        return oracle.log_likelihood(shrunk).mean() - log[0]

    want = numerical_gradient(stretched, log := np.zeros(1))[0]
    assert np.log(model.variance_[3] / 0.6) / 8e-4 == pytest.approx(want, rel=1e-6)


@pytest.mark.parametrize("scales", [(1e-9, 1e7), (3, 3)])
def test_gaussian_units_learn_the_same_model_on_any_scale(scales):
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 60)
    options = {"visible": "gaussian", "n_iter": 2, "mask_alpha": 0.4, "l1": 1e-3, "random_state": 0}
    other = np.add(X, [500, -2]) * scales
    plain, scaled = RBM(12, **options).fit(X), RBM(12, **options).fit(other)
    assert_allclose(scaled.variance_, plain.variance_ * np.square(scales), rtol=1e-6)
    assert_allclose(scaled.transform(other), plain.transform(X), atol=1e-6)
    want = plain.log_likelihood(X) - np.log(scales).sum()
    assert_allclose(scaled.log_likelihood(other), want, atol=1e-5)
    assert_allclose(
        scaled.score_samples(other), plain.score_samples(X) - np.log(scales).sum(), atol=1e-5
    )
    parts = scaled.components_, scaled.intercept_hidden_, scaled.intercept_visible_
    twin = RBM.from_parameters(*parts, visible="gaussian", variance=scaled.variance_)
    assert_allclose(twin.log_likelihood(other), want, atol=1e-5)


@pytest.mark.slow
def test_two_correlated_columns_with_gaps():
    r, covariance = np.random.default_rng(0), [[1, 0.95], [0.95, 1]]
    X = r.multivariate_normal([0, 0], covariance, 1500)
    X[r.random(X.shape) < 0.15] = NAN
    model = RBM(48, visible="gaussian", n_iter=15, random_state=0).fit(X)
    assert model.impute([[2, NAN]])[0, 1] == pytest.approx(1.9, abs=0.15)
    assert_allclose(np.cov(model.sample(2000).T), covariance, atol=0.15)
