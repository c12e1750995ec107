"""The loops that NumPy would need many passes for.

They are compiled in each process, in about a second, and are not cached: numba's own cache is
unsafe when several workers fill it at once.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from .arrays import Array, Indices
from .strips import SQUARE, add_multiple, load, store, transpose_square, zeros_like

_Function = TypeVar("_Function", bound=Callable[..., Any])
_READS_PER_COPY = 4


def _kernel(function: _Function) -> _Function:
    # "contract" allows fused multiply-adds, and leaves NaN and infinities alone.
    return cast(_Function, numba.njit(nogil=True, fastmath={"contract"})(function))


def _inlined(function: _Function) -> _Function:
    return cast(_Function, numba.njit(inline="always")(function))


def _plain_kernel(function: _Function) -> _Function:
    # It rounds as NumPy would. Without Python's test for division by zero, it is vectorised.
    return cast(_Function, numba.njit(nogil=True, error_model="numpy")(function))


@_kernel
def compress(matrix: Array, most: int, starts: Indices, columns: Indices, values: Array) -> bool:
    """Write a matrix in CSR form, unless more than `most` entries are not zero.

    `columns` and `values` need room for one row more than that.
    """
    starts[0] = 0
    found = np.uint64(0)  # unsigned, so that indexing needs no test for wrapping around
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            value = matrix[row, column]
            columns[found] = column
            values[found] = value
            found += np.uint64(value != 0)
        starts[row + 1] = found
        if starts[row + 1] > most:
            return False
    return True


@_kernel
def transpose(
    starts: Indices,
    columns: Indices,
    values: Array,
    new_starts: Indices,
    new_columns: Indices,
    new_values: Array,
) -> None:
    """Transpose a CSR matrix. `new_starts` holds zeros, and one spare entry at its end."""
    unsigned = np.uint64
    for k in range(unsigned(starts[0]), unsigned(starts[-1])):
        new_starts[unsigned(columns[k] + 2)] += 1
    for i in range(2, new_starts.size):
        new_starts[i] += new_starts[i - 1]
    for row in range(starts.size - 1):
        for k in range(unsigned(starts[row]), unsigned(starts[row + 1])):
            at = new_starts[unsigned(columns[k] + 1)]
            new_columns[unsigned(at)], new_values[unsigned(at)] = row, values[k]
            new_starts[unsigned(columns[k] + 1)] = at + 1


@_inlined
def _combine_rows(
    start: int, stop: int, columns: Indices, values: Array, right: Array, first: int
) -> Any:
    """Σ value·right[column] over one row's entries, for the strip that starts at `first`."""
    sums = zeros_like(right)
    for k in range(np.uint64(start), np.uint64(stop)):
        sums = add_multiple(sums, values[k], load(right, columns[k] * right.shape[1] + first))
    return sums


@_kernel
def multiply_sparse(
    starts: Indices,
    columns: Indices,
    values: Array,
    right: Array,
    is_transposed: bool,
    first_strip: int,
    last_strip: int,
    tile: Array,
    out: Array,
) -> None:
    """Write some strips of the product of a CSR matrix and `right`, or its transpose.

    One strip of the right factor fits in a fast cache. So if it is to be read many times, or is
    stored transposed, it is copied to the aligned `tile`. The last strip overlaps the one before.
    """
    (depth, size), width = tile.shape, out.shape[1]
    if not is_transposed and starts[-1] - starts[0] < _READS_PER_COPY * depth:
        for row in range(starts.size - 1):
            for strip in range(first_strip, last_strip):
                j = min(strip * size, width - size)
                sums = _combine_rows(starts[row], starts[row + 1], columns, values, right, j)
                store(out, row * width + j, sums)
        return
    for strip in range(first_strip, last_strip):
        j = min(strip * size, width - size)
        if is_transposed:
            for i in range(0, size, SQUARE):
                for start in range(0, depth, SQUARE):
                    k = min(start, depth - SQUARE)
                    transpose_square(right, (j + i) * depth + k, depth, tile, k * size + i, size)
        else:
            for k in range(depth):
                store(tile, k * size, load(right, k * width + j))
        for row in range(starts.size - 1):
            sums = _combine_rows(starts[row], starts[row + 1], columns, values, tile, 0)
            store(out, row * width + j, sums)


@_kernel
def update_weights(
    weights: Array,
    velocity: Array,
    sums: Array,
    inside: NDArray[np.uint8],
    centre: Array,
    centre_step: Array,
    drift: Array,
    constants: Array,
) -> bool:
    """Take a penalised momentum step on some rows, and say if all weights stay below a limit.

    The step before penalties is a combination of the two phases' `sums`, less centre ⊗ centre_step.
    `drift` gains what it adds to the hidden input at the centre. `constants` holds the momentum,
    the phases' coefficients, the limit, and then the pairs of a `Shrinkage`.
    """
    momentum, positive_rate, negative_rate, limit = constants[:4]
    decay_out, decay_in, pull_out, pull_in, threshold_out, threshold_in = constants[4:]
    is_bounded = True
    for i in range(weights.shape[0]):
        level = centre[i]
        for j in range(weights.shape[1]):
            before, is_inside = weights[i, j], inside[i, j] != 0
            size = pull_in if is_inside else pull_out
            penalty = (decay_in if is_inside else decay_out) * before
            penalty += size if before > 0 else -size if before < 0 else before
            push = positive_rate * sums[0, i, j] + negative_rate * sums[1, i, j]
            push -= level * centre_step[j] + penalty
            velocity[i, j] = step = momentum * velocity[i, j] + push
            weight, size = before + step, threshold_in if is_inside else threshold_out
            weights[i, j] = after = weight - min(max(weight, -size), size)
            drift[j] += level * (after - before)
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
