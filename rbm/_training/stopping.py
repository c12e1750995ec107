"""Holding rows out of training, to tell when to stop."""

import numpy as np
from numpy.typing import NDArray

from .._data.rows import Rows
from .._linalg.arrays import Indices


def choose_held(labels: Indices, fraction: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Which rows to validate on. Each class gives its share, rounded down."""
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    sizes = np.bincount(labels)
    rank = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    is_held = np.empty(len(labels), np.bool_)
    is_held[order] = rank < np.repeat(np.floor(sizes * fraction), sizes)
    return is_held


def hold_out(
    data: Rows, labels: Indices, fraction: float, rng: np.random.Generator
) -> tuple[Rows, Rows | None]:
    """Rows to train on and to validate on, if there are enough, of those that have any weight."""
    among = slice(None) if data.weights is None else data.weights > 0
    is_held = np.zeros(len(data), np.bool_)
    is_held[among] = choose_held(labels[among], fraction, rng)
    return (data.weighted(~is_held), data.weighted(is_held)) if is_held.any() else (data, None)
