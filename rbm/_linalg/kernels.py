"""The loops that NumPy would need many passes for."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cardinf._kernels.numerics.random import key_from, uniform
from cardinf._runtime import simd
from cardinf._runtime.compiler import inline, kernel
from cardinf._runtime.simd import SQUARE, WIDTH, load, load_native, multiply_add, store

from .arrays import Array, Indices

# A strip of a row is few enough vectors to be summed in registers, and enough to hide the latency
# of each addition: four of float32, or two of float64.
STRIP_BYTES = 256
_LEAST_PRODUCT = 1e-290  # well clear of the subnormal numbers, which lose digits


class Csr(NamedTuple):
    """A matrix in compressed sparse rows, without the checks that make SciPy's slow to build."""

    starts: Indices
    columns: Indices
    values: Array
    n_columns: int

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.starts) - 1, self.n_columns

    def transpose(self) -> "Csr":
        """The transpose, in the same form."""
        starts = np.zeros(self.n_columns + 2, np.intp)
        new = Csr(starts, np.empty_like(self.columns), np.empty_like(self.values), self.shape[0])
        _transpose(self, new)
        return Csr(starts[:-1], *new[1:])


@kernel
def compress(matrix: Array, most: int, out: Csr) -> bool:
    """Fill `out`, which has room for a row more than `most` entries, unless that is too few."""
    starts, columns, values, _ = out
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


@kernel
def _transpose(matrix: Csr, out: Csr) -> None:
    """`out.starts` holds zeros, and one spare entry at its end."""
    (starts, columns, values, _), (new_starts, new_columns, new_values, _) = matrix, out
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


@kernel
def combine_rows(left: Csr, right: Array, adds: bool, out: Array) -> None:
    """Write or add ``left @ right``, reading whole rows of `right` where they are."""
    starts, columns, values, _ = left
    for row in range(starts.size - 1):
        sums, stop = out[row], starts[row + 1]
        if not adds:
            sums[:] = 0
        rest = stop - (stop - starts[row]) % 4
        for k in range(starts[row], rest, 4):  # four at a time, to load and store the sums less
            a, b, c, d = values[k], values[k + 1], values[k + 2], values[k + 3]
            p, q = right[columns[k]], right[columns[k + 1]]
            r, s = right[columns[k + 2]], right[columns[k + 3]]
            for j in range(sums.size):
                sums[j] = sums[j] + a * p[j] + b * q[j] + c * r[j] + d * s[j]
        for k in range(rest, stop):
            a, p = values[k], right[columns[k]]
            for j in range(sums.size):
                sums[j] += a * p[j]


@kernel
def log_products(
    a: Array, b: Array, factors: Array, rows: Indices, which: Indices, out: Array
) -> None:
    """log Π(a[row] + b[row]·factors[i]) for pairs of a row and an i. Rows are whole vectors.

    The result is not finite if the product left the range of floats on the way.
    """
    width, lanes = a.shape[1], simd.local_array(WIDTH)
    for pair in range(len(out)):
        at, there = rows[pair] * width, which[pair] * width
        products = lows = simd.full(1.0)
        for j in range(0, width, WIDTH):
            terms = multiply_add(load(b, at + j), load(factors, there + j), load(a, at + j))
            products *= terms
            lows = simd.minimum(simd.minimum(products, terms), lows)
        store(lanes, 0, products)
        product, lowest = 1.0, simd.smallest(lows)
        for lane in range(WIDTH):
            product *= lanes[lane]
            lowest = min(lowest, product)
        out[pair] = math.log(product) if lowest > _LEAST_PRODUCT else math.nan


