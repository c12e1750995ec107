"""The interpreter against the compiler, and the choice between them."""

import collections
import gc
import math
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cardinf as ci
from cardinf._runtime import dispatch, simd
from cardinf._runtime.compiler import allocating, kernel
from cardinf._runtime.interpreter import attempt, lanes, rewriting
from cardinf._runtime.interpreter.scope import _meaning
from cardinf._warmup import graph
from rbm import CaRBM, DBNClassifier
from tests import ways
from tests.processes import python

pytestmark = pytest.mark.filterwarnings("ignore::cardinf.graph.ConvergenceWarning")


@allocating
def _where_python_differs(narrow, bytes_, single, flags, zero, out):
    total = 0.0
    for value in single:
        total += value
    first, second = narrow
    out[0], out[1], out[2] = first * second, 200 * bytes_[1] - 999, flags[0] + flags[1]
    out[3], out[4], out[5] = total, single[0] * single[1], single[0] * 0.1
    out[6], out[7], out[8] = 1 / zero, math.log(zero), math.exp(1000 + zero)
    out[9], out[10], out[11] = math.sqrt(zero - 1), 10.0 ** (400 + zero), 1 << 63 + int(zero)
    out[12] = np.uint64(int(zero) - 1) >> np.uint64(60)
    lanes = kept = simd.full(1.0)
    lanes += 1.0
    out[13] = simd.total(kept) + simd.total(lanes)
    out[14] = simd.fused_multiply_add(0.1, 0.1, -(0.1 * 0.1))
    bytes_[0] += 7
    single[2] += 0.1


def test_arithmetic_is_that_of_compiled_code():
    def results(call):
        arrays = np.full(2, 70_000, np.int32), np.uint8([1, 2]), np.float32([1e8 / 3, 0.3, 0.7])
        call(*arrays, np.ones(2, bool), 0.0, out := np.empty(15))
        return np.concatenate([out, *arrays])

    assert_array_equal(results(_where_python_differs.interpret), results(_where_python_differs))


def test_every_primitive_has_a_stand_in():
    assert lanes.WIDTH == simd.WIDTH
    assert all(callable(_meaning(f)) for f in vars(simd).values() if hasattr(f, "_defn"))


@kernel
def _fill(out, start):
    for j in range(start, out.size, simd.WIDTH):
        simd.store(out, j, simd.full(1.0))


@pytest.mark.parametrize("start", [1, -1])
def test_indices_are_checked(start):
    with pytest.raises(IndexError):
        _fill.interpret(np.zeros(32), start)


def _core(dtype):
    r = np.random.default_rng(0)
    for n, potential in (5, ci.at_most(2)), (150, ci.exactly(60)), (40, np.sin):
        x = r.normal(0, 1, (2, n)).astype(dtype)
        for method in ("auto", "chain")[: 1 + (n < 10)]:
            d = ci.Cardinality(x, potential, method=method)
            yield from (d.marginals(), d.log_partition(), d.messages(), d.entropy(), d.mode())
            yield from (d.sample(2, rng=0), d.marginals_vjp(x), d.max_messages())


def _graphs(method):
    g = graph._mixed() if method == "approximate" else graph._chain(12)
    if method == "approximate":
        yield g.infer(method=method, max_iter=2).probabilities
        return
    yield from (g.infer().probabilities, g.mode(), g.sample(3, rng=0))


def _machines(dtype):
    X = np.random.default_rng(0).random((12, 6)).astype(dtype)
    network = DBNClassifier([CaRBM(4, k=2, n_iter=2)], n_iter=2, stopping=None, random_state=0)
    yield network.fit(X, np.arange(12) % 2).predict_proba(X)


JOBS = [(job, dtype) for job in (_core, _machines) for dtype in (np.float32, np.float64)]
JOBS += [(_graphs, "auto"), (_graphs, "approximate")]


@pytest.mark.parametrize(("job", "argument"), JOBS)
def test_both_ways_give_the_same_bits(job, argument):
    with ways.calling(dispatch.Kernel.interpret):
        interpreted = list(job(argument))
    for got, want in zip(interpreted, job(argument), strict=True):
        assert_array_equal(got, want, strict=True)


def _arrays_in(value):
    if isinstance(value, tuple):
        return [array for each in value for array in _arrays_in(each)]
    return [value] if isinstance(value, np.ndarray) else []


