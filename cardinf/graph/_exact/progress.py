"""A bar for long exact runs."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

from ..._runtime.progress import Bar

Advance: TypeAlias = Callable[[float], object]

_LEAST_TERMS = 1e8  # less work is over before a bar would show
_DELAY = 2.0  # seconds
_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}"


def ignore(_: float) -> None:
    """An `Advance` that shows nothing."""


@contextlib.contextmanager
def progress(n_terms: float) -> Iterator[Advance]:
    """Give a function that takes the terms just done. Only a terminal shows them."""
    if n_terms < _LEAST_TERMS:
        yield ignore
        return
    options = {"disable": None, "delay": _DELAY, "leave": False, "bar_format": _FORMAT}
    with Bar("Exact inference", n_terms, **options) as bar:
        yield bar.advance
