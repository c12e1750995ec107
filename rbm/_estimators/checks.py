"""Checks of arguments and data, made once at the public surface."""

import itertools
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.rows import Rows, refuse_masked
from .._data.tables import Schema
from .._linalg.arrays import Array
from .._linalg.products import has_gaps
from .._model.units import BernoulliUnits, VisibleUnits

Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
Steps: TypeAlias = int | Literal["auto"]

# New rows overshoot a range that was scaled on others, and their features still make sense. Values
# that lie farther out than this were never scaled, or are codes for a gap.
FEATURE_OVERSHOOT = 10.0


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


def check_steps(value: Any, name: str) -> int | None:
    """The length of some chains, or None for "auto"."""
    return None if isinstance(value, str) and value == "auto" else check_count(value, name, 1)


def check_callback(callback: Any) -> None:
    """None, or something to call."""
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the model, or None, not {callback!r}")


def check_features(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record the number and the names of the features, or compare them with those recorded."""
    named = X._meta if hasattr(X, "to_dask_array") else X  # a Dask frame's empty twin
    validate_data(estimator, named, skip_check_array=True, reset=reset)


def check_rows(estimator: Any, X: Any, name: str, schema: Schema | None) -> Rows:
    """A user's data, which may have gaps. With a schema it is a table."""
    if schema is None:
        return Rows.check(X, estimator, name, gaps=getattr(estimator, "_reads_gaps", False))
    return Rows(schema.encode(X), np.float64, schema=schema)


def check_new_rows(estimator: Any, X: Any, name: str = "X") -> Rows:
    """Data for a fitted estimator, with the features that it was trained on."""
    check_is_fitted(estimator)
    schema = getattr(estimator, "_schema", None)  # `coherence` also takes scikit-learn's models
    if hasattr(X, "columns"):  # wrong names are the likelier cause of any other fault
        check_features(estimator, X, reset=False)
        return check_rows(estimator, X, name, schema)
    data = check_rows(estimator, X, name, schema)
    check_features(estimator, X, reset=False)
    return data


def check_matching(**arguments: Any) -> None:
    """Refuse arguments with an entry for each row that are masked, or whose indexes disagree."""
    for name, value in arguments.items():
        if not name.startswith("X"):  # where a mask marks gaps
            refuse_masked(value, name)
    _check_labels({name: _labels(value, 0) for name, value in arguments.items()})


def _labels(value: Any, axis: int) -> Any:
    """A pandas object's index along an axis, and None for anything else."""
    return value.axes[axis] if hasattr(value, "iat") else None


def _check_labels(labels: dict[str, Any]) -> None:
    """Entries are matched by position, which must not contradict their labels.

    A table made from an array is numbered from 0. That contradicts only a shuffle of those numbers.
    """
    indexes = [(name, index) for name, index in labels.items() if index is not None]
    for (name, index), (other_name, other) in itertools.combinations(indexes, 2):
        if len(index) != len(other) or index.equals(other):
            continue
        is_numbered = any(own.tolist() == list(range(len(own))) for own in (index, other))
        if not is_numbered or set(index) == set(other):
            raise ValueError(
                f"{name} and {other_name} have different indexes, so their entries may not match; "
                f"reindex one like the other, or pass .to_numpy() to match them by position"
            )


def check_intercept(value: Any, name: str, components: Any, axis: int) -> NDArray[Any]:
    """The biases that go with an axis of the weights."""
    refuse_masked(value, name)
    _check_labels({"components": _labels(components, axis), name: _labels(value, 0)})
    return np.asarray(value)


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
    data = check_new_rows(estimator, X) if is_more else _check_first_rows(estimator, X)
    check_matching(X=X, sample_weight=sample_weight)
    return data.weighted(check_weights(sample_weight, len(data)))


def _check_first_rows(estimator: Any, X: Any) -> Rows:
    if estimator._reads_tables:
        return check_rows(estimator, X, "X", estimator._schema_for(X))
    try:
        return check_rows(estimator, X, "X", None)
    except ValueError as error:
        if "string" in str(error) and estimator._reads_gaps:
            error.add_note('For text and categories, use a machine with visible="mixed".')
        raise


def check_held_rows(estimator: Any, X_val: Any, X: Any, data: Rows) -> Rows:
    """Validation data, with the features of the training data."""
    names = [list(table.columns) for table in (X, X_val) if hasattr(table, "columns")]
    if len(names) < 2 or names[0] == names[1]:
        held = check_rows(estimator, X_val, "X_val", data.schema)
        if held.shape[1] == data.shape[1]:
            return held
    n_features = len(data.schema.columns) if data.schema else data.shape[1]
    raise ValueError(f"X_val must have the {n_features} features of X, in the same order")


def refuse_gaps(block: Any) -> Any:
    """A dense or sparse block, if it holds no NaN."""
    if has_gaps(block):
        raise ValueError(
            "X holds NaN, but this method needs whole rows; leave out those with gaps, or impute"
        )
    return block


def in_range(data: Rows, units: VisibleUnits, overshoot: float = 0.0) -> Rows:
    """The same rows, of which each block is checked against the units' range as it is read."""
    return replace(data, prepare=partial(units.in_range, overshoot=overshoot))


def check_hidden_means(block: Any) -> Any:
    """A dense or sparse block of `H`, if it lies in [0, 1]."""
    try:
        return BernoulliUnits().in_range(block)
    except ValueError:
        raise ValueError(
            f"H holds values from {block.min():g} to {block.max():g}, but hidden units lie in "
            f"[0, 1]; pass what transform gives, before any scaling"
        ) from None


def check_clamp(clamp: ArrayLike, v: Any, shape: tuple[int, int]) -> NDArray[np.bool_]:
    """The visible units to hold fixed, as a mask for each row of `v`."""
    refuse_masked(clamp, "clamp")
    for axis in range(-min(np.ndim(clamp), 2), 0):
        _check_labels({"v": _labels(v, axis), "clamp": _labels(clamp, axis)})
    if (held := np.asarray(clamp)).dtype == object:  # pandas' NA cannot be compared
        held = np.array([x if isinstance(x, Real | np.bool_) else np.nan for x in held.flat])
        held = held.reshape(np.shape(clamp))
    if held.dtype != np.bool_ and not np.isin(held, (0, 1)).all():
        raise ValueError("clamp must hold True for each unit to keep, not the units' numbers")
    if held.shape not in (shape, shape[1:], (1, shape[1])):
        raise ValueError(f"clamp has shape {held.shape}; give a mask of {shape[1:]} or {shape}")
    return np.broadcast_to(held.astype(np.bool_, copy=False), shape)
