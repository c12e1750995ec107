"""A large step in floats, as a batch of matrix products for BLAS."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.compiler import kernel
from ...._runtime.forks import delaying_forks
from ...._runtime.threads import run_blocks
from ..._plan.network import Records
from . import semirings
from .passes import planes_of
from .semirings import FLOATS, Planes, read, write

_ROW = 1 << 10  # entries that are copied by one list of offsets


class _Operand(NamedTuple):
    """A table as a batch of matrices. Its entry i·len(inner) + j is at outer[i] + inner[j]."""

    shape: tuple[int, ...]
    outer: Integers
    inner: Integers
    is_transposed: bool
    is_in_order: bool

    def matrices(self, flat: Floats) -> Floats:
        view = flat[: math.prod(self.shape)].reshape(self.shape)
        return view.swapaxes(1, 2) if self.is_transposed else view


def _operand(batch: Records, rows: Records, columns: Records, side: str) -> _Operand:
    """The group of loops with the least stride goes innermost, so that copies read in order."""
    least = [loops[side].min(initial=2**31 - 1) for loops in (rows, columns)]
    groups = (batch, columns, rows) if least[0] < least[1] else (batch, rows, columns)
    loops = np.concatenate(groups)
    sizes = loops["size"].astype(np.int64)
    after = sizes.prod() // np.cumprod(sizes)
    offsets = [np.zeros(1, np.int64), np.zeros(1, np.int64)]
    for size, stride, is_inner in zip(sizes, loops[side], (after < _ROW).tolist(), strict=True):
        offsets[is_inner] = np.add.outer(offsets[is_inner], np.arange(size) * stride).ravel()
    shape = tuple(int(group["size"].prod()) for group in groups)
    is_in_order = bool((after == loops[side]).all())
    return _Operand(shape, offsets[0], offsets[1], least[0] < least[1], is_in_order)


class Product:
    """One large step as out = b @ a. Steps of the same form share it.

    Attributes
    ----------
    n_scratch : the cells of scratch that it needs
    """

    def __init__(self, loops: Records) -> None:
        loops = loops[::-1]
        is_kept, in_a, in_b = (loops[name] > 0 for name in ("out", "a", "b"))
        batch, summed = loops[is_kept & in_a & in_b], loops[~is_kept]
        self._a = _operand(batch, summed, loops[is_kept & ~in_b], "a")
        self._b = _operand(batch, loops[is_kept & ~in_a], summed, "b")
        n_rows, n_columns = (int(loops["size"][is_kept & ~x].prod()) for x in (in_a, in_b))
        self._shape = self._a.shape[0], n_rows, n_columns
        self._sizes = [math.prod(operand.shape) for operand in (self._a, self._b)]
        self.n_scratch = sum(self._sizes) + max(self._sizes)

    def collect(self, planes: Planes, step: int, starts: list[int], scratch: Floats) -> None:
        """Multiply and rescale, for each row. `starts` are the first cells of a, b and out."""
        for row, values in enumerate(planes.values):
            (a, b), out = self._read(values, starts, scratch), self._result(values, starts)
            _multiply(b, a, out)
            _normalise(planes, row, step, starts[2], starts[2] + out.size)

    def distribute(self, planes: Planes, step: int, starts: list[int], scratch: Floats) -> float:
        """Pass the posteriors to both operands. Return the posterior of the raised cells."""
        raised, spare = 0.0, scratch[sum(self._sizes) :]
        for row, (values, posteriors) in enumerate(zip(*planes[::2], strict=True)):
            (a, b), out = self._read(values, starts, scratch), self._result(posteriors, starts)
            raised += _divide(planes, row, step, starts[2], starts[2] + out.size)
            factors = (b.swapaxes(1, 2), out), (out, a.swapaxes(1, 2))
            for operand, start, pair in zip((self._a, self._b), starts, factors, strict=False):
                _multiply(*pair, operand.matrices(spare))
                _in_threads(_scatter, operand, spare, values[start:], posteriors[start:])
        return raised

    def _result(self, cells: Floats, starts: list[int]) -> Floats:
        return cells[starts[2] :][: math.prod(self._shape)].reshape(self._shape)

    def _read(self, values: Floats, starts: list[int], scratch: Floats) -> list[Floats]:
        found, places = [], (0, self._sizes[0])
        for operand, start, at in zip((self._a, self._b), starts, places, strict=False):
            if not operand.is_in_order:
                _in_threads(_gather, operand, scratch[at:], values[start:])
            found.append(operand.matrices(values[start:] if operand.is_in_order else scratch[at:]))
        return found


@delaying_forks
def _multiply(left: Floats, right: Floats, out: Floats) -> None:
    if left.shape[2] == 1:  # NumPy would not give an outer product to BLAS
        np.multiply(left, right, out=out)
    elif out.strides[1] < out.strides[2]:
        np.matmul(right.swapaxes(1, 2), left.swapaxes(1, 2), out=out.swapaxes(1, 2))
    else:
        np.matmul(left, right, out=out)


def _in_threads(
    copy: Callable[..., None], operand: _Operand, packed: Floats, *tables: Floats
) -> None:
    outer, inner = operand.outer, operand.inner

    def run(rows: slice) -> None:
        copy(outer[rows], inner, packed[rows.start * inner.size :], *tables)

    run_blocks(run, outer.size, inner.size // 8)


@kernel
def _gather(outer: Integers, inner: Integers, packed: Floats, values: Floats) -> None:
    for i, start in enumerate(outer):
        for j in range(inner.size):
            write(packed, i * inner.size + j, read(values, start + inner[j]))


@kernel
def _scatter(
    outer: Integers, inner: Integers, gradients: Floats, values: Floats, posteriors: Floats
) -> None:
    for i, start in enumerate(outer):
        for j in range(inner.size):
            cell, gradient = start + inner[j], read(gradients, i * inner.size + j)
            write(posteriors, cell, read(posteriors, cell) + read(values, cell) * gradient)


@kernel
def _normalise(planes: Planes, row: int, step: int, start: int, end: int) -> None:
    planes.shifts[row, step] = semirings.normalise(planes_of(planes, row), FLOATS, start, end)


@kernel
def _divide(planes: Planes, row: int, step: int, start: int, end: int) -> float:
    return semirings.divide(planes_of(planes, row), start, end, planes.shifts[row, step])
