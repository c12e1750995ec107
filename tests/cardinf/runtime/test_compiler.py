"""The decorators, and what importing them does to the process."""

import pickle
import platform

import numba
import numpy as np
import pytest

from cardinf import jit
from cardinf._runtime.compiler import allocating, allocating_routine, kernel, routine
from tests.processes import python


@pytest.mark.parametrize(
    ("callee", "caller"), [(routine, allocating), (allocating_routine, kernel)]
)
@pytest.mark.parametrize("result", ["x", "(x[1:], 1)"])
def test_no_array_is_returned_between_counted_and_uncounted_code(callee, caller, result):
    def function(body, f=None):
        made = eval(f"lambda x: {body}", {"__name__": __name__, "f": f})
        made.__qualname__ = "caller" if f else "callee"
        return made

    with pytest.raises(numba.TypingError, match="only one of them counts references"):
        caller(function("len(f(x))", callee(function(result))))(np.ones(3))
    assert caller(function("f(x)", callee(function("x[0]"))))(np.ones(3)) == 1


def test_a_guarded_function_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(jit.marginals)) is jit.marginals


@pytest.mark.slow
def test_a_users_cached_function_holds_all_the_code_that_it_calls(tmp_path):
    """numba loads it in the next process without asking us for its callees."""
    (tmp_path / "own.py").write_text("""
import numba, numpy as np
from cardinf import jit

@numba.njit(cache=True)
def log_z(n):
    return jit.log_partition(np.zeros(n), np.zeros(n + 1))
""")
    code = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
from own import log_z, np
print(round(log_z(100) / np.log(2)), len(log_z.stats.cache_hits))
"""
    assert [python(code), python(code)] == ["100 0\n", "100 1\n"]


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it watches glibc's allocator")
def test_importing_changes_nothing_in_the_process():
    code = """
import ctypes, os, threading, numba, numpy as np, sklearn.base
class Info(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_int * 10)]
(mallinfo := ctypes.CDLL(None).mallinfo).restype = Info
held = []
def state():
    mapped = mallinfo().counts[3]
    held.append(np.empty(25 << 20, np.uint8))  # freeing it would move the threshold
    return mallinfo().counts[3] - mapped, dict(os.environ), threading.active_count(), np.geterr()
before = state()
import cardinf.graph, cardinf.jit, rbm
print(before[0], state() == before)
"""
    assert python(code) == "1 True\n"


@pytest.mark.slow
def test_a_second_process_trains_without_compiling():
    code = """
import numpy as np, rbm
from numba.core import event
from cardinf._runtime.compiler import compile_eagerly
compile_eagerly()
X = np.random.default_rng(0).random((100, 400)) < 0.1
with event.install_recorder("numba:compile") as compilations:
    rbm.RBM(256, n_iter=1).fit(X)
print(len(compilations.buffer))
"""
    python(code)
    assert python(code) == "0\n"


def _extremes(a, b):
    return min(a, b), max(a, b), min(b, a, 2), max(b, 0.5), int(b), a + b


@pytest.mark.parametrize("a", [np.nan, -0.0, np.float32(0.1), np.int32(-3), np.uint8(200), 2**62])
def test_calls_resolve_as_they_do_in_numba(a):
    ours, theirs = allocating(_extremes), numba.njit(_extremes)
    for b in -2.7, np.int32(7):
        assert repr(ours(a, b)) == repr(theirs(a, b))
    assert ours.nopython_signatures == theirs.nopython_signatures
