"""Putting a Series or a DataFrame in the graph's order, by its labels."""

import reprlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

_NO_VARIABLE = object()


class Axis(NamedTuple):
    """What one axis of an array runs over."""

    what: str = ""
    keys: Sequence[Sequence[Hashable]] = ()  # lists that each name all its entries, the best first
    variable: Hashable = _NO_VARIABLE  # whose states they are


def indexes_of(value: Any) -> list[Any]:
    """The labels along each axis. An array has none, and other frames label only their columns."""
    if hasattr(value, "iloc"):
        return list(value.axes)
    return [(), getattr(value, "column_names", value.columns)] if hasattr(value, "columns") else []


def aligned(value: Any, name: str, axes_of: Callable[[], Sequence[Axis]]) -> Any:
    """Match labels to the last axes. An axis with none of the expected labels goes by position.

    The axes are listed only for labelled input, since they may have millions of entries.
    """
    if isinstance(value, list | tuple) and value and indexes_of(value[0]):
        axes = axes_of()
        return [aligned(each, name, lambda: axes) for each in value]
    if not (indexes := indexes_of(value)):
        return value
    array, axes = np.asarray(value), [Axis(), Axis(), *axes_of()][-len(indexes) :]
    if len(indexes) == 2 and is_transposed(indexes, axes):
        array, indexes = array.T, indexes[::-1]
    for number, (index, axis) in enumerate(zip(indexes, axes, strict=True)):
        labels = list(index)
        if (order := _order(labels, axis)) is not None:
            array = array.take(order, number)
        elif shared := next((list(k) for k in axis.keys if not set(labels).isdisjoint(k)), None):
            raise ValueError(
                f"{name} has the labels {reprlib.repr(labels)}, which match only some of the "
                f"{axis.what}, {reprlib.repr(shared)}; give each of those once and no "
                f"others, or pass .to_numpy() to match by position"
            )
    return array


def _order(labels: list[Hashable], axis: Axis) -> Sequence[int] | None:
    """Where each entry of the axis lies among the labels, if they are its own and no others."""
    places = {label: place for place, label in enumerate(labels)}
    for keys in axis.keys:
        if labels == list(keys):
            return range(len(labels))
        if len(labels) == len(places) == len(keys) and places.keys() == set(keys):
            return [places[key] for key in keys]
    return None


def is_transposed(indexes: Sequence[Any], axes: Sequence[Axis]) -> bool:
    """Whether a frame's axes are swapped, by their titles, or else by non-default labels."""
    pairs = list(zip(indexes, axes, axes[::-1], strict=True))
    for index, own, other in pairs:
        title = getattr(index, "name", None)
        if title is not None and title in (own.variable, other.variable):
            return bool(title == other.variable)
    return any(
        not hasattr(index, "step")
        and _order(list(index), own) is None
        and _order(list(index), other) is not None
        for index, own, other in pairs
    )
