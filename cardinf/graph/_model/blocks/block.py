"""What the records of all kinds of variable and factor share."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ...._checks import Shape, as_real_array, first_index, frozen_copy
from ...._kernels.numerics.arrays import Floats, Integers
from ..arrays import Parameters
from ..beliefs import Beliefs
from ..naming.alignment import Axis, aligned
from ..naming.variables import Variables

Kind: TypeAlias = Literal["unary", "categorical", "edges", "table", "tables", "cardinality"]


@dataclass(frozen=True, slots=True, order=True)  # JAX sorts the keys of a dict
class Handle:
    """Stands for what one `add_*` call added, in `Inference.belief` and in `parameters=`.

    It stays valid in copies and pickles of its graph.

    Attributes
    ----------
    kind : {"unary", "categorical", "edges", "table", "tables", "cardinality"}
    """

    kind: Kind
    _key: bytes = field(default_factory=lambda: os.urandom(12), repr=False)


class Place(NamedTuple):
    """Where a block lies in the flat arrays."""

    start: int  # of its parameters, in the logits or in the values
    factors: Integers | int = 0  # the number of each, or of the first if they are consecutive
    row: int = 0  # of a count factor's bounds


@dataclass(slots=True, eq=False)
class Block(ABC):
    """What one `add_*` call added, checked and copied."""

    kind: Kind
    members: Integers  # the variables, shaped as their names were
    parameters: Any

    @property
    def shape(self) -> Shape:
        """The shape of the belief, and of the parameters without batch axes."""
        shape: Shape = self.parameters.shape
        return shape

    @property
    def n_factors(self) -> int:
        """How many factors it holds."""
        return 0

    @abstractmethod
    def axes(self, names: Variables) -> list[Axis]:
        """What the axes of the parameters run over."""

    def aligned(self, value: Any, names: Variables, cases: Axis) -> Any:
        """New parameters in the block's order. A batch of them follows the cases."""
        return aligned(value, "a parameter", lambda: [cases, *self.axes(names)])

    @abstractmethod
    def check(self, value: Any) -> tuple[Any, Shape]:
        """Check new parameters. Return them, and their batch shape."""

    @abstractmethod
    def write(self, value: Any, batch: Shape, place: Place, target: Parameters) -> None:
        """Put checked parameters into the rows of a batch of this shape."""

    @abstractmethod
    def belief(self, beliefs: Beliefs, place: Place) -> Floats:
        """The gradient of log Z, as a new array with a row for each row of the batch."""

    def batch_of(self, array: Floats) -> Shape:
        """The batch shape of new parameters: the axes that lead the block's own."""
        return array.shape[: array.ndim - len(self.shape)]

    def as_rows(self, array: Floats, batch: Shape) -> Floats:
        """Parameters as (rows, entries), where one row may stand for all."""
        if self.batch_of(array):
            return np.broadcast_to(array, batch + self.shape).reshape(-1, self.parameters.size)
        return array.reshape(1, -1)


def spread(
    value: ArrayLike, shape: Shape, name: str, of: str, *, has_batch: bool = False
) -> Floats:
    """A private float64 copy, broadcast to a shape that any batch axes lead."""
    array = as_real_array(value, name)
    batch = array.shape[: max(0, array.ndim - len(shape))] if has_batch else ()
    try:
        spread = np.broadcast_to(array, batch + shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {array.shape}, which does not fit {of} of shape {shape}; "
            f"give one value for each, or one for all" + ", after any batch axes" * has_batch
        ) from None
    return frozen_copy(spread, np.float64, name)


def require_below_infinity(values: Floats, name: str, purpose: str) -> None:
    """Refuse NaN and +inf."""
    if values.size and not values.max() < np.inf:
        raise ValueError(
            f"{name} holds NaN or +inf at {first_index(~(values < np.inf))}; "
            f"each must be finite, or -inf to {purpose}"
        )
