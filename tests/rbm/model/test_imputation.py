"""Conditional means of missing values, against sums and integrals over those values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

import cardinf as ci
from rbm import RBM
from rbm._model import imputation
from tests.rbm.machines import model_of, random_joint

X = np.array([[1, np.nan, 0], [np.nan, np.nan, 1], [0, 1, 1], [0.25, 1, np.nan]])


def conditional_means(joint, row):
    values, gaps = np.arange(-12, 12, 0.2) if joint.gaussian else [0, 1], np.isnan(row)
    grids = np.meshgrid(*[values if is_gap else [x] for x, is_gap in zip(row, gaps, strict=True)])
    rows = np.column_stack([grid.ravel() for grid in grids])
    return softmax(-joint.free_energy(rows)) @ rows


@pytest.mark.parametrize("is_exact", [True, False])
@pytest.mark.parametrize("gaussian", [False, True])
@pytest.mark.parametrize("table", [None, ci.potential_table(ci.between(1, 2), 4)])
def test_against_enumeration(table, gaussian, is_exact, monkeypatch):
    joint = random_joint(4, 3, 0.9, table, gaussian)
    if not is_exact:
        monkeypatch.setattr(imputation, "_MOST_HIDDEN_STATES", 0)
        monkeypatch.setattr(imputation, "_MOST_GAP_STATES", 0)
    filled = model_of(joint).impute(np.tile(X, (100, 1))).reshape(100, *X.shape).mean(axis=0)
    want = [conditional_means(joint, row) for row in X]
    assert_allclose(filled, want, rtol=0, atol=1e-10 if is_exact else 0.03)


def test_many_hidden_states_come_in_blocks():
    joint = random_joint(12, 3, 1.5)
    assert_allclose(model_of(joint).impute(X), [conditional_means(joint, row) for row in X])


def test_other_forms_and_thresholds():
    joint, before = random_joint(4, 3, 0.9), X.copy()
    want = model_of(joint).impute(X)
    assert_array_equal(X, before)
    assert_array_equal(model_of(joint).impute(pd.DataFrame(X).astype("Float64")), want)
    assert_array_equal(model_of(joint).impute(np.ma.masked_invalid(X)), want)
    assert model_of(joint).impute(X.astype(np.float32)).dtype == np.float32
    counts = model_of(joint, binarize=3).impute(7 * X[:3])
    assert_allclose(counts, np.where(np.isnan(X[:3]), want[:3], 7 * X[:3]))
    with pytest.raises(ValueError, match="has 2 features"):
        model_of(joint).impute(X[:, :2])


def test_a_trained_model_fills_in_patterns():
    r = np.random.default_rng(0)
    rows = np.repeat(r.random((300, 4)) < 0.5, 6, axis=1).astype(float)
    gapped = np.where(r.random(rows.shape) < 0.2, np.nan, rows)
    filled = RBM(32, random_state=0).fit(rows).impute(gapped, n_steps=100)
    assert np.mean((filled - rows)[np.isnan(gapped)] ** 2) < 0.03


def test_a_model_that_guesses_worse_than_the_means_says_so():
    r = np.random.default_rng(0)
    rows = np.repeat(r.random((300, 4)) < 0.5, 6, axis=1).astype(float)
    model, noise = RBM(8, n_iter=30, random_state=0).fit(rows), r.random((100, 24)) < 0.5
    with pytest.warns(ConvergenceWarning, match="worse than each column's mean.*persistent=True"):
        model.impute(np.where(r.random(noise.shape) < 0.2, np.nan, noise))
