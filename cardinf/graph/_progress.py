"""The progress bar for long queries."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

from .._runtime.progress import Bar

Advance: TypeAlias = Callable[[float], object]

_LEAST_WORK = 3e8  # less work is over before a bar would show
_DELAY = 2.0  # seconds
_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}"


def ignore(_: float) -> None:
    """An `Advance` that shows nothing."""


@contextlib.contextmanager
def progress_bar(work: float, title: str = "Exact inference") -> Iterator[Advance]:
    """Give a function that takes the work just done. Only a terminal shows it."""
    if work < _LEAST_WORK:
        yield ignore
        return
    options = {"disable": None, "delay": _DELAY, "leave": False, "bar_format": _FORMAT}
    with Bar(title, work, **options) as bar:
        yield bar.advance
