"""The whole library under many threads, after a fork, and in joblib's workers."""

import contextlib
import itertools
import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cardinf as ci
from tests.stress.children import calling, child, output_of
from tests.stress.workloads import DATA, LOGITS, PARTS, answers, assert_same

N_CALLERS = 8


@contextlib.contextmanager
def meanwhile(job):
    """Repeat a job in another thread."""
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            job()

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        repeating.result()


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.usefixtures("frequent_switches")
@pytest.mark.parametrize("is_shared", [True, False], ids=["shared", "separate"])
@pytest.mark.parametrize(("make", "ask"), PARTS.values(), ids=PARTS)
def test_many_callers_while_the_thread_count_changes(make, ask, is_shared, threads):
    threads(1)
    want = [ask(make(), seed) for seed in range(N_CALLERS)]
    counts, together = itertools.cycle([4, 1, 2, 7]), threading.Barrier(N_CALLERS)

    def resize():
        threads(next(counts))
        time.sleep(0.002)

    def call(shared, seed):
        together.wait()
        return ask(shared if is_shared else make(), seed)

    with threadpool_limits(2), meanwhile(resize), ThreadPoolExecutor(N_CALLERS) as callers:
        before = threadpool_info()
        for _ in range(4):  # each time with an object that has answered nothing yet
            results = callers.map(call, [make()] * N_CALLERS, range(N_CALLERS))
            for got, wanted in zip(results, want, strict=True):
                assert_same(got, wanted)
        assert threadpool_info() == before


def answers_after_fork(seed):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(answers, [seed])


def fork_while_busy():
    ci.set_num_threads(3)
    want = answers(0)
    assert_same(answers_after_fork(0), want)
    for make, ask in PARTS.values():
        with meanwhile(lambda make=make, ask=ask: ask(make(), 1)):
            for _ in range(4):
                assert_same(answers_after_fork(0), want)


def test_a_child_forked_while_another_thread_is_in_a_call():
    with child(calling(fork_while_busy)) as process:
        output_of(process)


def answers_from_read_only_maps(seed, logits, data):
    for array in logits, data:
        assert isinstance(array, np.memmap)
        assert not array.flags.writeable
    return answers(seed, logits, data)


@pytest.mark.parametrize(
    ("backend", "work"), [("loky", answers_from_read_only_maps), ("threading", answers)]
)
def test_joblib_workers(backend, work):
    want = [answers(seed) for seed in range(6)]
    parallel = joblib.Parallel(2, backend, max_nbytes=1000, timeout=900)
    results = parallel(joblib.delayed(work)(seed, LOGITS, DATA) for seed in range(6))
    for got, wanted in zip(results, want, strict=True):
        assert_same(got, wanted)
