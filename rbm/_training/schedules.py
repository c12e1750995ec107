"""Settings that may change from one epoch to the next."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from .._data.rows import refuse_masked
from .._linalg.arrays import Array

Schedule: TypeAlias = float | Sequence[float] | Array | Callable[[int], float]

USUAL_EPOCHS = 50


def tabulate(
    schedule: Schedule | Literal["auto"],
    name: str,
    n_epochs: int | Literal["auto"],
    *,
    below: float = np.inf,
) -> Array | None:
    """A schedule's values, or None for "auto". A callable gets epochs 0 to `n_epochs` - 1."""
    if isinstance(schedule, str):
        return None
    if callable(schedule):
        n_epochs = USUAL_EPOCHS if isinstance(n_epochs, str) else n_epochs
        schedule = [schedule(epoch) for epoch in range(max(1, n_epochs))]
    refuse_masked(schedule, name)
    values = np.atleast_1d(schedule)
    if values.dtype.kind not in "iuf" or values.ndim != 1 or not values.size:
        raise ValueError(
            f"{name} must be a number, a non-empty list of numbers, or a function from the epoch "
            f"to a number"
        )
    if (bad := np.flatnonzero(~((values >= 0) & (values < below)))).size:
        raise ValueError(
            f"{name} is {values[bad[0]]} at epoch {bad[0]}; keep it in the range [0, {below:g})"
        )
    return values.astype(np.float64)


def value_at(values: Array | None, epoch: int, auto: float) -> float:
    """The value for an epoch. The last one holds for ever."""
    return auto if values is None else float(values[min(epoch, len(values) - 1)])
