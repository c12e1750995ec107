"""Reading an argument as columns, whether it is a data frame of any library, an array or a list."""

import sys
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from ...._checks import as_real_array
from ...._kernels.numerics.arrays import Flags, Floats, Integers

_LARGEST = 1e100  # so that sums of squares stay finite


class Column(NamedTuple):
    """Values as they were given, and what an error needs to point to them."""

    values: NDArray[Any]
    is_missing: Flags
    title: str
    series: Any  # in narwhals, or None if it came from no data frame

    def numbers(self) -> Floats:
        """A finite copy in float64."""
        try:
            numbers = as_real_array(self.values, self.title).astype(np.float64)
        except ValueError as error:
            raise ValueError(
                f"{self.title} must hold plain numbers; convert it to float"
            ) from error
        if (is_bad := ~(np.abs(numbers) < _LARGEST)).any():
            raise ValueError(
                f"{self.title} holds {numbers[is_bad][0]} in row {is_bad.argmax()}, counted from "
                f"0; drop such rows, or fill them in with numbers below {_LARGEST:g}"
            )
        return numbers

    def labels(self) -> tuple[list[Any], Integers]:
        """The distinct values, and each row's place among them."""
        if self.values.dtype.kind not in "OT":
            distinct, firsts, codes = np.unique(self.values, True, True)
            if self.values.dtype.kind in "Mm" and self.series is not None:
                # NumPy's own times need not hash as the declared levels do.
                return self.series[firsts].to_list(), codes
            return list(distinct), codes
        places: dict[Any, int] = {}
        try:
            codes = np.array([places.setdefault(x, len(places)) for x in self.values], np.int64)
        except TypeError as error:
            raise ValueError(f"{self.title} must hold numbers or text ({error})") from None
        return list(places), codes

    def categories(self) -> list[Any] | None:
        """The levels that it declares, in their order."""
        if self.series is None or self.series.dtype not in (nw.Enum, nw.Categorical):
            return None
        if self.series.implementation.is_polars() and self.series.dtype == nw.Categorical:
            return None  # it is text, with one pool of levels for all columns
        # narwhals would turn the levels into text.
        declared = getattr(getattr(self.series.to_native(), "dtype", None), "categories", None)
        return list(self.series.to_arrow().dictionary.to_pylist() if declared is None else declared)


def as_table(value: Any) -> Any:
    """A data frame or a series in narwhals, and None for anything else."""
    table = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        raise ValueError(
            "a lazy frame has no fixed order of rows; collect it, then take its columns"
        )
    return table if isinstance(table, nw.DataFrame | nw.Series) else None


def read_columns(value: Any, name: str, *, are_labels: bool = False) -> list[Column]:
    """The columns of a vector or a matrix. Those of a matrix without names are x1, x2 and so on."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        value = pandas.Series(getattr(value, "values", value), name="")
    if (table := as_table(value)) is None:
        array = _as_array(value, name, are_labels)
        if array.ndim == 1:
            return [_column(array, name)]
        return [_column(own, f"column 'x{j + 1}' of {name}") for j, own in enumerate(array.T)]
    if isinstance(table, nw.Series):
        return [_column(table.to_numpy(), name, table)]
    return [
        _column(own.to_numpy(), f"column {own.name!r} of {name}", own)
        for own in table.iter_columns()
    ]


def _as_array(value: Any, name: str, are_labels: bool) -> NDArray[Any]:
    if hasattr(value, "toarray"):
        return as_real_array(value, name)
    is_list = isinstance(value, list | tuple)
    try:
        array = np.asanyarray(value, object if is_list and are_labels else None)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in length; give each all its values") from None
    if is_list and array.dtype.kind in "US":
        array = np.array(value, object)  # or the numbers beside some text would become text
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have a row for each subject, but has shape {array.shape}")
    if hasattr(array, "mask") and (rows := np.nonzero(np.ma.getmaskarray(array))[0]).size:
        raise ValueError(
            f"{name} is masked in row {rows[0]}, counted from 0; drop such rows, or fill them in"
        )
    return np.asarray(array)


def _column(values: NDArray[Any], title: str, series: Any = None) -> Column:
    if values.ndim != 1:
        raise ValueError(f"{title} holds several values in a row; give each a column")
    if values.dtype.kind not in "OT":
        is_missing = values != values
    elif series is None or series.dtype == nw.Object:
        is_missing = np.fromiter(map(_is_missing, values), np.bool_, len(values))
    else:
        is_missing = np.zeros(len(values), np.bool_)
    if series is not None:
        is_missing = is_missing | series.is_null().to_numpy()
    return Column(values, is_missing, title, series)


def _is_missing(label: Any) -> bool:
    """True for None, for NaN, which differs from itself, and for NA, whose comparison is NA."""
    if isinstance(label, tuple):
        return any(map(_is_missing, label))
    return label is None or str(label == label) != "True"
