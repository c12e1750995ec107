"""Ctrl-C stops a long call soon, and the library works afterwards."""

import os
import signal
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import cardinf as ci
from cardinf._runtime.compiler import compile_eagerly
from cardinf.graph import FactorGraph
from cardinf.stats import poisson_binomial
from rbm import CaRBM, DBNClassifier
from tests.stress.children import calling, child, output_of
from tests.stress.workloads import DATA, answers, assert_same, make_graph

# In seconds of processor time, which the load on the machine does not change.
HEAD_START, MOST_DELAY = 1.5, 2.0
ROW = np.random.default_rng(0).normal(0, 2, 10_000)


def long_batch(size):
    ci.Cardinality(ROW, ci.exactly(np.full(1 + 10**6 * size, 1000))).log_partition()


def long_chain(size):
    ci.Cardinality(ROW, ci.exactly(np.full(1 + 1000 * size, 2000)), method="chain").marginals()


def long_sample(size):
    """Of a count with many peaks, whose draws are slow for their size."""
    d = ci.Cardinality(np.zeros(100), -ci.Cardinality(np.zeros(100)).count_log_pmf())
    d.sample(1 + 10**7 * size, dtype=bool)


def long_propagation(size):
    make_graph().infer(
        method="approximate", max_iter=10**6, tol=0 if size else 1, damping=0.999 * size
    )


def long_markov_chains(size):
    make_graph(8).sample(100, method="approximate", rng=0, sweeps=10**7 if size else None)


def long_estimate(size):
    _lattice((30, 30)).infer(atol=1e-5 if size else 0.5, effort=1000 if size else 0.05)


def _lattice(shape):
    """Its couplings have both signs, or a minimum cut would find the mode at once."""
    ids, rng = np.arange(np.prod(shape)).reshape(shape), np.random.default_rng(0)
    g = FactorGraph()
    g.add_variables(ids, rng.normal(-1, 1, shape))
    for lines in ids, ids.T:
        g.add_edges(np.stack([lines[:-1], lines[1:]], axis=-1), rng.normal(0, 0.5, lines[1:].shape))
    return g


def long_contraction(size):
    """Its time goes into a few huge tables."""
    g = FactorGraph()
    g.add_variables(range(n := 10 + 26 * size))
    g.add_edges(np.transpose(np.triu_indices(n, 1)), 0.1)
    g.infer(method="exact")


def long_exact_mode(size):
    _lattice((17 * size + 3, 60)).mode(method="exact")


def long_convolution(size):
    """Of three counts along one chain."""
    g = _lattice((1, n := 20 + 600 * size))
    for first in range(3):
        g.add_cardinality(range(first, n, 3), ci.exactly(n // 6))
    g.infer(method="exact")


def long_batch_of_graphs(size):
    g = _lattice((12, 12))
    g.infer(parameters={g.handles[0]: np.zeros((20 + 50_000 * size, 12, 12))}, method="exact")


def long_exact_draws(size):
    g = _lattice((1, 1000))
    g.add_cardinality(range(1000), ci.exactly(300))
    g.sample(1 + 10**6 * size, method="exact", dtype=bool)


def long_weighted_sum(size):
    poisson_binomial(0.5, np.arange(4 + 600_000 * size) % 2 + 1)


def long_fit(size):
    CaRBM(500, n_iter=1, gibbs_steps=1 + 10**6 * size).fit(DATA)


def long_fine_tuning(size):
    network = DBNClassifier([CaRBM(50, n_iter=1)], n_iter=1 + 10**6 * size, stopping=None)
    network.fit(DATA, DATA[:, 0])


# Each is short at size 0, which compiles it, and long at size 1.
CALLS = {name: call for name, call in globals().items() if name.startswith("long_")}


def serve():
    """Make each call that is named, and say when to interrupt it and how long that took."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    compile_eagerly()

    def announce(due):
        while time.process_time() < due:
            time.sleep(0.01)
        print("busy")

    want = answers(0)
    for name in map(str.strip, sys.stdin):
        CALLS[name](0)
        due = time.process_time() + HEAD_START
        threading.Thread(target=announce, args=[due], daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            CALLS[name](1)
        time.sleep(0.5)  # any thread that went on working would now add to the delay
        print(time.process_time() - due)
        assert_same(answers(0), want)
        print("works")


@pytest.fixture(scope="module", params=[1, 3], ids=["one thread", "three threads"])
def server(request):
    with child(calling(serve), OMP_NUM_THREADS=request.param) as process:
        yield process


@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c(server, name):
    print(name, file=server.stdin, flush=True)
    assert server.stdout.readline() == "busy\n"
    server.send_signal(signal.SIGINT)
    delay, outcome = server.stdout.readline(), server.stdout.readline()
    print(f"{name} took {delay.strip()} s to stop")
    assert outcome == "works\n"
    assert float(delay) < MOST_DELAY


def interrupt_an_integer_program():
    """No colouring of this graph is found or ruled out for a long time, in a child process."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    g, pairs = FactorGraph(), np.transpose(np.triu_indices(400, 1))
    g.add_categorical(range(400), np.zeros(3))
    g.add_tables(np.random.default_rng(0).permutation(pairs)[:970], np.where(np.eye(3), -np.inf, 0))
    own = psutil.Process()

    def interrupt():
        while not any(each.cpu_times().user > HEAD_START for each in own.children()):
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        g.mode(method="approximate", max_iter=5)
    assert not psutil.wait_procs(own.children(), timeout=60)[1]
    assert os.times().children_user < HEAD_START + MOST_DELAY


def test_ctrl_c_ends_the_process_of_an_integer_program():
    with child(calling(interrupt_an_integer_program)) as process:
        output_of(process)
