"""Count factors: a potential on a weighted sum of variables, or of those in one state."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ...._checks import Shape, as_real_array, first_index
from ...._kernels.common.rows import FLAT, describe_all
from ...._kernels.numerics.arrays import Floats, Integers
from ...._potentials import (
    Bounds,
    PotentialLike,
    UpperBound,
    batch_shape_of,
    matched_rows,
    resolve_potential,
)
from ...._runtime.memory import require_memory
from ..arrays import ANY_STATE, OWN_LEVELS, Parameters
from ..beliefs import Beliefs
from ..naming.alignment import Axis, aligned
from ..naming.domain import MOST_VALUE, UNKNOWN
from ..naming.names import require_order
from ..naming.variables import Variables, axes_over
from .block import Block, Place, spread

MOST_TOTAL = 2**31 - 1  # in units


@dataclass(slots=True, eq=False)
class Count(Block):
    """One count factor. `parameters` is its potential: `Bounds`, a table or None.

    The totals that can occur are `least` plus a multiple of `unit`, and the flat arrays see only
    that multiple. They do not see variables that cannot move it.
    """

    largest: int  # the largest total
    least: int = 0
    unit: int = 1
    weights: Integers | None = None
    state: Hashable | None = None
    # As in `States`, for each variable or for all. OWN_LEVELS counts from the first of `levels`.
    strides: Integers | int = 1
    targets: Integers | int = ANY_STATE
    levels: tuple[int, ...] = ()
    is_plain: bool = True  # it counts how many binary variables are on

    @classmethod
    def add(
        cls,
        variables: Variables,
        names: Iterable[Hashable],
        potential: PotentialLike,
        weights: ArrayLike | None,
        state: Hashable | None,
    ) -> Self:
        """Check a count factor."""
        members = variables.scope(names)
        block = cls("cardinality", members, None, members.size, state=state)
        if weights is not None:
            if np.ndim(weights):
                require_order(names)
            weights = aligned(
                weights,
                "weights",
                lambda: axes_over(variables.names_of(members), members.shape, names),
            )
            block.weights = _check_weights(weights, members.shape)
        if weights is not None or state is not None or variables.has_categorical:
            block._weigh(variables)
        block.parameters, batch = block.check(
            aligned(potential, "potential", lambda: block.axes(variables))
        )
        if batch:
            raise ValueError(
                f"potential has batch shape {batch}, but a factor has one potential; "
                f"call add_cardinality once for each, or pass a batch as parameters= to a query"
            )
        return block

    def _weigh(self, variables: Variables) -> None:
        """Write each variable's value as origin + pitch·level, with levels from 0 to a top."""
        origins, pitches, tops, targets = np.zeros((4, self.members.size), np.int64)
        for domain, own in variables.by_domain(self.members):
            if self.state is not None:
                if (index := domain.index_of(self.state, prefers_label=True)) == UNKNOWN:
                    raise ValueError(
                        f"state must be {domain.describe()} for "
                        f"{variables.name_of(self.members[own[0]])}, not {self.state!r}; count "
                        f"only the variables that have it"
                    )
                pitches[own], tops[own], targets[own] = 1, 1, index
                continue
            values = np.arange(domain.size) if domain.values is None else domain.values
            pitch = np.gcd.reduce(values - values.min()) or 1
            levels = (values - values.min()) // pitch
            origins[own], pitches[own], tops[own] = values.min(), pitch, levels.max()
            if np.array_equal(levels, np.arange(domain.size)):
                targets[own] = ANY_STATE
            elif domain.size == 2:
                targets[own] = levels.argmax()
            else:
                targets[own] = OWN_LEVELS - len(self.levels)
                self.levels += tuple(levels.tolist())
        weights = np.ones_like(tops) if self.weights is None else self.weights
        if (reach := weights @ (abs(origins) + 1.0 * pitches * tops)) > MOST_VALUE:
            raise ValueError(f"the count can reach {reach:.3g}, past 2**53; use a coarser unit")
        self.unit = int(np.gcd.reduce(weights * pitches)) or 1
        strides = weights * pitches // self.unit
        if (total := int(strides @ tops)) > MOST_TOTAL:
            raise ValueError(
                f"the count can reach {total * self.unit:.3g} in steps of {self.unit}, but may "
                f"take up to {MOST_TOTAL:,} steps; round the weights to a coarser unit"
            )
        self.least, self.strides, self.targets = int(weights @ origins), strides, targets
        self.largest = self.least + total * self.unit
        self.is_plain = (
            not variables.are_categorical(self.members).any()
            and bool(np.all(abs(targets) == 1))
            and bool(strides.max(initial=0) <= 1)
        )

    @property
    def n_factors(self) -> int:
        """Just one."""
        return 1

    @property
    def first(self) -> int:
        """The total that a table or a belief starts with."""
        return min(0, self.least)

    @property
    def shape(self) -> Shape:
        """An entry for each total."""
        return (self.largest - self.first + 1,)

    @property
    def total(self) -> int:
        """The largest total in the flat arrays, which count in units from `least`."""
        return (self.largest - self.least) // self.unit

    @property
    def scope(self) -> Integers:
        """The variables that count."""
        return self.members if self.weights is None else self.members[self.weights > 0]

    def links(self, n_levels: int) -> tuple[Integers, Integers]:
        """The strides and targets for `scope`, if `levels` are stored after so many others."""
        strides, targets = np.asarray(self.strides), np.asarray(self.targets)
        targets = np.where(targets <= OWN_LEVELS, targets - n_levels, targets)
        return strides[strides > 0], targets[strides > 0]

    def axes(self, names: Variables) -> list[Axis]:
        """The totals."""
        require_memory(100 * self.shape[0], "the potential", "pass a function of the total")
        return [Axis("totals", [range(self.first, self.largest + 1)])]

    def aligned(self, value: Any, names: Variables, cases: Axis) -> Any:
        """Align a new potential. Bounds keep the labels of the Series that they came from."""
        if isinstance(value, Bounds) and cases.keys:
            return matched_rows(value, (cases.keys[0], None))
        return Block.aligned(self, value, names, cases)

    def check(self, value: Any) -> tuple[Bounds | Floats | None, Shape]:
        """Check a new potential."""
        (size,), given = self.shape, value
        if callable(given):
            value = (lambda totals: given(totals + self.first)) if self.first else given
        elif size != self.members.size + 1 and not (value is None or isinstance(value, Bounds)):
            shape = as_real_array(value, "potential").shape
            if shape and shape[-1] != size:
                raise ValueError(
                    f"potential has length {shape[-1]}, but needs {size} entries, one for each "
                    f"total from {self.first} to {self.largest}; or pass a function of the total"
                )
        potential = resolve_potential(value, size - 1)
        return potential, batch_shape_of(potential)

    def write(
        self, value: Bounds | Floats | None, batch: Shape, place: Place, target: Parameters
    ) -> None:
        """Put the potential in its place. Bounds have a table of zeros."""
        total, row = self.total, place.row
        table, bounds = target.values[:, place.start : place.start + total + 1], target.bounds
        if isinstance(value, np.ndarray):
            rows = value[..., self.least - self.first :: self.unit]
            if rows.ndim > 1:
                rows = np.broadcast_to(rows, (*batch, total + 1))
            table[:] = rows = np.ascontiguousarray(rows).reshape(-1, total + 1)
            rows.setflags(write=False)  # as the engine's tables are
            bounds[:, row] = describe_all(rows)
            return
        if isinstance(self.parameters, np.ndarray):
            table[:] = 0.0
        low = self.least if value is None or isinstance(value, UpperBound) else value.low
        high = self.largest if value is None else value.high
        low, high = -((self.least - low) // self.unit), (high - self.least) // self.unit
        if isinstance(low, int) and isinstance(high, int):
            bounds[:, row] = max(low, 0), min(high, total), FLAT
        else:
            ends = np.maximum(low, 0), np.minimum(high, total), FLAT
            bounds[:, row] = np.stack([np.broadcast_to(end, batch).ravel() for end in ends], axis=1)

    def belief(self, beliefs: Beliefs, place: Place) -> Floats:
        """The probability of each total."""
        n_rows = len(beliefs.values)
        require_memory(16 * n_rows * self.shape[0], "the belief", "use a coarser unit")
        entries = beliefs.values[:, None, place.start : place.start + self.total + 1].copy()
        belief, own = np.zeros((n_rows, *self.shape)), np.array([place.factors])
        belief[:, self.least - self.first :: self.unit] = beliefs.add_deferred(own, entries)[:, 0]
        return belief


def _check_weights(value: ArrayLike, shape: Shape) -> Integers:
    weights = spread(value, shape, "weights", "names")
    is_whole = (weights >= 0) & (weights <= MOST_VALUE) & (weights == np.floor(weights))
    if not is_whole.all():
        index = first_index(~is_whole)
        raise ValueError(
            f"weights must be whole numbers from 0 up, but holds {weights[index]} at {index}; "
            f"choose a unit, such as cents, and round to it"
        )
    return weights.astype(np.int64)
