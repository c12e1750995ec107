"""Checking a regression's data, with errors that name the column."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._checks import as_real_array
from ..._kernels.numerics.arrays import Flags, Floats, Integers
from ..._runtime.memory import require_memory

_BYTES_PER_VALUE = 40  # of X, for all its copies
_LARGEST = 1e100  # so that sums of squares stay finite


class Data(NamedTuple):
    """Clean rows, in the order given."""

    is_case: Flags
    X: Floats
    strata: Integers  # numbered from 0, without gaps
    offset: Floats
    names: list[Any]  # of the columns
    is_pandas: bool


def check_data(y: Any, X: Any, groups: Any, offset: Any) -> Data:
    """Raise unless these describe the same rows."""
    _require_one_index(y=y, X=X, groups=groups, offset=offset)
    is_pandas = _is_pandas(X)
    matrix, names = _check_covariates(X.to_frame() if is_pandas and X.ndim == 1 else X)
    n = len(matrix)
    outcomes = _check_column(y, "y", n)
    if (others := outcomes[(outcomes != 0) & (outcomes != 1)]).size:
        raise ValueError(
            f"y must be 1 for a case and 0 for a control, but holds {others[0]:g}; "
            f"compare it with the cases' code, as in y == 2"
        )
    offsets = np.zeros(n) if offset is None else _check_column(offset, "offset", n)
    return Data(outcomes == 1, matrix, _number_strata(groups, n), offsets, names, is_pandas)


def _is_pandas(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def _require_one_index(**values: Any) -> None:
    indexed = [(name, value.index) for name, value in values.items() if _is_pandas(value)]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise ValueError(
                f"{indexed[0][0]} and {name} have different indexes, so their rows may not match; "
                f"take them from one DataFrame, or pass .to_numpy() to match them by position"
            )


def _check_covariates(X: Any) -> tuple[Floats, list[Any]]:
    if hasattr(X, "columns"):
        names = list(X.columns)
        columns = [column for _, column in X.items()] if _is_pandas(X) else [X[c] for c in names]
    else:
        array = as_real_array(X, "X")
        if array.ndim not in (1, 2):
            raise ValueError(f"X must have a row for each subject, but has shape {array.shape}")
        columns = list(np.atleast_2d(array.T))
        names = [f"x{j + 1}" for j in range(len(columns))]
    if not columns:
        raise ValueError("X has no columns; give it one for each covariate, and no intercept")
    n, p = len(columns[0]), len(columns)
    require_memory(_BYTES_PER_VALUE * (n + p) * (p + 2), "the regression", "use fewer columns")
    matrix = np.empty((n, p), order="F")
    for j, column in enumerate(columns):
        matrix[:, j] = _check_column(column, f"column {names[j]!r} of X", n)
    return matrix, names


def _check_column(value: Any, name: str, n: int) -> Floats:
    if _is_pandas(value) and value.isna().to_numpy().any():
        value = np.where(value.isna(), np.nan, 0.0)  # pandas' NA has no float
    try:
        column = as_real_array(value, name).astype(np.float64, copy=False)
    except ValueError as error:
        raise ValueError(
            f"{name} must hold plain numbers; code categories as columns of 0 and 1, "
            f"as pandas.get_dummies(..., drop_first=True) does"
        ) from error
    column = _one_for_each_row(column, name, n)
    if (is_bad := ~(np.abs(column) < _LARGEST)).any():
        row = is_bad.argmax()
        raise ValueError(
            f"{name} holds {'NaN' if np.isnan(column[row]) else column[row]} in row {row}, "
            f"counted from 0; drop such rows, or fill them in with numbers below {_LARGEST:g}"
        )
    return column


def _one_for_each_row(values: NDArray[Any], name: str, n: int) -> NDArray[Any]:
    if values.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"{name} needs one value for each of the {n} rows of X, but has shape {values.shape}"
        )
    return values.reshape(n)


def _number_strata(groups: Any, n: int) -> Integers:
    # NumPy would read a list of 1 and "1" as text, and one of tuples as a matrix.
    labels = np.fromiter(groups, object) if isinstance(groups, list | tuple) else np.asarray(groups)
    labels = _one_for_each_row(labels, "groups", n)
    if labels.dtype == object:
        numbers: dict[Any, int] = {}
        try:
            strata = np.fromiter((numbers.setdefault(x, len(numbers)) for x in labels), np.int64, n)
        except TypeError as error:
            raise ValueError(f"groups must hold labels such as numbers or text ({error})") from None
        # Missing values differ from themselves, or will not say.
        is_missing = np.array([x is None or str(x == x) != "True" for x in numbers], np.bool_)
    else:
        distinct, strata = np.unique(labels, return_inverse=True)
        is_missing = distinct != distinct
    if is_missing.any():
        raise ValueError(
            f"groups has a missing label in row {is_missing[strata].argmax()}, counted from 0; "
            f"drop such rows, or give them a stratum"
        )
    return strata
