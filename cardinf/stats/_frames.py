"""Checks that keep pandas tables and single columns from being misread."""

import sys
from typing import Any

import numpy as np

from .._checks import Shape


def is_pandas(value: Any) -> bool:
    """Whether it is a Series or a DataFrame. It does not import pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def require_same_labels(axis: int, /, **values: Any) -> None:
    """Refuse pandas arguments that label this axis differently, as they are matched by position."""
    indexed = [
        (name, value.axes[axis])
        for name, value in values.items()
        if is_pandas(value) and value.ndim >= -axis
    ]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise ValueError(
                f"{indexed[0][0]} and {name} have different indexes, so their entries may not "
                f"match; take them from one DataFrame, reindex one like the other, or pass "
                f".to_numpy() to match them by position"
            )


def refuse_column(value: Any, name: str, beside: Shape = ()) -> None:
    """Refuse a column that looks like a vector, since it would broadcast to a batch.

    That is a table's only column, or one as long as the last axis of the shape `beside` it.
    """
    shape = np.shape(value)
    is_column = len(shape) >= 2 and shape[-1] == 1 < shape[-2]
    if is_column and (hasattr(value, "columns") or beside[-1:] == shape[-2:-1]):
        partner = f"beside the shape {beside} " if beside else ""
        raise ValueError(
            f"{name} is a column of shape {shape}, which {partner}would make a "
            f"batch of {shape[-2]} separate results; for one result pass frame['name'] or "
            f"np.ravel({name}), and for a batch give {name} its full shape with np.broadcast_to"
        )
