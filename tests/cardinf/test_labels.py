"""pandas input is matched by its labels, and a mask is never ignored."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cardinf as ci
import cardinf.dask
import cardinf.jax

X = pd.DataFrame([[0.5, -1, 2], [1, 0, -3]], index=["r", "s"], columns=["a", "b", "c"])
H, K = X.gt(0.7), pd.Series([1, 2], X.index)
TABLE = pd.DataFrame([[0, 1, -1, 2], [3, 0, 1, 0.5]], X.index)
PROGRAMS = {
    "states": lambda make, shown: make(X).log_prob(shown(H)),
    "one row": lambda make, shown: make(X.iloc[0]).log_prob(shown(H.iloc[0])),
    "cotangents": lambda make, shown: make(X).marginals_vjp(shown(X)),
    "exactly": lambda make, shown: make(X, ci.exactly(shown(K))).marginals(),
    "at_most": lambda make, shown: make(X, ci.at_most(shown(K))).marginals(),
    "between": lambda make, shown: make(X, ci.between(shown(K), K + 1)).marginals(),
    "event": lambda make, shown: make(X).count_log_prob(ci.at_least(shown(K))),
    "table": lambda make, shown: make(X, rows_only(shown(TABLE))).marginals(),
    "table of events": lambda make, shown: make(X).count_log_prob(rows_only(shown(TABLE > 0.7))),
    "mask": lambda make, shown: make(X).covariance(shown(H.iloc[0])),
    "rows of bounds": lambda make, shown: make(X.iloc[0], ci.at_most(K)).log_prob(shown(H)),
    "probabilities": lambda make, shown: make.from_probabilities(
        X.abs() / 4, ci.at_most(shown(K))
    ).log_prob(shown(H)),
}


def rows_only(table):
    """A table's counts go by position, so they are put back in order."""
    return table.sort_index(axis=1) if isinstance(table, pd.DataFrame) else table


def backwards(table):
    return table.iloc[(slice(None, None, -1),) * table.ndim]


@pytest.mark.parametrize("library", [ci, cardinf.jax, cardinf.dask], ids=lambda m: m.__name__)
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_another_order_gives_the_same_answer(program, library):
    want = program(ci.Cardinality, lambda table: table.to_numpy())
    assert_allclose(np.asarray(program(library.Cardinality, backwards)), want, 1e-5, 1e-6)


def test_labels_outlive_calibration_and_pickling():
    target, bounds = pd.DataFrame([[0.2, 0.3, 0.5], [0.9, 0.5, 0.6]], *X.axes), ci.exactly(K[::-1])
    d = ci.Cardinality.from_marginals(target, pickle.loads(pickle.dumps(bounds)))
    assert_allclose(d.marginals(), target)
    assert_allclose(pickle.loads(pickle.dumps(d)).log_prob(backwards(H)), d.log_prob(H.to_numpy()))


def test_labels_that_share_nothing_go_by_position():
    d = ci.Cardinality(X)
    assert_allclose(d.log_prob(pd.DataFrame(H.to_numpy())), d.log_prob(H.to_numpy()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ci.Cardinality(X).log_prob(H.rename(columns={"a": "z"})), "h is labelled"),
        (lambda: ci.Cardinality(X, ci.exactly(K.set_axis(["s", "s"]))), "a bound is labelled"),
        (lambda: ci.Cardinality(X).kl_divergence(ci.Cardinality(X[::-1])), "another order"),
        (lambda: ci.Cardinality([np.ma.array([1, 2], mask=[0, 1])] * 2), "masked array"),
        (lambda: ci.Cardinality([0, 0]).log_prob(np.ma.array([1, 0], mask=[0, 1])), "masked"),
        (lambda: ci.exactly(np.ma.array([1, 2], mask=[0, 1])), "masked array"),
        (lambda: cardinf.jax.Cardinality(np.ma.array([1.0, 2], mask=[0, 1])), "masked array"),
    ],
)
def test_what_is_ambiguous_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
