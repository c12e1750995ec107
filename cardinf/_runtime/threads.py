"""The thread pool of both packages, and blocks of rows over it.

numba's own threading layers abort on concurrent calls or after a fork, so kernels release the
GIL instead and run on plain threads.
"""

import collections
import contextlib
import operator
import os
import threading
from collections.abc import Callable, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context

from .limits import usable_cores

# Work is counted in what the Fourier route spends on one unit, a few nanoseconds.
_LEAST_BLOCK = 24_000  # repays waking a thread
_MOST_BLOCK = 1 << 20  # keeps Ctrl-C prompt and temporary arrays small
_BLOCKS_PER_THREAD = 2
_parts: ContextVar[Sized] = ContextVar("parts", default=())  # that no thread has taken yet


def _default_threads() -> int:
    setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(setting) if setting.isdecimal() and int(setting) > 0 else usable_cores()


class _Pool:
    """The helper threads, started on first use. The calling thread works too."""

    def __init__(self) -> None:
        self.n_threads = _default_threads()
        self.forget_threads()

    def forget_threads(self) -> None:
        self._lock = threading.Lock()
        self._executor: ThreadPoolExecutor | None = None

    def resize(self, n_threads: int) -> None:
        with self._lock:
            if n_threads != self.n_threads and self._executor is not None:
                self._executor.shutdown(wait=False)
                self._executor = None
            self.n_threads = n_threads

    def start(self, job: Callable[[], None], n_helpers: int) -> list[Future[None]]:
        futures = []
        # No thread can start while the interpreter exits; the caller then works alone.
        with self._lock, contextlib.suppress(RuntimeError):
            self._executor = self._executor or ThreadPoolExecutor(
                max(1, self.n_threads - 1), "cardinf"
            )
            for _ in range(n_helpers):
                context = copy_context()  # it holds NumPy's error settings
                futures.append(self._executor.submit(context.run, job))
        return futures


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget_threads)


def get_num_threads() -> int:
    """The number of threads that share the rows of a batch.

    Returns
    -------
    int
    """
    return _pool.n_threads


def set_num_threads(n: int) -> None:
    """Set the number of threads for the whole process. Results do not depend on it.

    Parameters
    ----------
    n : int
        At least 1. The default is `OMP_NUM_THREADS`, or else the cores the process may use.
    """
    if not hasattr(n, "__index__") or operator.index(n) < 1:
        raise ValueError(f"n must be a number of threads, an integer from 1 up, not {n!r}")
    _pool.resize(operator.index(n))


def run_blocks(run: Callable[[slice], None], n_items: int, work_per_item: int) -> None:
    """Call `run` on slices that partition `range(n_items)`, in parallel where that pays."""
    work, n_threads = n_items * work_per_item, _pool.n_threads
    if work < 2 * _LEAST_BLOCK:
        run(slice(0, n_items))
        return
    shared = min(work // _LEAST_BLOCK, _BLOCKS_PER_THREAD * n_threads) if n_threads > 1 else 1
    run_parts(run, n_items, min(n_items, max(shared, -(-work // _MOST_BLOCK))))


def parts_left() -> int:
    """How many parts of the current `run_parts` remain, this thread's own included."""
    return 1 + len(_parts.get())


def run_parts(run: Callable[[slice], object], n_items: int, n_parts: int) -> None:
    """Call `run` on so many equal slices of `range(n_items)`, on as many threads as there are."""
    parts = collections.deque(range(n_parts))

    def drain() -> None:
        token = _parts.set(parts)
        try:
            while True:
                try:
                    part = parts.popleft()
                except IndexError:
                    return
                run(slice(n_items * part // n_parts, n_items * (part + 1) // n_parts))
        finally:
            parts.clear()  # after an error or Ctrl-C, no thread takes another part
            _parts.reset(token)

    n_helpers = min(_pool.n_threads, n_parts) - 1
    helpers = _pool.start(drain, n_helpers) if n_helpers > 0 else []
    try:
        drain()
    finally:  # no helper may still be writing when the caller goes on
        for helper in helpers:
            if not helper.cancel():
                helper.result()
