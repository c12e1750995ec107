"""A classifier's labels as numbers, and its classes' weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import assert_all_finite, check_consistent_length, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from ..._data.tables import is_missing
from ..._linalg.arrays import Array, Indices
from ..checks import check_weights


def refuse_missing(y: Any, name: str) -> None:
    """Raise if a label is missing. Among text in a list, NumPy would make NaN a label."""
    labels = np.asarray(y, object if isinstance(y, list | tuple) else None)
    if labels.dtype != object:
        assert_all_finite(labels, input_name=name)
    elif any(map(is_missing, labels.flat)):
        raise ValueError(f"{name} has missing labels; leave out their rows")


def _distinct(y: Any, n_rows: int, name: str) -> tuple[NDArray[Any], Indices]:
    refuse_missing(y, name)
    y = column_or_1d(y, warn=True)
    check_consistent_length(range(n_rows), y)
    try:
        classes, labels = np.unique(y, return_inverse=True)
    except TypeError:
        raise ValueError(f"{name} mixes types; give labels of one type") from None
    check_classification_targets(y)
    return classes, labels


def encode_labels(y: Any, n_rows: int) -> tuple[NDArray[Any], Indices]:
    """The sorted classes, and each row's place among them."""
    if y is None:
        raise ValueError("DBNClassifier requires y to be passed, but the target y is None")
    classes, labels = _distinct(y, n_rows, "y")
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes[0]}; give rows of at least two")
    return classes, labels


def encode_held_labels(y_val: Any, n_rows: int, classes: NDArray[Any]) -> Indices:
    """Each validation row's place among the classes of the training rows."""
    own, labels = _distinct(y_val, n_rows, "y_val")
    places = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := [label for label in own.tolist() if label not in places]:
        raise ValueError(f"y_val has the label {unknown[0]!r}, which y lacks; leave out its rows")
    return np.array([places[label] for label in own.tolist()])[labels]


def class_shares(
    class_weight: Any, classes: NDArray[Any], labels: Indices, weights: Array | None
) -> Array | None:
    """Each class's weight. "balanced" gives all classes the same total, row weights included."""
    if class_weight is None:
        return None
    totals = np.bincount(labels, weights, len(classes))
    if class_weight == "balanced":
        shares = np.divide(1, totals, out=np.zeros(len(classes)), where=totals > 0)
    else:
        shares = compute_class_weight(class_weight, classes=classes, y=classes)
    return check_weights(shares * (totals > 0), len(classes), "class_weight")