@pytest.mark.parametrize(("job", "argument"), JOBS[1::2] + JOBS[4:5])
def test_a_call_that_is_undone_leaves_no_trace(job, argument):
    calls = collections.Counter()

    def undoing(function, *args):
        calls[function] += 1
        if calls[function] <= 3:
            before = [array.copy() for array in _arrays_in(args)]
            attempt.current.begin(1e6, args)
            with np.errstate(all="ignore"):
                _meaning(function)(*function._named(args))
            attempt.current.undo()
            for array, copy in zip(_arrays_in(args), before, strict=True):
                assert_array_equal(array, copy, function.__name__)
        return ways.compiled(function, *args)

    with ways.calling(undoing):
        assert list(job(argument))


@kernel
def _count_up(rng, n, out):
    out[1] = rng.random()
    for _ in range(n):
        out[0] += 1


def test_a_long_call_is_given_up_and_undone():
    rng, out = np.random.default_rng(0), np.zeros(2)
    with pytest.raises(TimeoutError):
        _count_up.interpret(rng, 10**12, out, seconds=0.1)
    assert not out.any()
    assert rng.random() == np.random.default_rng(0).random()


@kernel
def _halve_flushing(values, n):
    mode = simd.flush_subnormals()
    values[0] /= 2
    for _ in range(n):
        values[1] += 1
    simd.restore_subnormals(mode)


def test_subnormals_are_flushed_alike_and_only_during_the_call():
    least, results = np.finfo(float).smallest_normal, []
    for call in _halve_flushing, _halve_flushing.interpret:
        call(values := np.array([least, 0]), 1)
        results.append(values[0])
    with pytest.raises(TimeoutError):
        _halve_flushing.interpret(values, 10**12, seconds=0.01)
    assert results[0] == results[1]
    assert least / 2 > 0


@pytest.fixture
def fresh(monkeypatch, tmp_path):
    """A kernel that has no machine code, under the policy that users get."""
    monkeypatch.setattr(dispatch.Kernel, "patience", 1.0)
    monkeypatch.setattr(dispatch, "is_as_imported", lambda _: True)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    with ways.calling(ways.compiled):
        yield allocating(_count_up.py_func), np.random.default_rng(0), np.zeros(2)


def test_a_small_job_is_interpreted_and_a_large_one_compiled(fresh):
    function, rng, out = fresh
    function(rng, 3, out)
    assert not function.signatures
    function(rng, 10**9, out)
    assert function.signatures
    assert_allclose(out, [10**9 + 3, np.random.default_rng(0).random(2)[1]], rtol=0)
    again = allocating(function.py_func)
    again(rng, 3, out)
    assert again.stats.cache_hits


def test_a_loop_of_small_jobs_earns_its_compilation(fresh):
    function, rng, out = fresh
    n_calls = next(n for n in range(10**6) if function.signatures or function(rng, 100, out))
    assert 1 < n_calls == out[0] / 100


def test_a_loop_that_is_announced_compiles_after_two_calls(fresh):
    function, rng, out = fresh
    with dispatch.repeating(10**9):
        function(rng, 100, out)
    function(rng, 100, out)
    function(rng, 100, out)
    assert not function.signatures
    with dispatch.repeating(10**9):
        function(rng, 100, out)
        function(rng, 100, out)
    assert function.signatures
    assert out[0] == 500


def test_threads_may_rewrite_kernels_at_once():
    """JAX's callback, like this one, lets the collector switch threads while Python parses."""

    def switch(*_):
        time.sleep(1e-4)

    def parse(depth):
        return parse(depth - 1) if depth else rewriting._definitions.__wrapped__(__file__)

    gc.callbacks.append(switch)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert all(pool.map(parse, range(8)))
    finally:
        gc.callbacks.remove(switch)


SMALL_JOBS = """
    import numpy as np, cardinf as ci, cardinf.jit, rbm
    from cardinf import graph, stats
    from numba.core import event

    with event.install_recorder("numba:compile") as compilations:
        d = ci.Cardinality(np.log([1, 2, 7]), ci.exactly(2))
        g = graph.FactorGraph()
        g.add_variables("a b c".split(), d.logits)
        g.add_cardinality("a b c".split(), ci.exactly(2))
        cardinf.jit.marginals(d.logits, ci.potential_table(d.potential, 3), out := np.empty(3))
        for marginals in d.marginals(), g.infer().marginals_array, out:
            assert np.allclose(23 * marginals, [9, 16, 21])
        assert np.isclose(stats.poisson_binomial([0.1, 0.5], [1, 2]).pmf(3), 0.05)
        rbm.CaRBM(3, k=1, n_iter=1).fit(np.eye(4))
    print(len(compilations.buffer))
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_disabled", ["0", "1"])
def test_small_jobs_compile_nothing_on_a_fresh_install(is_disabled, tmp_path):
    settings = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DISABLE_JIT": is_disabled}
    assert python(textwrap.dedent(SMALL_JOBS), **settings) == "0\n"
