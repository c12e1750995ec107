"""While the kernels compile: saying so, and holding back the garbage collector and any fork."""

import gc
import sys
import time
from collections.abc import Callable
from typing import Any

from numba.core import event

from ..forks import delaying_forks

_PATIENCE = 2.0  # seconds of compiling, in all, before the notice
_NOTICE = (
    "cardinf is compiling its kernels for this processor, and keeps them for next time; "
    "`python -m cardinf compile` does all of it ahead."
)
_ours: set[Callable[..., Any]] = set()


def watch(function: Callable[..., Any]) -> None:
    """Count the time that this function takes to compile."""
    _ours.add(function)


def _has_audience() -> bool:
    """Whether stderr is a terminal or a notebook's cell, rather than a log."""
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class _Clock(event.Listener):
    """Events come under numba's compiler lock, and so often that no timer is needed."""

    def __init__(self) -> None:
        self._depth, self._spent, self._last, self._was_collecting = 0, 0.0, 0.0, False

    def on_start(self, compiling: Any) -> None:
        if self._depth:
            self._tick()
        elif compiling.data["dispatcher"].py_func in _ours:
            self._last, self._was_collecting = time.perf_counter(), gc.isenabled()
            gc.disable()  # it would scan the compiler's many objects over and over
        else:
            return
        self._depth += 1

    def on_end(self, _: Any) -> None:
        if self._depth:
            self._depth -= 1
            if not self._depth and self._was_collecting:
                gc.enable()
            self._tick()

    def _tick(self) -> None:
        now, before = time.perf_counter(), self._spent
        self._spent, self._last = before + now - self._last, now
        if before <= _PATIENCE < self._spent and _has_audience():
            print(_NOTICE, file=sys.stderr, flush=True)


event.register("numba:compile", _clock := _Clock())
event.register("numba:compiler_lock", delaying_forks)
