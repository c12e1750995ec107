"""The product tree: for ever larger groups of units, the weight of each count within the group."""

from typing import NamedTuple

from .library import Library, Tensor
from .tilt import depth_of, half_width
from .weights import Weights

ALL = slice(None)
LEFT, RIGHT = (slice(0, None, 2), ALL), (slice(1, None, 2), ALL)


class Level(NamedTuple):
    """Groups of equal size."""

    weights: Weights  # (..., groups, counts)
    first: Tensor  # the count that each group's weights start at


def padded(library: Library, values: Tensor, fill: float) -> Tensor:
    """Rows lengthened to a power of two."""
    n = values.shape[-1]
    filler = library.xp.full_like(values[..., : (1 << (n - 1).bit_length()) - n], fill)
    return library.xp.concatenate([values, filler], -1)


def leaves_of(library: Library, whole: Tensor, rest: Tensor) -> Weights:
    """The weights of off and on for logits in two parts, with 1 for the likelier."""
    xp, is_on = library.xp, whole > 0
    exponent = xp.stack([(-whole).clip(max=0), whole.clip(max=0)], -1)
    logs = xp.stack([xp.where(is_on, -rest, 0.0), xp.where(is_on, 0.0, rest)], -1)
    return Weights(exponent, xp.exp(logs))


def grow(library: Library, leaves: Weights, most: int, means: Tensor | None = None) -> list[Level]:
    """The levels from the leaves to the root, without the counts above `most`.

    Given the units' means, each group keeps only the counts near its own.
    """
    xp, depth = library.xp, depth_of(library.xp, leaves.value)
    levels = [Level(leaves, library.cast(xp.zeros_like(leaves.value[..., :1]), library.integer))]
    for height in range(1, leaves.value.shape[-2].bit_length()):
        below, first = levels[-1]
        width = below.value.shape[-1]
        full = min(2 * width - 1, most + 1)
        places = library.arange(full)[:, None] - library.arange(width)
        weights = _contract(library, below.at(LEFT), below.at(RIGHT), places)
        first = first[..., 0::2, :] + first[..., 1::2, :]
        if means is not None:
            means = means[..., 0::2] + means[..., 1::2]
            half = int(half_width(min(2**height / 4, most + 1), depth)) + 2
            if (spare := full - (2 * half + 1)) > 0:
                start = (library.cast(means, library.integer)[..., None] - half - first).clip(
                    0, spare
                )
                weights = pick(library, weights, start + library.arange(2 * half + 1))
                first = first + start
        levels.append(Level(weights, first))
    return levels


def outside(library: Library, levels: list[Level], root: Weights) -> Weights:
    """For each leaf's two states, the weight of everything else. The levels must be whole."""
    xp, weights = library.xp, root
    for level in levels[-2::-1]:
        width = level.weights.value.shape[-1]
        places = library.arange(width)[:, None] + library.arange(width)
        left = _contract(library, level.weights.at(RIGHT), weights, places)
        right = _contract(library, level.weights.at(LEFT), weights, places)
        weights = left.merged(right, lambda a, b: interleave(xp, a, b))
    return weights


def interleave(xp: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """One array of groups from the left and the right halves of their parents."""
    *batch, n_parents, width = left.shape
    return xp.stack([left, right], -2).reshape((*batch, 2 * n_parents, width))


def pick(library: Library, weights: Weights, places: Tensor) -> Weights:
    """Each group's weights at its own places, and 0 for those out of range."""
    inside = places.clip(0, weights.value.shape[-1] - 1)
    return weights.each(lambda part: library.take(part, inside)).only(library.xp, inside == places)


def _contract(library: Library, first: Weights, second: Weights, places: Tensor) -> Weights:
    """Σ_j first[j]·second[places[i, j]], for each i."""
    inside = places.clip(0, second.value.shape[-1] - 1)
    terms = first.at((None, ALL)).times(second.at((inside,)).only(library.xp, inside == places))
    return terms.sum(library.xp)
