"""What the tensor route asks of an array library."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

Tensor: TypeAlias = Any


class Library(NamedTuple):
    """A namespace, and the few operations that torch and JAX spell differently."""

    xp: Any
    integer: Any  # the dtype of indices
    widest: Any  # float64, unless the device lacks it
    cast: Callable[[Tensor, Any], Tensor]
    arange: Callable[[int], Tensor]
    sigmoid: Callable[[Tensor], Tensor]
    largest: Callable[[Tensor, int], Tensor]  # so many of each row, in falling order
    take: Callable[[Tensor, Tensor], Tensor]  # along the last axis; the others broadcast
    uniform: Callable[[Tensor, tuple[int, ...], Any], Tensor]  # in [0, 1): seed, shape, dtype


def total(values: Tensor) -> Tensor:
    """The sum of each row."""
    return values.sum(-1)[..., None]


def stored(xp: Any, *arrays: Tensor) -> list[Tensor]:
    """The same arrays, of one shape. torch's compiler would otherwise inline them in every use."""
    stacked = xp.stack(arrays)
    return [stacked[i] for i in range(len(arrays))]
