"""Matrix products that skip the zeros of their left factor where that pays.

The route depends on the values alone, so sparse and dense input round alike and train the same
model. A factor is a dense array, a CSR matrix with sorted columns and no repeated entries, or what
`compact` makes of either.
"""

from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from cardinf._runtime.forks import delaying_forks
from cardinf._runtime.simd import LINE, SQUARE

from . import kernels
from .arrays import Array, scratch
from .kernels import STRIP_BYTES, Csr, combine_rows
from .threads import share

# The sparse kernel does a multiply-add in two or three times as long as BLAS.
_MOST_DENSITY = 0.25
# Transposing the right factor costs as much as so many dense rows of the left.
_TRANSPOSITION_ROWS = 3
# Smaller products would never repay compiling the sparse kernel.
_LEAST_WORK = 1 << 23
# Rows of the right factor that are read fewer times than this are read where they are.
_READS_PER_COPY = 4


Factor: TypeAlias = Array | Csr


def product(left: Any, right: Array) -> Array:
    """``left @ right``, in the precision of `right`."""
    out = scratch((left.shape[0], right.shape[1]), right.dtype)
    write_product(out, left, right)
    return out


def write_product(out: Array, left: Any, right: Array) -> None:
    """``out[...] = left @ right``, on all threads."""
    factor = compact(left, right)
    if isinstance(factor, Csr):
        if _is_read_seldom(factor, right):
            share(lambda at: combine_rows(rows_of(factor, at), right, False, out[at]), len(out))
        else:
            share(partial(_multiply_strips, out, factor, right, False), _count_strips(out))
    else:
        multiply_dense(factor, right, out)


@delaying_forks
def multiply_dense(left: Array, right: Array, out: Array | None = None) -> Array:
    """``left @ right`` on all threads, without looking for zeros."""
    out = scratch((len(left), right.shape[1]), right.dtype) if out is None else out
    if out.shape[0] >= out.shape[1]:  # each thread packs the whole of the smaller factor
        share(lambda rows: np.matmul(left[rows], right, out=out[rows]), out.shape[0])
    else:
        share(lambda part: np.matmul(left, right[:, part], out=out[:, part]), out.shape[1])
    return out


@delaying_forks
def multiply(out: Array, left: Factor, right: Array, *, adds: bool = False) -> None:
    """Write or add ``left @ right`` to `out`, on this thread and with the factor as it is."""
    if isinstance(left, Csr) and _is_read_seldom(left, right):
        combine_rows(left, right, adds, out)
    elif isinstance(left, Csr):
        _multiply_strips(out, left, right, adds, slice(0, _count_strips(out)))
    elif adds:
        out += np.matmul(left, right, out=scratch(out.shape, out.dtype))
    else:
        np.matmul(left, right, out=out)


def compact(left: Any, right: Array) -> Factor:
    """A factor in the form that multiplies faster, by this `right` or by one as wide."""
    if isinstance(left, Csr):
        return left
    (n_rows, n_columns), width = left.shape, right.shape[1]
    spare_rows = 0 if right.flags.c_contiguous else _TRANSPOSITION_ROWS
    most = int((_MOST_DENSITY * n_rows - spare_rows) * n_columns)
    has_room = width * right.itemsize >= STRIP_BYTES and most >= 0
    if has_room and n_rows * n_columns * width >= _LEAST_WORK:
        compress = _from_scipy if sparse.issparse(left) else _from_array
        if (compressed := compress(left, most, right.dtype)) is not None:
            return compressed
    return dense(left).astype(right.dtype, copy=False)


def rows_of(factor: Factor, rows: slice) -> Any:
    """Some consecutive rows, without a copy."""
    if isinstance(factor, Csr):
        return Csr(factor.starts[rows.start : rows.stop + 1], *factor[1:])
    return factor[rows]


def dense(block: Any) -> Array:
    """A dense or sparse block as an array."""
    array: Array = block.toarray() if sparse.issparse(block) else block
    return array


def has_gaps(block: Any) -> bool:
    """Whether a dense or sparse block holds NaN."""
    return bool(np.isnan(block.data if sparse.issparse(block) else block).any())


def _from_scipy(matrix: Any, most: int, dtype: np.dtype[Any]) -> Csr | None:
    if matrix.nnz > most:
        return None
    positions = matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp)
    return Csr(*positions, matrix.data.astype(dtype), matrix.shape[1])


def _from_array(matrix: Array, most: int, dtype: np.dtype[Any]) -> Csr | None:
    if matrix.flags.f_contiguous and not matrix.flags.c_contiguous:
        transposed = _from_array(matrix.T, most, dtype)
        return transposed and transposed.transpose()
    n_rows, n_columns = matrix.shape
    starts = np.empty(n_rows + 1, np.intp)
    columns, values = (scratch((most + n_columns,), own) for own in (np.intp, dtype))
    if not kernels.compress(matrix, most, Csr(starts, columns, values, n_columns)):
        return None
    return Csr(starts, columns[: starts[-1]], values[: starts[-1]], n_columns)


def _count_strips(matrix: Array) -> int:
    return len(range(0, matrix.shape[1] * matrix.itemsize, STRIP_BYTES))


def _is_read_seldom(left: Csr, right: Array) -> bool:
    n_entries: int = left.starts[-1] - left.starts[0]
    return right.flags.c_contiguous and n_entries < _READS_PER_COPY * len(right)


def _multiply_strips(out: Array, left: Csr, right: Array, adds: bool, strips: slice) -> None:
    is_transposed = not right.flags.c_contiguous and len(right) >= SQUARE
    stored = np.ascontiguousarray(right.T if is_transposed else right)
    room = scratch((len(right) * STRIP_BYTES // out.itemsize + LINE,), out.dtype)
    span = strips.start, strips.stop
    kernels.multiply_strips(left, stored, is_transposed, span, adds, room, out)
