"""Turning what users pass into clean arrays, or into errors that name the cause and the cure."""

import operator
import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._kernels.numerics.arrays import Flags, Floats, Integers
from ._runtime.memory import LEAST_KEPT, allocate, require_memory
from ._runtime.threads import run_blocks

Shape = tuple[int, ...]

LARGEST_COTANGENT = np.float64(1e250)  # leaves room to sum any row
_CACHED_COPY = 1 << 16  # values copied at a time, so that the test for NaN finds them in the cache
_COPIES_PER_UNIT = 8  # how many values are copied in the time of one unit's inference


class InfeasibleError(ValueError):
    """A row's potential and infinite logits allow no state, so it has no distribution."""


def is_opaque(value: Any) -> bool:
    """Whether a value cannot be read now, because it is being traced or is on another device."""
    if isinstance(value, (int, np.integer)):
        return False
    if "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling():
        return True
    if type(value).__module__.partition(".")[0] not in ("torch", "jax", "jaxlib"):
        return False
    try:
        return bool(np.asarray(value).dtype.kind == "V")  # NumPy has no bfloat16
    except (TypeError, RuntimeError):
        return True


def _is_masked(value: Any, depth: int = 4) -> bool:
    """Whether it is a masked array, or nested lists of them."""
    if depth and isinstance(value, list | tuple) and value and np.iterable(value[0]):
        return any(_is_masked(item, depth - 1) for item in value)
    return isinstance(value, np.ndarray) and hasattr(value, "mask")  # numpy.ma is slow to import


