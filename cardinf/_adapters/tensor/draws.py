"""Exact draws: a count for the whole row, split again and again down the product tree."""

from .library import Library, Tensor
from .rows import Rows
from .tables import Tables
from .tilt import tilt
from .tree import ALL, LEFT, RIGHT, Level, grow, interleave, leaves_of, padded, pick
from .weights import Weights, split


def draw(rows: Rows, seed: Tensor, n_draws: int) -> Tensor:
    """States of shape (..., n_draws, n)."""
    library, logits = rows[:2]
    if rows.table is None:
        levels, counts = _under_bounds(rows)
    else:
        tables = Tables(rows)
        levels, counts = tables.levels, tables.counts.at((None, ALL))
    shape = (*counts.exponent.shape[:-2], n_draws, 1 << (len(levels) - 1), 1)
    chances = 1 - library.uniform(seed, shape, logits.dtype)
    by_draw = (None, ALL, ALL)
    count = levels[-1].first[..., None, :, :]
    count = count + _choose(library, counts.at(by_draw), chances[..., :1, :])
    for level in levels[-2::-1]:
        weights, first, n_parents = level.weights.at(by_draw), level.first, count.shape[-2]
        first_left, first_right = first[..., None, 0::2, :], first[..., None, 1::2, :]
        rests = count - first_left - first_right - library.arange(weights.value.shape[-1])
        splits = weights.at(LEFT).times(pick(library, weights.at(RIGHT), rests))
        left = first_left + _choose(library, splits, chances[..., n_parents : 2 * n_parents, :])
        count = interleave(library.xp, left, count - left)
    return count[..., : logits.shape[-1], 0]


def _under_bounds(rows: Rows) -> tuple[list[Level], Weights]:
    """The tree of the tilted logits, and the weights of the counts at its root."""
    library, xp, tilted = rows.library, rows.library.xp, tilt(rows)
    logits = padded(library, tilted.logits, -xp.inf)
    leaves = leaves_of(library, *split(library, logits))
    levels = grow(library, leaves, rows.most, library.sigmoid(logits))
    weights, first = levels[-1]
    counts = first[..., 0, :] + library.arange(weights.value.shape[-1])
    is_allowed = (counts >= rows.low) & (counts <= rows.high)
    logs = xp.where(is_allowed, tilted.shift * (tilted.edge - counts), -xp.inf)
    whole, rest = split(library, logs[..., None, :])
    return levels, weights.times(Weights(whole, xp.exp(rest)))


def _choose(library: Library, weights: Weights, chances: Tensor) -> Tensor:
    """The first place where the running total reaches a share in (0, 1] of the whole.

    A parallel sum can step up by rounding at a weight of 0, so those are passed over.
    """
    xp, values = library.xp, weights.aligned(library.xp).value
    running = xp.where(values > 0, values.cumsum(-1), 0.0)
    is_reached = running >= chances * xp.amax(running, -1)[..., None]
    width = values.shape[-1]
    return xp.amin(xp.where(is_reached, library.arange(width), width), -1)[..., None]
