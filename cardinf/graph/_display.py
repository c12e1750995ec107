"""What the printed tables of a graph's results share."""

from collections.abc import Sequence
from typing import Any

from .._display import text_of

MOST_LINES = 20
_MOST_CHARACTERS = 40


def cell_of(label: Any) -> str:
    """A user's name or label on one short line."""
    text = text_of(label)
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."


def cell_of_case(axes: Sequence[Sequence[Any]], index: Sequence[int]) -> list[str]:
    """The labels of one row of a batch as a cell, or no cell without a batch."""
    return [", ".join(cell_of(axis[i]) for axis, i in zip(axes, index, strict=True))] * bool(axes)