def as_real_array(value: Any, name: str) -> NDArray[Any]:
    """View anything array-like as an array of booleans, integers or floats."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if _is_masked(value):
        raise ValueError(
            f"{name} is a masked array, whose mask would be ignored; say what the masked "
            f"entries mean with .filled(...), such as .filled(-np.inf) to switch logits off"
        )
    if hasattr(value, "toarray"):
        require_memory(8 * int(np.prod(value.shape, dtype=object)), f"the dense form of {name}")
        value = value.toarray()
    try:
        array = np.asarray(value)
        if array.dtype == object:  # huge integers, fractions, pandas' nullable columns
            items = list(array.flat)
            if any(isinstance(item, str | bytes) for item in items):
                raise TypeError("it holds text")
            is_boolean = bool(items) and all(isinstance(item, bool | np.bool_) for item in items)
            array = array.astype(np.bool_ if is_boolean else np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"{name} must be a rectangular array of real numbers ({error}); "
            f"ragged rows of logits are padded with -inf"
        ) from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}; convert it to float")
    return array


def is_boolean(array: Any) -> bool:
    """Whether an array of any library holds booleans."""
    dtype = array.dtype
    return bool(dtype.kind == "b") if isinstance(array, np.ndarray) else "bool" in str(dtype)


def result_dtype(array: NDArray[Any]) -> type[np.floating[Any]]:
    """float32 for float32 in either byte order, and float64 for everything else."""
    return np.float32 if array.dtype.type is np.float32 else np.float64


def frozen_copy(array: NDArray[Any], dtype: DTypeLike, name: str) -> NDArray[Any]:
    """A read-only, C-contiguous copy."""
    copy = allocate(array.shape, dtype, f"a copy of {name}")
    copy[...] = array
    copy.setflags(write=False)
    return copy


def first_index(flags: Flags) -> Shape:
    """The index of the first true entry."""
    return tuple(map(int, np.unravel_index(np.argmax(flags), flags.shape)))


def require_unit_axis(array: Any, name: str) -> None:
    """Refuse a bare number, of any library."""
    if array.ndim == 0:
        raise ValueError(f"{name} needs a last axis over the units; for one unit, pass [{array}]")


def _copy_finding_nan(array: NDArray[Any]) -> tuple[Floats, bool]:
    """Copy the logits and test them for NaN, on threads, or it would be much of a query's time."""
    copy, minima = allocate(array.shape, result_dtype(array), "a copy of logits"), []
    step = max(1, _CACHED_COPY * len(array) // array.size)

    def fill(part: slice) -> None:
        for start in range(part.start, part.stop, step):
            piece = slice(start, min(start + step, part.stop))
            copy[piece] = array[piece]
            minima.append(copy[piece].min())  # NaN if any value is

    run_blocks(fill, len(array), -(-array.size // len(array) // _COPIES_PER_UNIT))
    return copy, bool(np.isnan(minima).any())


def check_logits(value: Any) -> Floats:
    """A private copy of the logits."""
    array = as_real_array(value, "logits")
    require_unit_axis(array, "logits")
    if array.nbytes < LEAST_KEPT:
        logits = array.astype(result_dtype(array), "C")
        has_nan = 1 in np.isnan(logits).tobytes()  # quicker than any reduction
    else:
        logits, has_nan = _copy_finding_nan(array)
    if has_nan:
        raise ValueError(
            f"logits contain NaN, first at {first_index(np.isnan(logits))}; "
            f"to switch a unit off or to pad a row, use -inf"
        )
    logits.setflags(write=False)
    return logits


def check_probabilities(value: Any, name: str, cure: str) -> Floats:
    """A private copy of an array of probabilities."""
    array = as_real_array(value, name)
    require_unit_axis(array, name)
    p = frozen_copy(array, result_dtype(array), name)
    if (is_outside := ~((p >= 0) & (p <= 1))).any():
        index = first_index(is_outside)
        raise ValueError(
            f"{name} must lie in [0, 1] and not be NaN, but holds {p[index]} at {index}; {cure}"
        )
    return p


def broadcast(**shapes: Shape) -> Shape:
    """Broadcast named batch shapes."""
    distinct = {shape for shape in shapes.values() if shape}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(
            f"the batch shapes of {listed} do not broadcast; give each one entry per row, "
            f"or a single entry for all rows"
        ) from None


def check_states(value: Any, n: int) -> Flags:
    """Binary states as contiguous booleans, with a last axis of n."""
    states = spread_over_units(as_real_array(value, "h"), n, "h")
    require_memory(3 * states.size, "h")
    is_on = np.ascontiguousarray(states != 0)
    if states.dtype != np.bool_ and np.count_nonzero(states == 1) != np.count_nonzero(is_on):
        index = first_index(is_on & (states != 1))
        raise ValueError(
            f"h must hold only 0 and 1, but holds {states[index]} at {index}; round or threshold it"
        )
    return is_on


def check_cotangent(value: Any, n: int, dtype: DTypeLike) -> Floats:
    """A finite, read-only cotangent with a last axis of n, no less precise than `dtype`."""
    array = spread_over_units(as_real_array(value, "cotangent"), n, "cotangent")
    dtype = np.promote_types(result_dtype(array), dtype)
    is_clean = array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
    cotangent: Floats = array.view() if is_clean else frozen_copy(array, dtype, "cotangent")
    cotangent.setflags(write=False)
    if cotangent.size and not np.abs([cotangent.min(), cotangent.max()]).max() < LARGEST_COTANGENT:
        raise ValueError(
            f"cotangent must be finite and below {LARGEST_COTANGENT} in size, but is not at "
            f"{first_index(~(np.abs(cotangent) < LARGEST_COTANGENT))}; scale it down, and use 0 "
            f"for units that do not matter"
        )
    return cotangent


def spread_over_units(array: Any, n: int, name: str, xp: Any = np) -> Any:
    """An array of the library `xp`, broadcast to a last axis of n."""
    if array.ndim and array.shape[-1] == n:
        return array
    if array.ndim and array.shape[-1] != 1:
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, which does not broadcast with {n} units; "
            f"give its last axis length {n}"
        )
    return xp.broadcast_to(array, (*array.shape[:-1], n))


def require_same_units(n: int, other_n: int) -> None:
    """Refuse to compare distributions over different numbers of units."""
    if other_n != n:
        raise ValueError(
            f"other has {other_n} units and this distribution {n}; pad the shorter logits with -inf"
        )


def check_index(value: Any, n: int) -> Integers:
    """Unit numbers from 0 to n - 1, given as anything that indexes one axis."""
    if value is None or isinstance(value, slice):
        return np.arange(n)[value or slice(None)].copy()
    index = np.atleast_1d(as_real_array(value, "index"))
    try:
        if index.ndim != 1:
            raise IndexError(f"it has shape {index.shape}")
        return np.arange(n)[index if index.size else []]
    except IndexError as error:
        raise ValueError(
            f"index must list units by their numbers below {n}, or be a mask or a slice ({error})"
        ) from None


def check_shape(value: SupportsIndex | Iterable[SupportsIndex]) -> Shape:
    """The shape of a sample."""
    if type(value) is tuple and not value:
        return value
    try:
        sizes = value if isinstance(value, tuple) else np.array(value, dtype=object, ndmin=1)
        shape = tuple(map(operator.index, sizes))
        if min(shape, default=0) >= 0:
            return shape
    except TypeError:
        pass
    raise ValueError(f"shape must be a count of draws or a tuple of them, not {value!r}")


def check_state_dtype(value: DTypeLike | None, default: DTypeLike) -> np.dtype[Any]:
    """The dtype of a returned state."""
    try:
        dtype = np.dtype(default if value is None else value)
        if dtype.kind in "biuf":
            return dtype
    except TypeError:
        pass
    raise ValueError(f"dtype must be a boolean, integer or float type, not {value!r}")


def check_choice(value: Any, name: str, *choices: str) -> None:
    """Require one of some strings."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def check_gradient_options(wrt: Any, scheme: Any, step: Any) -> None:
    """Require options of `marginals_vjp` that go together."""
    check_choice(wrt, "wrt", "logits", "potential")
    check_choice(scheme, "scheme", "analytic", "finite_difference")
    if scheme == "finite_difference" and wrt != "logits":
        raise ValueError(
            'scheme="finite_difference" is for wrt="logits" only; use scheme="analytic"'
        )
    if step is None:
        return
    if scheme == "analytic":
        raise ValueError(
            'step has no use in the analytic gradient; pass scheme="finite_difference" too'
        )
    size = as_real_array(step, "step")
    if size.ndim or not 0 < size < np.inf:
        raise ValueError(f"step must be one positive, finite number, or None, not {step!r}")


def check_rng(value: Any, name: str = "rng") -> "np.random.Generator":
    """A generator, from anything that `numpy.random.default_rng` takes."""
    try:
        return np.random.default_rng(value)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a numpy.random.Generator, a seed from 0 up or None, not {value!r}"
        ) from error