@inline
def _sum_strip(left: Csr, row: int, tile: Array, adds: bool, out: Array, at: int) -> None:
    """Write or add a row of ``left @ tile`` to the strip of `out` that starts at `at`."""
    a = b = c = d = simd.full_like(out, 0.0)
    if adds:
        a, b = load_native(out, at), load_native(out, at + WIDTH)
        if simd.is_single(a):
            c, d = load_native(out, at + 2 * WIDTH), load_native(out, at + 3 * WIDTH)
    for k in range(np.uint64(left.starts[row]), np.uint64(left.starts[row + 1])):
        value, j = left.values[k], left.columns[k] * (4 if simd.is_single(a) else 2) * WIDTH
        a = multiply_add(value, load_native(tile, j), a)
        b = multiply_add(value, load_native(tile, j + WIDTH), b)
        if simd.is_single(a):
            c = multiply_add(value, load_native(tile, j + 2 * WIDTH), c)
            d = multiply_add(value, load_native(tile, j + 3 * WIDTH), d)
    store(out, at, a)
    store(out, at + WIDTH, b)
    if simd.is_single(a):
        store(out, at + 2 * WIDTH, c)
        store(out, at + 3 * WIDTH, d)


@kernel
def multiply_strips(
    left: Csr,
    right: Array,
    is_transposed: bool,
    strips: tuple[int, int],
    adds: bool,
    room: Array,
    out: Array,
) -> None:
    """Write or add some strips of the product of a CSR matrix and `right`, or its transpose.

    Each strip of the right factor is first copied to a tile in `room`, which is aligned and fits in
    a fast cache. The last strip overlaps the one before, so threads may not share out the strips
    to add.
    """
    depth, width = right.shape[1 if is_transposed else 0], out.shape[1]
    size = STRIP_BYTES // out.itemsize
    tile = simd.aligned(room)
    for strip in range(*strips):
        j = min(strip * size, width - size)
        if is_transposed:
            for i in range(0, size, SQUARE):
                for start in range(0, depth, SQUARE):
                    k = min(start, depth - SQUARE)
                    simd.transpose_square(
                        SQUARE, (right, (j + i) * depth + k, depth), (tile, k * size + i, size)
                    )
        else:
            for k in range(depth):
                for i in range(0, size, WIDTH):
                    store(tile, k * size + i, load_native(right, k * width + j + i))
        for k in range(depth if adds else 0):
            for i in range(strip * size - j):  # the overlap has been added already
                tile[k * size + i] = 0
        for row in range(left.starts.size - 1):
            _sum_strip(left, row, tile, adds, out, row * width + j)


def draw_bits(chances: Array, rng: np.random.Generator, out: Array) -> None:
    """Write a 1 with each chance, and otherwise 0. NumPy's generators take ten times as long."""
    _draw_bits(chances, key_from(rng), out)


@kernel
def _draw_bits(chances: Array, key: np.uint64, out: Array) -> None:
    for i in range(chances.size):
        out[i] = uniform(key, i) < chances[i]


@kernel
def tally(block: Array, weights: Array, origin: Array, out: Array) -> None:
    """Each column's weight, sum, sum of squares, low, high and weight of zeros.

    The sums are about an origin, and NaN counts for nothing.
    """
    counts, sums, squares, lows, highs, zeros = out[0], out[1], out[2], out[3], out[4], out[5]
    for i in range(block.shape[0]):
        weight = weights[i]
        for j in range(block.shape[1]):
            value = np.float64(block[i, j])
            gap = value - origin[j] if value == value else 0.0
            counts[j] += weight if value == value else 0.0
            sums[j] += weight * gap
            squares[j] += weight * gap * gap
        for j in range(block.shape[1]):
            value = np.float64(block[i, j])
            lows[j] = value if value < lows[j] else lows[j]
            highs[j] = value if value > highs[j] else highs[j]
            zeros[j] += weight if value == 0 else 0.0


@kernel
def compare(batch: Array, other: Array, sums: Array) -> None:
    """Add up each column's differences in `sums[0]`, and their squares in `sums[1]`."""
    for i in range(batch.shape[0]):
        for j in range(batch.shape[1]):
            difference = batch[i, j] - other[i, j]
            sums[0, j] += difference
            sums[1, j] += difference * difference


