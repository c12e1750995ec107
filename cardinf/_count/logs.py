"""Work on long rows of logarithms, in pieces that leave room for Ctrl-C."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._kernels.numerics.arrays import Floats
from .._runtime.floats import ignoring_float_errors

_VALUES_AT_ONCE = 1 << 22


def pieces(shape: tuple[int, ...]) -> Iterator[tuple[Any, slice]]:
    """Slices of an array's last axis, since Ctrl-C cannot interrupt one long call of NumPy."""
    step = max(1, _VALUES_AT_ONCE // max(1, math.prod(shape[:-1])))
    for start in range(0, shape[-1], step):
        yield ..., slice(start, min(start + step, shape[-1]))


@ignoring_float_errors
def normalised(logs: Floats) -> Floats:
    """log_softmax of each row, accurate for results near 0. A row of -inf stays as it is."""
    peaks = logs.argmax(axis=1)[:, None]
    tops = np.nan_to_num(np.take_along_axis(logs, peaks, 1), neginf=0.0)
    shifted, others = np.empty(logs.shape), np.zeros(tops.shape)
    for piece in pieces(logs.shape):
        shifted[piece] = logs[piece] - tops
        is_other = np.arange(piece[1].start, piece[1].stop) != peaks
        others += (np.exp(shifted[piece]) * is_other).sum(axis=1, keepdims=True)
    for piece in pieces(logs.shape):
        shifted[piece] -= np.log1p(others)
    return shifted


def accumulate(function: np.ufunc, values: Floats, out: Floats) -> None:
    """Running totals along the rows, which go on from the first column of `out`."""
    for _, at in pieces(values.shape):
        part = out[:, at.start : at.stop + 1]
        part[:, 1:] = values[:, at]
        function.accumulate(part, axis=1, out=part)
