"""Checks of arguments and data, made once at the public surface."""

import math
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.rows import Rows
from .._linalg.arrays import Array
from .._linalg.products import dense

Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None

MOST_ENTRIES = 1 << 29


def make_generator(random_state: Seed) -> np.random.Generator:
    """A new generator, seeded from any kind of `random_state`."""
    if isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state.integers(2**31, size=4))
    return np.random.default_rng(check_random_state(random_state).randint(2**31, size=4))


def check_count(value: Any, name: str, least: int) -> int:
    """A whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def check_size(what: str, shape: tuple[int, ...], cure: str) -> None:
    """Refuse an array past the size limit before it is allocated."""
    if math.prod(map(int, shape)) > MOST_ENTRIES:
        size = " × ".join(f"{length:,}" for length in shape)
        raise ValueError(f"{what} would have {size} entries, above {MOST_ENTRIES:,}; {cure}")


def check_callback(callback: Any) -> None:
    """None, or something to call."""
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the model, or None, not {callback!r}")


def check_features(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record the number and the names of the features, or compare them with those recorded."""
    named = X._meta if hasattr(X, "to_dask_array") else X  # a Dask frame's empty twin
    validate_data(estimator, named, skip_check_array=True, reset=reset)


def check_new_rows(estimator: Any, X: Any, name: str = "X") -> Rows:
    """Data for a fitted estimator, with the features that it was trained on."""
    check_is_fitted(estimator)
    if hasattr(X, "columns"):  # wrong names are the likelier cause of any other fault
        check_features(estimator, X, reset=False)
        return Rows.check(X, estimator, name)
    data = Rows.check(X, estimator, name)
    check_features(estimator, X, reset=False)
    return data


def check_weights(weights: Any, n_rows: int, name: str = "sample_weight") -> Array | None:
    """One weight for each row, or None."""
    if weights is None:
        return None
    values = np.full(n_rows, weights) if isinstance(weights, Real) else weights
    values = check_array(values, dtype=np.float64, ensure_2d=False, input_name=name)
    if values.shape != (n_rows,):
        raise ValueError(f"{name} has shape {values.shape}; give one for each of {n_rows} rows")
    if values.min() < 0:
        raise ValueError(f"{name} has negative values; give weights from 0")
    if not values.any():
        raise ValueError(f"{name} is zero for every row; give at least one row a non-zero weight")
    checked: Array = values
    return checked


def check_training_rows(estimator: Any, X: Any, sample_weight: Any, is_more: bool) -> Rows:
    """Data to train on, with its weights. If it is more, it must have the features seen before."""
    data = check_new_rows(estimator, X) if is_more else Rows.check(X, estimator)
    return data.weighted(check_weights(sample_weight, len(data)))


def check_held_rows(estimator: Any, X_val: Any, X: Any, n_features: int) -> Rows:
    """Validation data, with the features of the training data."""
    held = Rows.check(X_val, estimator, "X_val")
    names = [list(data.columns) for data in (X, X_val) if hasattr(data, "columns")]
    if held.shape[1] != n_features or (len(names) == 2 and names[0] != names[1]):
        raise ValueError(f"X_val must have the {n_features} features of X, in the same order")
    return held


def check_missing(X: Any) -> Array:
    """A new dense array, in which NaN marks what is missing."""
    options = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "copy": True}
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.float32 if X.dtype == np.float32 else np.float64), np.nan)
    return dense(check_array(X, ensure_all_finite="allow-nan", **options))


def check_clamp(clamp: ArrayLike, shape: tuple[int, int]) -> NDArray[np.bool_]:
    """The visible units to hold fixed, as a mask for each row."""
    held = np.asarray(clamp)
    if held.dtype != np.bool_ and not np.isin(held, (0, 1)).all():
        raise ValueError("clamp must hold True for each unit to keep, not the units' numbers")
    if held.shape not in (shape, shape[1:], (1, shape[1])):
        raise ValueError(f"clamp has shape {held.shape}; give a mask of {shape[1:]} or {shape}")
    return np.broadcast_to(held.astype(np.bool_, copy=False), shape)
