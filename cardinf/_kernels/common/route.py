"""What a route provides. Each of its solvers is ``solver(batch, task, out, operand)``.

For each row of the task that is not yet solved, a solver either writes `out[row]` and sets
`solved[row]`, or leaves the row to the next route. `operand` is the query's own argument, such as a
cotangent. For marginals and messages it is None, or an array that receives log Z as an `Anchor`.
For samples, `out` starts as zeros.

Losses divide by μ(1 - μ). So the error of a marginal must be small beside that, and the error of
a gradient small beside Σ|g|·μ(1 - μ).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..numerics.arrays import Flags, Floats


class Traits(NamedTuple):
    """All that routing knows about some rows."""

    n: int
    low: Any  # the fewest units on, for all rows or for each
    high: Any  # the most, likewise
    form: Any  # of the potential, likewise
    itemsize: int  # of the logits
    width: int  # the last axis of the result
    is_alone: bool  # one row of a compiled caller, with no others to share a vector


class Task(NamedTuple):
    """One thread's share of the rows, and its memory."""

    start: int
    stop: int
    solved: Flags  # for the whole batch
    shifts: Floats  # for each row, the tilt that the series found in an earlier query, or NaN
    scratch: Floats
    is_alone: bool  # as in `Traits`


class Solver(NamedTuple):
    """A route's kernel for one query, which needs `scratch_size(traits, buffers)` floats."""

    kernel: Callable[..., None]
    scratch_size: Callable[[Traits, int], int]
    buffers: int
    in_float32: Callable[[Traits], Any] | None  # the rows of a batch to try with such scratch first


def solver(
    scratch_size: Callable[[Traits, int], int],
    buffers: int,
    in_float32: Callable[[Traits], Any] | None = None,
) -> Callable[[Callable[..., None]], Solver]:
    """Declare that a kernel answers the query that it is named after, and the room it needs."""
    return lambda kernel: Solver(kernel, scratch_size, buffers, in_float32)


class Route(NamedTuple):
    """A way to answer some queries. Python and compiled code both call its functions."""

    name: str
    applies: Callable[[Traits], Any]
    cost: Callable[[Traits], Any]  # about the nanoseconds that a row takes
    solvers: dict[str, Solver]  # by query
    takes_one_row: bool  # worth compiling into the callers that have only one