@kernel
def weigh_means(means: Array, centre: Array, factors: Array, sums: Array) -> None:
    """Centre hidden means, and multiply each row by `factors[0]`.

    `sums[0]` gains the columns as they were, and `sums[1]` the new rows times `factors[1]`.
    """
    for i in range(means.shape[0]):
        factor, length = factors[0, i], factors[1, i]
        for j in range(means.shape[1]):
            mean = means[i, j]
            means[i, j] = weighed = (mean - centre[j]) * factor
            sums[0, j] += mean
            sums[1, j] += weighed * length


@kernel
def update_weights(
    weights: Array,
    velocity: Array,
    sums: Array,
    inside: NDArray[np.uint8] | None,
    gains: Array,
    centre: Array,
    centre_step: Array,
    drift: Array,
    constants: Array,
) -> bool:
    """Take a penalised momentum step on some rows, and say if all weights stay below a limit.

    The step before penalties is a multiple of `sums`, less centre ⊗ centre_step. Each row's step
    and penalties are multiplied by its gain. `sums` is left holding the change, and `drift` gains
    what that adds to the hidden input at the centre. `constants` holds the momentum, that multiple,
    the limit, and then the pairs of a `Shrinkage`. Without `inside`, the outer decay is the only
    penalty, and the loop is compiled without the others.
    """
    momentum, rate, limit = constants[:3]
    decay_out, decay_in, l1_out, l1_in, threshold_out, threshold_in = constants[3:]
    is_bounded = True
    for i in range(weights.shape[0]):
        level, gain = centre[i], gains[i]
        for j in range(weights.shape[1]):
            before = weights[i, j]
            penalty = decay_out * before
            if inside is not None:
                l1 = l1_in if inside[i, j] else l1_out
                penalty = (decay_in if inside[i, j] else decay_out) * before
                penalty += l1 if before > 0 else -l1 if before < 0 else before
            push = rate * sums[i, j] - (level * centre_step[j] + penalty)
            step = momentum * velocity[i, j] + gain * push
            after = before + step
            is_bounded &= abs(after) < limit
            if inside is not None:
                threshold = gain * (threshold_in if inside[i, j] else threshold_out)
                after -= min(max(after, -threshold), threshold)
            velocity[i, j], weights[i, j], sums[i, j] = step, after, after - before
            drift[j] += level * (after - before)
    return is_bounded


@kernel
def update_bias(
    bias: Array, velocity: Array, gradient: Array, rates: Array, drift: Array, constants: Array
) -> bool:
    """Take a momentum step and undo a drift. `constants` holds the momentum and a limit."""
    momentum, limit = constants
    is_bounded = True
    for j in range(bias.size):
        velocity[j] = step = momentum * velocity[j] + rates[j] * gradient[j]
        bias[j] += step - drift[j]
        is_bounded &= abs(bias[j]) < limit
    return is_bounded


@kernel
def step_with_momentum(vector: Array, velocity: Array, gradient: Array, constants: Array) -> None:
    """Descend along the gradient. `constants` holds the rate and the momentum."""
    rate, momentum = constants
    for i in range(vector.size):
        velocity[i] = step = momentum * velocity[i] - rate * gradient[i]
        vector[i] += step


@kernel
def step_with_adam(
    vector: Array, means: Array, squares: Array, gradient: Array, constants: Array
) -> None:
    """Update the gradient's running mean and mean square, and step by their ratio."""
    rate, mean_share, square_share, square_weight, epsilon = constants
    rate, epsilon = rate * np.sqrt(square_weight), epsilon * np.sqrt(square_weight)
    for i in range(vector.size):
        slope = gradient[i]
        means[i] = mean = means[i] + mean_share * (slope - means[i])
        squares[i] = square = squares[i] + square_share * (slope * slope - squares[i])
        vector[i] -= rate * mean / (np.sqrt(square) + epsilon)
