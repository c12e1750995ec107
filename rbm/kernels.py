"""The loops that NumPy would need many passes for.

They are compiled in each process, in about a second, and are not cached: numba's own cache is
unsafe when several workers fill it at once.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from .arrays import Array

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Positions = NDArray[np.uint64]  # unsigned, so that indexing needs no test for wrapping around


def _kernel(function: _Function) -> _Function:
    # "contract" allows fused multiply-adds, and leaves NaN and infinities alone.
    return cast(_Function, numba.njit(nogil=True, fastmath={"contract"})(function))


def _plain_kernel(function: _Function) -> _Function:
    # It rounds as NumPy would. Without Python's test for division by zero, it is vectorised.
    return cast(_Function, numba.njit(nogil=True, error_model="numpy")(function))


@_kernel
def compress(matrix: Array, starts: _Positions, columns: _Positions, values: Array) -> None:
    """Write a matrix in CSR form. `columns` and `values` need one spare entry."""
    found = starts[0] = np.uint64(0)
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            value = matrix[row, column]
            columns[found] = column
            values[found] = value
            found += np.uint64(value != 0)
        starts[row + 1] = found


@_kernel
def transpose(matrix: Array, out: Array) -> None:
    """Copy a matrix's transpose, eight rows at a time, which is twice as fast as NumPy."""
    rest = len(matrix) - len(matrix) % 8
    for first in range(0, rest, 8):
        for j in range(matrix.shape[1]):
            for offset in range(8):
                i = np.uint64(first + offset)
                out[j, i] = matrix[i, j]
    for row in range(rest, len(matrix)):
        for j in range(matrix.shape[1]):
            out[j, row] = matrix[row, j]


@_kernel
def add_sparse_product(
    starts: _Positions, columns: _Positions, values: Array, right: Array, out: Array
) -> None:
    """Add to `out` the product of a CSR matrix and `right`."""
    for row in range(out.shape[0]):
        start, end = int(starts[row]), int(starts[row + 1])
        rest = end - (end - start) % 4
        for k in range(start, rest, 4):  # four terms for each load and store of the sums
            a, b, c, d = values[k], values[k + 1], values[k + 2], values[k + 3]
            p, q, r, s = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
            for j in range(out.shape[1]):
                partial = out[row, j] + a * right[p, j] + b * right[q, j]
                out[row, j] = partial + c * right[r, j] + d * right[s, j]
        for k in range(rest, end):
            a, p = values[k], columns[k]
            for j in range(out.shape[1]):
                out[row, j] += a * right[p, j]


@_kernel
def update_weights(
    weights: Array,
    velocity: Array,
    gradient: Array,
    inside: NDArray[np.uint8],
    momentum: Any,
    rate: Any,
    decay: tuple[Any, Any],
    pull: tuple[Any, Any],
    threshold: tuple[Any, Any],
    limit: Any,
) -> bool:
    """Take a penalised momentum step on flat arrays, and say if all weights stay below `limit`.

    Each pair holds a coefficient for weights outside their mask and for those inside. `decay`
    multiplies the weight, `pull` its sign, and `threshold` shrinks it after the step.
    """
    is_bounded = True
    for i in range(weights.size):
        weight, is_inside = weights[i], inside[i] != 0
        size = pull[1] if is_inside else pull[0]
        penalty = (decay[1] if is_inside else decay[0]) * weight
        penalty += size if weight > 0 else -size if weight < 0 else weight
        velocity[i] = step = momentum * velocity[i] + rate * gradient[i] - penalty
        weight += step
        size = threshold[1] if is_inside else threshold[0]
        weights[i] = weight - min(max(weight, -size), size)
        is_bounded &= abs(weight) < limit
    return is_bounded


@_plain_kernel
def step_with_momentum(vector: Array, velocity: Array, gradient: Array, constants: Array) -> None:
    """Descend along the gradient. `constants` holds the rate and the momentum."""
    rate, momentum = constants
    for i in range(vector.size):
        velocity[i] = step = momentum * velocity[i] - rate * gradient[i]
        vector[i] += step


@_plain_kernel
def step_with_adam(
    vector: Array, means: Array, squares: Array, gradient: Array, constants: Array
) -> None:
    """Update the gradient's running mean and mean square, and step by their ratio."""
    rate, mean_share, square_share, square_weight, epsilon = constants
    for i in range(vector.size):
        slope = gradient[i]
        means[i] = mean = means[i] + mean_share * (slope - means[i])
        squares[i] = square = squares[i] + square_share * (slope * slope - squares[i])
        vector[i] -= rate * mean / (np.sqrt(square / square_weight) + epsilon)
