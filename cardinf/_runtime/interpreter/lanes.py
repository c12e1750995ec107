"""The primitives of `simd` on NumPy arrays, with the same names and the same roundings.

Every index is checked.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ..float_mode import FLUSH_TO_ZERO, access_mode
from .attempt import current, overwriting

WIDTH = 16
_LANES, _SINGLE = np.arange(WIDTH), np.dtype(np.float32)
# For each itemsize: the integers of that size, the bits of the fraction, the exponent's bias.
_FORMATS = {4: (np.uint32, 23, 127), 8: (np.uint64, 52, 1023)}
_MULTIPLY_ADD = """
declare VECTOR @llvm.NAME.v16fBITS(VECTOR, VECTOR, VECTOR)
define void @cardinf_NAME_BITS(VECTOR* %p) {
    %q = getelementptr VECTOR, VECTOR* %p, i64 1
    %r = getelementptr VECTOR, VECTOR* %p, i64 2
    %a = load VECTOR, VECTOR* %p, align 1
    %b = load VECTOR, VECTOR* %q, align 1
    %c = load VECTOR, VECTOR* %r, align 1
    %d = call VECTOR @llvm.NAME.v16fBITS(VECTOR %a, VECTOR %b, VECTOR %c)
    store VECTOR %d, VECTOR* %p, align 1
    ret void
}"""


@functools.cache
@global_compiler_lock
def _instructions() -> Any:
    """What NumPy lacks. LLVM makes the kernels' own instructions in a few milliseconds."""
    library = cpu_target.target_context.codegen().create_library("instructions")
    text = "".join(
        _MULTIPLY_ADD.replace("NAME", name).replace("BITS", bits).replace("VECTOR", vector)
        for name in ("fma", "fmuladd")
        for bits, vector in (("32", "<16 x float>"), ("64", "<16 x double>"))
    )
    library.add_llvm_module(binding.parse_assembly(text))
    module, word = library.create_ir_module("modes"), ir.IntType(32)
    for name in "stmxcsr", "ldmxcsr":
        function = ir.Function(module, ir.FunctionType(word, [word]), f"cardinf_{name}")
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(access_mode(builder, name, *function.args))
    library.add_ir_module(module)
    return library


@functools.cache
@global_compiler_lock
def _accessing_mode(instruction: str) -> Any:
    address = _instructions().get_pointer_to_function(f"cardinf_{instruction}")
    return ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_int32)(address)


def flush_subnormals() -> int:
    before: int = _accessing_mode("stmxcsr")(0)
    current.cleanups.append(functools.partial(restore_subnormals, before))
    _accessing_mode("ldmxcsr")(before | FLUSH_TO_ZERO)
    return before


def restore_subnormals(mode: int) -> None:
    _accessing_mode("ldmxcsr")(mode)


class _Register(threading.local):
    """Three vectors, of which the first gets a·b + c."""

    def __init__(self, name: str, dtype: type) -> None:
        self.parts: Any = None
        self._name = name
        self._rows: Any = np.empty((3, WIDTH), dtype)

    @global_compiler_lock
    def prepare(self) -> Any:
        address = _instructions().get_pointer_to_function(
            f"cardinf_{self._name}_{8 * self._rows.itemsize}"
        )
        run = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(address)
        self.parts = (*self._rows, functools.partial(run, self._rows.ctypes.data))
        return self.parts


def _multiplying_and_adding(name: str) -> Callable[[Any, Any, Any], Any]:
    single, double = _Register(name, np.float32), _Register(name, np.float64)

    def multiply_add(a: Any, b: Any, c: Any) -> Any:
        like = a if type(a) is np.ndarray else b if type(b) is np.ndarray else c
        is_vector = type(like) is np.ndarray
        register = single if is_vector and like.itemsize == 4 else double
        first, second, third, run = register.parts or register.prepare()
        first[...], second[...], third[...] = a, b, c
        run()
        return first.copy() if is_vector else first.item(0)

    return multiply_add


multiply_add, fused_multiply_add = map(_multiplying_and_adding, ("fmuladd", "fma"))


def where(condition: Any, a: Any, b: Any) -> Any:
    a, b = (x if type(x) is np.ndarray else float(x) for x in (a, b))
    if type(condition) is type(a) is type(b) is np.ndarray or np.ndim(condition) + np.ndim(a + b):
        return np.where(condition, a, b)
    return a if condition else b


