"""Reading arrays and data frames of states, which may hold labels, sets and gaps."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ...._kernels.numerics.arrays import Integers
from .names import has_masked_entries

_PLAIN = frozenset({str, int, float, type(None)})


def columns_of(table: Any) -> tuple[list[tuple[Hashable, Any]], Any] | None:
    """The named columns of any library's data frame, and the labels of its rows. Else None."""
    if hasattr(table, "iloc"):  # pandas, whose columns may have any names
        return (list(table.items()), table.index) if table.ndim == 2 else None
    if isinstance(table, Mapping | np.ndarray | list | tuple):
        return None
    import narwhals  # slow to import

    frame = narwhals.from_native(table, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        raise ValueError("evidence is a lazy frame, whose rows have no order; pass its .collect()")
    if not isinstance(frame, narwhals.DataFrame):
        return None
    columns = [
        (column.name, column.to_numpy() if column.dtype.is_numeric() else column.to_list())
        for column in frame.iter_columns()
    ]
    return columns, range(len(frame))


def distinct_values(array: Any) -> tuple[list[Any], Integers]:
    """The values in an array, with few repeats, and the place of each entry among them."""
    if hasattr(array, "factorize") and array.dtype != object:  # pandas knows a quicker way
        places, distinct = array.factorize()
        return [*distinct.tolist(), *[None] * bool((places < 0).any())], places
    # A list may mix numbers with text, which a plain array would turn to text.
    if isinstance(array, list | tuple) or has_masked_entries(array):
        array = np.asarray(_unmasked(list(array) if isinstance(array, tuple) else array), object)
    if (array := np.asarray(array)).dtype != object:
        distinct, places = np.unique(array.ravel(), return_inverse=True)
        return distinct.tolist(), places.reshape(array.shape)
    # Other types go by identity: a set has no hash, and True would pass for 1.
    values = array.ravel().tolist()
    is_plain = _PLAIN.issuperset(map(type, values))
    keys = values if is_plain else [x if type(x) in _PLAIN else (id(x),) for x in values]
    by_key = dict(zip(keys, values, strict=True))
    numbers = {key: number for number, key in enumerate(by_key)}
    places = np.fromiter(map(numbers.__getitem__, keys), np.int64, len(keys))
    return list(by_key.values()), places.reshape(array.shape)


def is_gap(value: Any) -> bool:
    """Whether it is None, NaN, or the missing value of pandas or of a masked array."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return type(value).__name__ in {"NoneType", "NAType", "NaTType", "MaskedConstant"}


def _unmasked(value: Any) -> Any:
    """Nested lists, with None for each masked entry."""
    if isinstance(value, list):
        return [each if type(each) in _PLAIN else _unmasked(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value
