"""Early stopping: the rows that are held out, and the loop that watches their score."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from .._data.rows import Rows
from .._linalg.arrays import Indices


def stop_early(
    epochs: Iterable[tuple[int, tuple[float, ...]]],
    keep: Callable[[int], object],
    patience: int | None,
    is_starting: Callable[[int], bool] = lambda _: False,
    best: tuple[float, ...] | None = None,
) -> None:
    """Run numbered epochs until `patience` of them have lowered none of their losses.

    `keep` is called after each that is the best so far, by the losses in their order. Patience
    does not count while training `is_starting`. `best` holds the losses before the first epoch.
    """
    lowest, last_gain = best, None
    for epoch, losses in epochs:
        if lowest is None or np.less(losses, lowest).any() or is_starting(epoch):
            last_gain = epoch
        elif last_gain is None:
            last_gain = epoch - 1
        lowest = losses if lowest is None else tuple(np.minimum(losses, lowest))
        if best is None or losses < best:
            best = losses
            keep(epoch)
        if patience is not None and epoch - last_gain >= patience:
            return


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
