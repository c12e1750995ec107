"""Measuring time, memory and fallbacks on a noisy machine."""

import logging
import logging.handlers
import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

from cardinf._runtime.memory import spare_blocks

Job = Callable[[], Any]

_LEAST_ROUNDS, _BURST_SECONDS = 3, 0.02


def best_times(*jobs: Job, seconds: float = 3.0) -> list[float]:
    """Each job's best seconds a call. The jobs take turns, so that they meet the same noise."""
    for job in jobs:
        job()
    best = [float("inf")] * len(jobs)
    rounds, end = 0, time.perf_counter() + seconds
    while rounds < _LEAST_ROUNDS or time.perf_counter() < end:
        rounds += 1
        for i, job in enumerate(jobs):
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < _BURST_SECONDS or not calls:
                job()
                calls += 1
            best[i] = min(best[i], elapsed / calls)
    return best


def timed(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The result of one call, and its seconds."""
    start = time.perf_counter()
    return job(*arguments), time.perf_counter() - start


def run_watching_fallbacks(job: Job) -> tuple[Any, float]:
    """The job's result, and the share of its rows that fell back to the chain."""
    logger, handler = logging.getLogger("cardinf"), logging.handlers.BufferingHandler(10**6)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        result = job()
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
    return result, max((record.args[0] / record.args[1] for record in handler.buffer), default=0.0)


def peak_bytes(job: Job) -> int:
    """The most that the job allocates. The engine's kernels allocate nothing themselves."""
    spare_blocks.clear()  # or blocks from earlier calls would go uncounted
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def process_seconds(arguments: list[str], cache: str) -> float:
    """The wall time of a new Python process with this folder for its kernel cache."""
    start = time.perf_counter()
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start
