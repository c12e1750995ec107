import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cardinf as ci
from cardinf._runtime.threads import run_blocks
from tests.cardinf.test_interface import QUERIES
from tests.processes import python

LOGITS = np.random.default_rng(0).normal(0, 2, (700, 60))
LOGITS[::50] *= 1e16  # some rows fall back


@pytest.mark.parametrize("potential", [ci.at_most(9), np.cos(np.arange(61)) * 5])
def test_results_do_not_depend_on_the_thread_count(threads, potential):
    one_row = ci.Cardinality(LOGITS[1], potential)
    queries = [
        *QUERIES.values(),
        lambda d: d.sample(3, rng=0),
        lambda _: one_row.sample(2000, rng=0),
    ]
    threads(1)
    want = [query(ci.Cardinality(LOGITS, potential)) for query in queries]
    threads(5)
    for query, expected in zip(queries, want, strict=True):
        assert not np.isnan(expected).any()
        assert_array_equal(query(ci.Cardinality(LOGITS, potential)), expected)


def test_one_distribution_serves_many_threads(threads):
    threads(3)
    d = ci.Cardinality(LOGITS, ci.at_most(9))
    with ThreadPoolExecutor(6) as callers:
        results = list(callers.map(lambda _: d.marginals(), range(24)))
    assert_array_equal(results, [ci.Cardinality(LOGITS, ci.at_most(9)).marginals()] * 24)


def test_blocks_run_at_once_and_a_helpers_error_reaches_the_caller(threads):
    threads(2)
    both_started = threading.Barrier(2, timeout=60)

    def run(_):
        both_started.wait()
        if threading.current_thread() is not threading.main_thread():
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run_blocks(run, 2, 10**6)


def test_a_large_copy_is_whole_and_checked_on_every_thread(threads):
    threads(3)
    x = np.random.default_rng(0).normal(size=(700, 1000))
    x[0, :2] = -np.inf, np.inf
    for layout in x.T, x.ravel(), x.reshape(2, -1):
        assert_array_equal(ci.Cardinality(layout).logits, layout)
    x[-1, 5] = np.nan
    with np.errstate(all="raise"), pytest.raises(ValueError, match=r"NaN, first at \(699, 5\)"):
        ci.Cardinality(x)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_can_use_threads():
    code = """
import multiprocessing, threading, numpy as np, cardinf as ci
def total(_):
    mean = ci.Cardinality(np.zeros((900, 100)), ci.exactly(3)).marginals().sum(axis=1).mean()
    return round(float(mean), 9), threading.active_count()
total(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(total, [0]))
"""
    assert python(code, OMP_NUM_THREADS="2") == "(3.0, 2)\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_fork_waits_for_a_product_in_another_thread():
    """Unguarded, the first fork hangs if OpenBLAS has two threads, until the alarm ends it."""
    code = """
import os, signal, threading, numpy as np
from cardinf._runtime.forks import delaying_forks
square, is_inside = np.ones((300, 300)), False
def multiply():
    global is_inside
    while True:
        with delaying_forks:
            is_inside = True
            square @ square
            is_inside = False
for _ in range(2):
    threading.Thread(target=multiply, daemon=True).start()
signal.alarm(120)
for _ in range(20):
    if not os.fork():
        signal.alarm(60)
        with delaying_forks:
            os._exit(int(is_inside or (square @ square)[0, 0] != 300))
    print(os.wait()[1], end="", flush=True)
os._exit(0)
"""
    assert python(code, OPENBLAS_NUM_THREADS="2") == 20 * "0"


def test_the_default_follows_omp_num_threads():
    assert (
        python("import cardinf; print(cardinf.get_num_threads())", OMP_NUM_THREADS="7,2") == "7\n"
    )


@pytest.mark.parametrize("count", [0, -1, 1.5, None])
def test_bad_thread_counts(count):
    with pytest.raises(ValueError, match="number of threads"):
        ci.set_num_threads(count)
