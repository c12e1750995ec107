"""A distribution and a query's argument as four arrays, of any library.

Each has batch axes that broadcast, and one axis of its own.
"""

from collections.abc import Callable
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._distribution import Cardinality
from .._potentials import Bounds, potential_table

Array = TypeVar("Array")
TensorMethod: TypeAlias = Literal["auto", "chain", "tensor"]
TorchMethod: TypeAlias = Literal[TensorMethod, "triton"]

NO_LIMIT = 2**31 - 128  # JAX's integers have 32 bits, and float32 holds this exactly
UNSOUND = -2  # stands for a bound that would have been refused, had it been readable
UNSOUND_BOUNDS = "a bound must be a whole number, and low at most high; round it, or swap them"
# Which bad rows raise: none, all, or all but those that have overflowed. Those give NaN, as a loss
# scaler expects: they hold NaN, or have no allowed state and a logit of +inf.
LENIENT, STRICT, TRAINING = range(3)


class Operands(NamedTuple, Generic[Array]):
    """A distribution, whose potential is the table within the bounds, and a query's argument."""

    logits: Array
    table: Array | None = None
    bounds: Array | None = None  # (..., 2)
    argument: Array | None = None

    def with_argument(self, argument: Any) -> "Operands[Any]":
        """The same distribution. torch cannot compile `_replace`."""
        return Operands(self.logits, self.table, self.bounds, argument)


class Request(NamedTuple):
    """All of a query that is not an array."""

    name: str
    method: TorchMethod = "auto"
    strict: int = LENIENT
    size: int = 0  # how many draws
    most: int = NO_LIMIT  # no row's upper bound is above it, if there are bounds
    nan_if_infeasible: bool = False  # a row with no allowed state gives NaN, but for its log Z

    def following(self, name: str) -> "Request":
        """Another query of the same distribution, for a gradient formula."""
        return Request(name, self.method, LENIENT, 0, self.most, self.nan_if_infeasible)


class Backend(NamedTuple):
    """An array library."""

    xp: Any  # torch or jax.numpy
    ask: Callable[[str, Operands[Any]], Any]  # a differentiable query that raises for no row
    counts: Callable[[Any], Any]  # 0, ..., n beside some logits
    widened: Callable[[Any], Any] = np.asarray  # half precision as float32


def aligned(operands: Operands[Any]) -> Operands[Any]:
    """The operands with one rank, so that a mapped axis can go in front of them all."""
    rank = max(part.ndim for part in operands if part is not None)
    parts: list[Any] = [
        part if part is None or part.ndim == rank else part[(None,) * (rank - part.ndim)]
        for part in operands
    ]
    return Operands(*parts)


def as_bounds(pairs: NDArray[Any]) -> Bounds:
    """From an array of shape (..., 2). Plain integers are quicker to check."""
    return Bounds(*(pairs.flat if pairs.size == 2 else np.moveaxis(pairs, -1, 0)))


def pair_up(xp: Any, low: Any, high: Any) -> Any:
    """Bounds as one array. Those that allow no count become -1 to -1, unless one is UNSOUND."""
    least = xp.minimum(low, high)
    is_empty, mark = (low > high) | (least == UNSOUND), least.clip(max=-1)
    return xp.stack([xp.where(is_empty, mark, low), xp.where(is_empty, mark, high)], -1)


def unsound_bounds(name: str, operands: Operands[Any]) -> Any:
    """Which rows of a query's potential or event have unsound bounds; False if it has no bounds."""
    is_unsound = False
    for pairs in operands.bounds, operands.argument if name == "bounds_log_prob" else None:
        is_unsound = is_unsound if pairs is None else (pairs[..., 0] == UNSOUND) | is_unsound
    return is_unsound


def distribution(operands: Operands[NDArray[Any]], method: TorchMethod) -> Cardinality:
    """The distribution that the operands describe."""
    logits, table, bounds, _ = operands
    potential: Any = table
    if bounds is not None:
        potential = as_bounds(bounds)
        if table is not None:
            potential = table + potential_table(potential, logits.shape[-1])
    return Cardinality(logits, potential, method="chain" if method == "chain" else "auto")


def counts_within(backend: Backend, logits: Any, bounds: Any) -> Any:
    """Which counts the bounds allow."""
    counts = backend.counts(logits)
    return (counts >= bounds[..., :1]) & (counts <= bounds[..., 1:])


def dense_table(backend: Backend, operands: Operands[Any]) -> Any:
    """The potential as one table."""
    logits, table, bounds, _ = operands
    xp, counts = backend.xp, backend.counts(logits)
    table = xp.zeros_like(counts, dtype=logits.dtype) if table is None else table
    if bounds is None:
        return table
    table = xp.where(counts_within(backend, logits, bounds), table, -xp.inf)
    return xp.where(bounds[..., :1] == UNSOUND, xp.nan, table)


def pack(xp: Any, by_unit: Any, by_count: Any) -> Any:
    """One argument of length 2n + 1, for a second distribution or a score."""
    batch = xp.broadcast_shapes(by_unit.shape[:-1], by_count.shape[:-1])
    parts = [xp.broadcast_to(part, (*batch, part.shape[-1])) for part in (by_unit, by_count)]
    return xp.concatenate(parts, -1)


def unpack(xp: Any, packed: Any, *, is_flat: bool) -> Operands[Any]:
    """A second distribution. If it is flat, its table was made from bounds, which it gets back."""
    n = packed.shape[-1] // 2
    logits, table = packed[..., :n], packed[..., n:]
    if not is_flat:
        return Operands(logits, table)
    low = ((is_allowed := table == 0).cumsum(-1) == 0).sum(-1)
    return Operands(logits, None, pair_up(xp, low, low + is_allowed.sum(-1) - 1))


def unbroadcast(gradient: Any, operand: Any) -> Any:
    """Sum a gradient over the axes along which its operand, of the same rank, was repeated."""
    axes = tuple(i for i, length in enumerate(operand.shape) if length != gradient.shape[i])
    return gradient.sum(axes).reshape(operand.shape) if axes else gradient
