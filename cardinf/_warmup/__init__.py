"""Filling the kernel cache ahead of use.

Each part is a module whose `TASKS` make small calls that between them reach all its kernels. They
run in worker processes, because numba compiles on one core at a time.
"""

import contextlib
import importlib
import io
import multiprocessing
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed

from .._runtime.codegen import cache
from .._runtime.compiler import compile_eagerly, is_disabled
from .._runtime.limits import usable_cores
from .._runtime.progress import Bar

PARTS = {
    "graph": "cardinf._warmup.graph",
    "core": "cardinf._warmup.core",
    "jit": "cardinf._warmup.jit",
    "rbm": "rbm._warmup",  # only the workers import it
}
_MOST_WORKERS = 8  # each takes about half a gigabyte
_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}]"  # tasks are too unequal for a forecast


def _count_tasks(part: str) -> int:
    return len(importlib.import_module(PARTS[part]).TASKS)


def _run_task(part: str, index: int) -> None:
    compile_eagerly()
    # The models are too small to converge or mix, and the notice would break into the bar.
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        importlib.import_module(PARTS[part]).TASKS[index]()
    if cache.failures:
        raise RuntimeError(cache.failures[0])


def compile_parts(parts: Sequence[str]) -> None:
    """Run the tasks of some parts, with a progress bar. It fails if the code is not kept."""
    if is_disabled():
        raise RuntimeError("Nothing can be compiled; unset NUMBA_DISABLE_JIT.")
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(min(usable_cores(), _MOST_WORKERS), context)
    try:
        counts = zip(parts, pool.map(_count_tasks, parts), strict=True)
        # First tasks go first: a part's later ones share their kernels, and would duplicate them.
        # The graph's first is the longest, so its later ones go last.
        first = [(part, 0) for part in parts]
        later = [(part, i) for part, count in reversed([*counts]) for i in range(1, count)]
        jobs = [pool.submit(_run_task, *task) for task in first + later]
        with Bar("Compiling", len(jobs), bar_format=_BAR) as bar:
            bar.advance(0)
            for job in bar.track(as_completed(jobs)):
                job.result()
    finally:
        pool.shutdown(cancel_futures=True)
