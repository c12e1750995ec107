"""Making a fork wait for work in other threads that would not survive it.

A child forked while another thread compiles would wait for numba's lock for ever. A fork during a
product on OpenBLAS's threads can hang the child, the parent or both.
"""

import contextlib
import os
import threading
from contextvars import ContextVar
from typing import Any

from numba.core import event

# The pool's threads inherit it, so they never wait for a fork that waits for their caller.
_depth = ContextVar("depth", default=0)


class _ForkGuard(contextlib.ContextDecorator, event.Listener):
    """A readers-writer lock: guarded work shares it, and a fork takes it alone.

    It is a context or a decorator. The work must not wait for another thread's guarded work.
    """

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._changed, self._inside, self._n_forks = threading.Condition(), set[int](), 0

    def __enter__(self) -> None:
        if not (depth := _depth.get()):
            with self._changed:
                self._changed.wait_for(lambda: not self._n_forks)
                self._inside.add(threading.get_ident())
        _depth.set(depth + 1)

    def __exit__(self, *_: object) -> None:
        _depth.set(depth := _depth.get() - 1)
        if not depth:
            with self._changed:
                self._inside.discard(threading.get_ident())
                self._changed.notify_all()

    def on_start(self, _: Any) -> None:
        self.__enter__()

    def on_end(self, _: Any) -> None:
        self.__exit__()

    def _close(self) -> None:
        with self._changed:
            self._n_forks += 1
            self._changed.wait_for(lambda: self._inside <= {threading.get_ident()})

    def _open(self) -> None:
        with self._changed:
            self._n_forks -= 1
            self._changed.notify_all()


delaying_forks = _guard = _ForkGuard()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_guard._close, after_in_parent=_guard._open, after_in_child=_guard._reset
    )