def maximum(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


def minimum(a: Any, b: Any) -> Any:
    return where(a < b, a, b)


def _into_exponent(kept_bits: int, k: Any) -> Any:
    whole, fraction_bits, bias = _FORMATS[(k := _as_numpy(k)).itemsize]
    distance = fraction_bits - kept_bits
    return ((k + (2.0**distance + bias)).view(whole) << distance).view(k.dtype)


def exponent_of(a: Any) -> Any:
    whole, fraction_bits, bias = _FORMATS[(a := _as_numpy(a)).itemsize]
    carried = a.view(whole) >> fraction_bits | (bias + fraction_bits) << fraction_bits
    return carried.view(a.dtype) - (2.0**fraction_bits + bias)


def mantissa_of(a: Any) -> Any:
    whole, fraction_bits, bias = _FORMATS[(a := _as_numpy(a)).itemsize]
    return (a.view(whole) & (1 << fraction_bits) - 1 | bias << fraction_bits).view(a.dtype)


def _as_numpy(a: Any) -> Any:
    return a if type(a) is np.ndarray else np.float64(a)


def _reduction(combine: Callable[[Any, Any], Any], a: Any) -> float:
    for half in 8, 4, 2, 1:
        a = combine(a[:half], a[half:])
    return float(a[0])


def _span(array: Any, index: Any, width: int = WIDTH) -> slice:
    if not 0 <= index <= array.size - width:
        raise IndexError("a vector is out of bounds")
    return slice(index, index + width)


def _precision(array: Any) -> Any:
    return _SINGLE if array.dtype == _SINGLE else float


def load(array: Any, index: int) -> Any:
    return array.ravel()[_span(array, index)].astype(float)


def load_native(array: Any, index: int) -> Any:
    return array.ravel()[_span(array, index)].astype(_precision(array))


def gather(array: Any, indices: Any) -> Any:
    _span(array, indices.min(), 1)
    return array.ravel()[indices.astype(int)].astype(float)


def store(array: Any, index: int, vector: Any) -> None:
    flat = array.ravel()
    flat[overwriting(flat, _span(array, index))] = vector


def transpose_square(side: int, source: Any, target: Any) -> None:
    def places(array: Any, start: int, spacing: Any) -> Any:
        starts = start + (spacing[:side] if np.ndim(spacing) else spacing * _LANES[:side])
        _span(array, starts.min(), side)
        return starts[:, None] + _LANES[:side]

    flat = target[0].ravel()
    flat[overwriting(flat, places(*target))] = source[0].ravel()[places(*source)].T


def view_as(array: Any, dtype: type) -> Any:
    return np.frombuffer(array, dtype, array.nbytes // np.dtype(dtype).itemsize)


def local_like(array: Any, size: int) -> Any:
    """All bits are set, which is NaN, so that reading what was never written shows."""
    return np.full(size * array.itemsize, 0xFF, np.uint8).view(array.dtype)


PRIMITIVES: dict[str, Callable[..., Any]] = {
    "absolute": lambda a: abs(a if type(a) is np.ndarray else float(a)),
    "any_lane": np.any,
    "cast_like": lambda array, a: a.astype(_precision(array)),
    "exchange": lambda a, distance: a[_LANES ^ distance],
    "full": lambda value: np.full(WIDTH, float(value)),
    "full_like": lambda array, value: np.full(WIDTH, float(value), _precision(array)),
    "indicator": lambda condition, like: condition.astype(like.dtype),
    "is_single": lambda a: type(a) is np.ndarray and a.itemsize == 4,
    "is_writable": lambda array: array.flags.writeable,
    "lane_numbers": lambda: _LANES.astype(float),
    "largest": functools.partial(_reduction, maximum),
    "local_array": lambda size: np.full(size, np.nan),
    "local_indices": lambda: local_like(_LANES, WIDTH),
    "power_of_two": functools.partial(_into_exponent, 0),
    "read_only": lambda array: array,
    "rough_power_of_two": functools.partial(_into_exponent, 10),
    "smallest": functools.partial(_reduction, minimum),
    "total": functools.partial(_reduction, np.add),
    "widen": lambda a: a.astype(float),
}
