"""The states of a variable, and the value that stands for each."""

import numbers
import reprlib
from collections.abc import Hashable, Iterable
from typing import Any, Self

import numpy as np

from ...._kernels.numerics.arrays import Integers
from .columns import is_gap
from .names import require_order

UNKNOWN = -1
MOST_VALUE = 2**53  # a float holds every whole number up to here


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | numbers.Real | np.bool_) and bool(value % 1 == 0)


class Domain:
    """How many states a variable has, and any labels for them.

    Kernels know a state by its index. Users know it by its *value*: its label if all the labels
    are whole numbers, and otherwise its index.

    Attributes
    ----------
    size, labels : the number of states, and the index of each label or None
    values : of the states, or None if they are the indices
    has_gap_label : whether a label is None or the like, which evidence cannot name
    """

    def __init__(self, size: int, labels: dict[Hashable, int] | None = None) -> None:
        self.size, self.labels = size, labels
        self._is_numbered = labels is not None and all(map(_is_whole, labels))
        self.has_gap_label = any(map(is_gap, labels or ()))
        self.values: Integers | None = None
        if labels is not None and self._is_numbered and list(labels) != list(range(size)):
            values = [int(label) for label in labels]  # type: ignore[call-overload]
            if max(map(abs, values)) > MOST_VALUE:
                raise ValueError("states that are numbers must be below 2**53; make them text")
            self.values = np.array(values, np.int64)

    @classmethod
    def labelled(cls, states: Iterable[Hashable]) -> Self:
        """Check what was given as `states`."""
        require_order(states)
        if isinstance(states, str | bytes) or not isinstance(states, Iterable):
            raise ValueError(f"states must be a list with a label for each state, not {states!r}")
        given = states.tolist() if isinstance(states, np.ndarray) else list(states)
        try:
            labels = {label: index for index, label in enumerate(given)}
        except TypeError as error:
            raise ValueError(f"states must be hashable ({error}); use tuples") from None
        if len(labels) < len(given):
            raise ValueError(f"states is {reprlib.repr(given)}; give the states different labels")
        return cls(len(labels), labels)

    def keys(self) -> list[list[Hashable]]:
        """The lists that name all the states: the labels, and the values if those are others."""
        indices: list[Hashable] = list(range(self.size))
        if self.labels is None:
            return [indices]
        return [list(self.labels)] if self._is_numbered else [list(self.labels), indices]

    def index_of(self, value: Any, *, prefers_label: bool = False) -> int:
        """The state with this value or label, or else UNKNOWN."""
        index = int(value) if _is_whole(value) and 0 <= value < self.size else UNKNOWN
        if self.labels is None or (self.has_gap_label and is_gap(value)):
            return index
        try:
            labelled = self.labels.get(value, UNKNOWN)
        except TypeError:  # unhashable
            return UNKNOWN
        # Among ("yes", "no"), True does not mean the second.
        if self._is_numbered or index == UNKNOWN or isinstance(value, bool | np.bool_):
            return labelled
        if labelled not in (UNKNOWN, index):
            if prefers_label:
                return labelled
            raise ValueError(
                f"{value!r} is the label of one of the states {reprlib.repr(list(self.labels))} "
                f"and the index of another; make the labels all text, or all whole numbers"
            )
        return index

    def name_of(self, index: int) -> str:
        """What users call a state, for a message."""
        return repr(self.keys()[0][index])

    def describe(self) -> str:
        """What a state must be, for a message."""
        if self.labels is not None:
            return f"one of {reprlib.repr(list(self.labels))}"
        return self.describe_values()

    def describe_values(self) -> str:
        """What a state's value must be, for a message."""
        if self.values is not None:
            return f"one of {reprlib.repr(self.values.tolist())}"
        return "0 or 1" if self.size == 2 else f"a whole number from 0 to {self.size - 1}"
