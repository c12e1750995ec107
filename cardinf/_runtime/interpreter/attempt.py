"""One interpreted call: its deadline, and an undo log of the array entries that it overwrote.

A log, unlike a copy of the arguments, leaves alone the rows that other threads write meanwhile.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import Any

import numpy as np

_TRIAL_SHARE = 1 / 64  # of the time allowed; a loop's pace is measured over so long


class _Attempt(threading.local):
    def begin(self, seconds: float, arguments: tuple[Any, ...]) -> None:
        self.trial, self.deadline = _TRIAL_SHARE * seconds, perf_counter() + seconds
        self.log: list[tuple[Any, Any, Any]] | None = [] if seconds < math.inf else None
        self.cleanups: list[Callable[[], None]] = []  # for a call that raises
        sources = (each.bit_generator for each in arguments if type(each) is np.random.Generator)
        self._generators = [(source, source.state) for source in sources]

    def undo(self) -> None:
        for array, index, value in reversed(self.log or ()):
            array[index] = value
        for source, state in self._generators:
            source.state = state


current = _Attempt()


def overwriting(array: Any, index: Any) -> Any:
    """Note the entries at an index, and pass it on."""
    if (log := current.log) is not None:
        old = array[index]
        log.append((array, index, old.copy() if type(old) is np.ndarray else old))
    return index


def _fill(array: Any, value: Any) -> None:
    array[overwriting(array, ...)] = value


def _in_time(goes_on: Any) -> Any:
    if perf_counter() > current.deadline:
        raise TimeoutError
    return goes_on


def timed(items: Iterable[Any], n_items: int) -> Iterator[Any]:
    """A loop's items, until the deadline. If its pace shows that it will miss that, it stops early.

    `n_items` is 0 for a loop that may break. Two samples of the pace must agree, since one may
    include the rewriting of a callee, or a garbage collection.
    """
    start, first, was_slow = perf_counter(), 0, False
    trial, deadline = current.trial, current.deadline
    for done, item in enumerate(items):
        if (now := perf_counter()) > deadline:
            raise TimeoutError
        if now - start > trial and done > first:
            is_slow = now + (now - start) * (n_items - done) / (done - first) > deadline
            if is_slow and was_slow:
                raise TimeoutError
            start, first, was_slow = now, done, is_slow
        yield item


NAMES = {"__overwriting": overwriting, "__fill": _fill, "__in_time": _in_time}
