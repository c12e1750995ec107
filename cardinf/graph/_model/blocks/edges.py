"""Edges between binary variables. Those between the same two are merged into one factor."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...._checks import Shape
from ...._kernels.numerics.arrays import Floats, Integers
from ..arrays import Parameters, running_starts
from ..beliefs import Beliefs
from ..colouring import colour
from ..naming.alignment import Axis, aligned
from ..naming.names import require_order
from ..naming.variables import Variables
from .block import Block, Place, require_below_infinity, spread

ENTRIES, BOTH_ON = 4, 3  # of an edge's table


@dataclass(slots=True, eq=False)
class Edges(Block):
    """Pairs of variables, with a weight each."""

    @classmethod
    def add(
        cls, variables: Variables, pairs: Iterable[Iterable[Hashable]], weights: ArrayLike
    ) -> Self:
        """Check pairs of variables and their weights."""
        members = variables.scopes(pairs, "pairs", 2)
        first, second = members.reshape(-1, 2).T
        variables.refuse_repeats(
            first[first == second], "one pair; add that weight to its logit instead"
        )
        if variables.has_categorical and (wrong := variables.are_categorical(members)).any():
            raise ValueError(
                f"edges join binary variables, but {variables.name_of(members[wrong][0])} is "
                f"categorical; use add_tables, with an entry for each pair of states"
            )
        weights = aligned(weights, "weights", lambda: variables.axes_over_rows(members, pairs))
        values = spread(weights, members.shape[:-1], "weights", "pairs")
        if np.ndim(weights):
            require_order(pairs)
        require_below_infinity(values, "weights", "forbid both ends being on")
        return cls("edges", members, values)

    @property
    def n_factors(self) -> int:
        """One for each pair."""
        return self.members.size // 2

    def axes(self, names: Variables) -> list[Axis]:
        """The pairs."""
        return names.axes_over_rows(self.members)

    def check(self, value: Any) -> tuple[Floats, Shape]:
        """Check new weights."""
        weights = spread(value, self.shape, "weights", "pairs", has_batch=True)
        require_below_infinity(weights, "weights", "forbid both ends being on")
        return weights, self.batch_of(weights)

    def write(self, value: Floats, batch: Shape, place: Place, target: Parameters) -> None:
        """Add the weights to those of the merged edges."""
        if not self.parameters.size:
            return
        entries, rows = ENTRIES * place.factors + BOTH_ON, self.as_rows(value, batch)
        flat = entries + target.values.shape[1] * np.arange(len(target.values))[:, None]
        values = target.values.reshape(-1)
        np.add.at(values, flat.ravel(), np.broadcast_to(rows, flat.shape).ravel())
        if not values[flat].max(initial=0) < np.inf:
            raise ValueError("the weights of a repeated pair overflow when added; scale them down")

    def belief(self, beliefs: Beliefs, place: Place) -> Floats:
        """The probability that both ends are on."""
        edges = np.asarray(place.factors)
        tables = beliefs.values[:, ENTRIES * edges[:, None] + np.arange(ENTRIES)]
        return beliefs.add_deferred(edges, tables)[:, :, BOTH_ON].copy()


def arrange(blocks: Sequence[Edges], n_variables: int) -> tuple[Integers, Integers, list[Integers]]:
    """The edges' pairs sorted by colour, those colours, and each block's places among them."""
    n, ends = max(1, n_variables), [np.empty(0, np.int64), *(block.members for block in blocks)]
    u, v = np.concatenate(ends, axis=None).reshape(-1, 2).T
    keys = np.minimum(u, v) * n + np.maximum(u, v)
    keys, edge_of = np.unique(keys, return_inverse=True)
    pairs = np.stack(np.divmod(keys, n), axis=1, dtype=np.int32)
    colours = colour(np.arange(0, pairs.size + 1, 2), pairs.reshape(-1), n)
    order, place = colours.argsort(kind="stable"), np.empty(keys.size, np.int64)
    place[order] = np.arange(keys.size)
    starts = running_starts(np.array([block.parameters.size for block in blocks]))
    return pairs.take(order, axis=0), colours[order], [*np.split(place[edge_of], starts[1:])[:-1]]
