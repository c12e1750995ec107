"""Checking a regression's data, with errors that name the column."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._checks import as_real_array
from ..._kernels.numerics.arrays import Flags, Floats, Integers
from ..._runtime.memory import require_memory
from .._tables import is_pandas, require_same_labels

_BYTES_PER_VALUE = 40  # of X, for all its copies
_LARGEST = 1e100  # so that sums of squares stay finite
_FEW_LEVELS = 20  # more than this, in most rows, are names or misread numbers


class Data(NamedTuple):
    """Clean rows, in the order given."""

    is_case: Flags
    X: Floats
    strata: Integers  # numbered from 0
    offset: Floats
    names: list[Any]  # of the columns
    is_pandas: bool

    def take(self, rows: Any = slice(None), columns: Any = slice(None)) -> "Data":
        """Some rows or columns."""
        names = [self.names[j] for j in np.arange(len(self.names))[columns]]
        parts = self.is_case[rows], self.X[rows][:, columns], self.strata[rows], self.offset[rows]
        return Data(*parts, names, self.is_pandas)


def check_data(y: Any, X: Any, groups: Any, offset: Any) -> Data:
    """Raise unless these describe the same rows."""
    require_same_labels(0, y=y, X=X, groups=groups, offset=offset)
    matrix, names = _check_covariates(X.to_frame() if is_pandas(X) and X.ndim == 1 else X)
    n = len(matrix)
    outcomes = _check_column(y, "y", n)
    if (others := outcomes[(outcomes != 0) & (outcomes != 1)]).size:
        raise ValueError(
            f"y must be 1 for a case and 0 for a control, but holds {others[0]:g}; "
            f"compare it with the cases' code, as in y == 2"
        )
    offsets = np.zeros(n) if offset is None else _check_column(offset, "offset", n)
    strata = _number_labels(groups, "groups", n)[1]
    return Data(outcomes == 1, matrix, strata, offsets, names, is_pandas(X))


def _check_covariates(X: Any) -> tuple[Floats, list[Any]]:
    if hasattr(X, "columns"):
        names = list(X.columns)
        columns = [column for _, column in X.items()] if is_pandas(X) else [X[c] for c in names]
    else:
        columns = _split_columns(X)
        names = [f"x{j + 1}" for j in range(len(columns))]
    if not columns:
        raise ValueError("X has no columns; give it one for each covariate, and no intercept")
    n = len(columns[0])
    terms = [_term(column, name, n) for name, column in zip(names, columns, strict=True)]
    names = [name for own, _, _ in terms for name in own]
    p, cure = len(names), "use fewer columns, or merge categories"
    require_memory(_BYTES_PER_VALUE * (n + p) * (p + 2), "the regression", cure)
    matrix, j = np.empty((n, p), order="F"), 0
    for own, values, is_coded in terms:
        for level in range(1, len(own) + 1):
            matrix[:, j], j = values == level if is_coded else values, j + 1
    return matrix, names


def _split_columns(X: Any) -> list[Any]:
    if _categories(X) is not None:
        return [X]
    array = as_real_array(X, "X") if hasattr(X, "toarray") else X
    try:
        if (array := np.asanyarray(array)).dtype.kind in "US" and isinstance(X, list | tuple):
            array = np.array(X, object)  # or the numbers beside some text would become text
    except ValueError:
        raise ValueError("the rows of X differ in length; give each all the covariates") from None
    if array.ndim not in (1, 2):
        raise ValueError(f"X must have a row for each subject, but has shape {array.shape}")
    return [array] if array.ndim == 1 else list(np.asarray(_unmasked(array, "X")).T)


def _categories(column: Any) -> list[Any] | None:
    """The levels that a categorical column declares, in their order."""
    dtype = getattr(column, "dtype", None)
    if hasattr(getattr(dtype, "pyarrow_dtype", None), "index_type"):  # Arrow's, within pandas
        chunks = getattr(column, "array", column).__arrow_array__()
        return list(chunks.combine_chunks().dictionary.to_pylist())
    # Polars declares them for an Enum only. Its Categorical is text, with a pool for all columns.
    categories: Any = getattr(dtype, "categories", None)
    return list(categories) if hasattr(categories, "to_list") else None


def _term(column: Any, name: Any, n: int) -> tuple[list[Any], NDArray[Any], bool]:
    """A column's coefficients' names, its values, and whether those number its levels."""
    title, order = f"column {name!r} of X", _categories(column)
    if order is None:
        values = np.asarray(column)
        if values.dtype.kind not in "OUST" or not any(isinstance(x, str | bytes) for x in values):
            return [name], _check_column(column, title, n), False
    levels, codes = _number_labels(column, title, n)
    if order is None:
        if odd := [level for level in levels if not isinstance(level, str | bytes)]:
            raise ValueError(f"{title} mixes text with values such as {odd[0]!r}; give it one type")
        if len(levels) > max(_FEW_LEVELS, n / 2):
            raise ValueError(
                f"{title} holds {len(levels):,} different texts in {n:,} rows, each of which would "
                f"be a level; drop it, or convert it with pandas.to_numeric"
            )
        order = sorted(levels)
    places = {level: place for place, level in enumerate(order)}
    ranks = np.argsort([places[level] for level in levels])
    names = [f"{name}[T.{levels[i]}]" for i in ranks[1:]]
    return names or [name], np.argsort(ranks)[codes], True  # one level is reported as a constant


def _check_column(value: Any, name: str, n: int) -> Floats:
    if is_pandas(value) and value.isna().to_numpy().any():
        value = np.where(value.isna(), np.nan, 0.0)  # pandas' NA has no float
    value = _unmasked(value, name)
    try:
        column = as_real_array(value, name).astype(np.float64, copy=False)
    except ValueError as error:
        raise ValueError(f"{name} must hold plain numbers; convert it to float") from error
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


def _unmasked(value: Any, name: str) -> Any:
    if not (isinstance(value, np.ndarray) and hasattr(value, "mask")):
        return value
    if (rows := np.nonzero(np.atleast_1d(np.ma.getmaskarray(value)))[0]).size:
        raise ValueError(
            f"{name} is masked in row {rows[0]}, counted from 0; drop such rows, or fill them in"
        )
    return np.asarray(value)


def _number_labels(value: Any, name: str, n: int) -> tuple[list[Any], Integers]:
    """The distinct labels, and each row's place among them."""
    value = _unmasked(value, name)
    # NumPy would read a list of 1 and "1" as text, and one of tuples as a matrix.
    labels = np.fromiter(value, object) if isinstance(value, list | tuple) else np.asarray(value)
    labels = _one_for_each_row(labels, name, n)
    if labels.dtype.kind in "OT":
        numbers: dict[Any, int] = {}
        try:
            codes = np.fromiter((numbers.setdefault(x, len(numbers)) for x in labels), np.int64, n)
        except TypeError as error:
            raise ValueError(f"{name} must hold labels such as numbers or text ({error})") from None
        distinct, is_missing = list(numbers), np.array([*map(_is_missing, numbers)], np.bool_)
    else:
        values, codes = np.unique(labels, return_inverse=True)
        distinct, is_missing = list(values), values != values
    if is_missing.any():
        raise ValueError(
            f"{name} has a missing label in row {is_missing[codes].argmax()}, counted from 0; "
            f"drop such rows, or give them a label"
        )
    return distinct, codes


def _is_missing(label: Any) -> bool:
    """Missing values differ from themselves, or will not say."""
    if isinstance(label, tuple):
        return any(map(_is_missing, label))
    return label is None or str(label == label) != "True"
