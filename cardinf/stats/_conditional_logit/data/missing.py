"""Refusing rows with missing values, with a line of code that drops them."""

from typing import Any

import numpy as np

from .columns import Column, as_table

_MOST_LISTED = 5


def refuse_missing(arguments: dict[str, Any], columns: dict[str, list[Column]]) -> None:
    """Raise if a value is missing, given the arguments and their columns by name."""
    faulty = [column for own in columns.values() for column in own if column.is_missing.any()]
    if not faulty:
        return
    is_missing = np.any([column.is_missing for column in faulty], axis=0)
    shares = [f"{own.is_missing.sum():,} in {own.title}" for own in faulty[:_MOST_LISTED]]
    raise ValueError(
        f"{is_missing.sum():,} of the {len(is_missing):,} rows have NaN or a missing value "
        f"({', '.join(shares + ['...'] * (len(faulty) > _MOST_LISTED))}); the first is row "
        f"{is_missing.argmax()}, counted from 0. Fill them in, or drop them with\n"
        f"    {_line_for_a_frame(faulty) or _line_for_arrays(arguments, columns)}"
    )


def _line_for_a_frame(faulty: list[Column]) -> str | None:
    """Code that drops the rows, if all the faulty columns are named and of one library."""
    if any(column.series is None or column.series.name in (None, "") for column in faulty):
        return None
    series = {column.series.name: column.series for column in faulty}
    if all(own.implementation.is_pandas_like() for own in series.values()):
        return f"data = data.dropna(subset={list(series)})"
    if all(own.implementation.is_polars() for own in series.values()):
        floats = [name for name, own in series.items() if own.dtype.is_float()]
        return f"data = data.drop_nulls({list(series)})" + f".drop_nans({floats})" * bool(floats)
    return None


def _line_for_arrays(arguments: dict[str, Any], columns: dict[str, list[Column]]) -> str:
    names = [name for name, own in columns.items() if any(c.is_missing.any() for c in own)]
    are_numbers = all(own.values.dtype.kind in "biuf" for name in names for own in columns[name])
    if are_numbers:
        gaps = f"np.isnan(np.c_[{', '.join(names)}])"
    else:
        gaps = f"pd.isna(np.c_[{', '.join(_as_array(name, arguments[name]) for name in names)}])"
    kept = (_kept_rows(name, value) for name, value in arguments.items())
    return f"keep = ~{gaps}.any(axis=1); {', '.join(arguments)} = {', '.join(kept)}"


def _as_array(name: str, value: Any) -> str:
    """Code that makes an array of an argument. Without `object`, NaN among texts becomes "nan"."""
    return name if hasattr(value, "shape") else f"np.array({name}, object)"


def _kept_rows(name: str, value: Any) -> str:
    if (table := as_table(value)) is not None and not table.implementation.is_pandas_like():
        return f"{name}.filter(keep)"
    return f"{_as_array(name, value)}[keep]"
