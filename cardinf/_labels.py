"""Matching pandas input by its labels, without importing pandas."""

from typing import Any, TypeAlias

import numpy as np

# For each of an array's last axes: a pandas index, or None.
Labels: TypeAlias = tuple[Any, ...]


def labels_of(value: Any) -> Labels:
    """The index of each axis of a Series or a DataFrame. Anything else has none."""
    return tuple(value.axes) if hasattr(value, "iloc") and hasattr(value, "take") else ()


def places(own: Any, wanted: Any, name: str) -> Any:
    """The permutation from `own` to `wanted`; None if they are equal, or share no label."""
    if own is None or wanted is None or len(own) != len(wanted):
        return None
    if own.equals(wanted) or set(own).isdisjoint(wanted):
        return None
    found = own.get_indexer(wanted) if own.is_unique else []
    if np.array_equal(np.sort(found), np.arange(len(own))):
        return found
    raise ValueError(
        f"{name} is labelled {list(own[:5])}..., which does not match {list(wanted[:5])}... one "
        f"to one; reindex it, or pass its .to_numpy() to match by position"
    )


def matched(value: Any, labels: Labels, name: str) -> Any:
    """A Series or a DataFrame in the order of these labels, and anything else as it is."""
    own = labels_of(value) if labels else ()
    for axis in range(-min(len(own), len(labels)), 0):
        if (order := places(own[axis], labels[axis], name)) is not None:
            value = value.take(order, axis=len(own) + axis)
    return value


def matched_mask(index: Any, labels: Labels) -> Any:
    """A Series of flags in the order of the units. A Series of units' numbers has its own order."""
    is_mask = labels_of(index) and "bool" in str(index.dtypes).lower()
    return matched(index, labels[-1:], "index") if is_mask else index


def require_same_order(own: Labels, other: Labels) -> None:
    """Refuse to compare distributions whose rows or units are in different orders."""
    for wanted, theirs in zip(own[::-1], other[::-1], strict=False):
        if places(theirs, wanted, "other") is not None:
            raise ValueError(
                "other has the same labels in another order; build it from logits.reindex_like(...)"
            )
