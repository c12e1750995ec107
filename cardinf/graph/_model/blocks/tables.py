"""Tables with an entry for each state of their variables, one at a time or many at once."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...._checks import Shape, as_real_array, first_index
from ...._kernels.numerics.arrays import Floats, Integers
from ..arrays import Parameters
from ..beliefs import Beliefs
from ..naming.alignment import Axis, aligned
from ..naming.names import require_order
from ..naming.variables import Variables
from .block import Block, Place, require_below_infinity, spread

MOST_VARIABLES, MOST_ENTRIES = 26, 2**31 - 1


@dataclass(slots=True, eq=False)
class Tables(Block):
    """Factors of one shape. `members` has a row for each; they have a table each, or share one."""

    @classmethod
    def add_one(cls, variables: Variables, names: Iterable[Hashable], log_table: ArrayLike) -> Self:
        """Check a table."""
        require_order(names)
        members = variables.scope(names)[None]
        table = aligned(log_table, "log_table", lambda: _axes(variables, members))
        table = _as_table(table, "log_table")
        _require_few(members.size)
        if table.shape != (shape := tuple(variables.n_states(members[0]).tolist())):
            raise ValueError(
                f"log_table has shape {table.shape}, but {members.size} variables need "
                f"{shape}: one axis for each, indexed by its value"
            )
        return cls("table", members, _copy(table, shape, "log_table"))

    @classmethod
    def add(
        cls, variables: Variables, scopes: Iterable[Iterable[Hashable]], log_tables: ArrayLike
    ) -> Self:
        """Check many tables."""
        members = variables.scopes(scopes, "scopes", None)
        if members.ndim != 2:
            raise ValueError(
                f"scopes has shape {members.shape}, but needs a row for each factor; "
                f"pass scopes.reshape(-1, {members.shape[-1]})"
            )
        tables = aligned(log_tables, "log_tables", lambda: _axes(variables, members, scopes))
        tables = _as_table(tables, "log_tables")
        if members.shape == (0, 0):  # an empty list does not say how long its rows would be
            members = members.reshape(0, tables.ndim - (tables.shape[:1] == (0,)))
        m, k = members.shape
        _require_few(k)
        ranked = np.sort(members, axis=1)
        repeated = ranked[:, 1:][ranked[:, 1:] == ranked[:, :-1]]
        variables.refuse_repeats(repeated, "one row of scopes; list it once")
        if tables.ndim < k or tables.shape[: tables.ndim - k] not in {(), (m,)}:
            raise ValueError(
                f"log_tables has shape {tables.shape}, but scopes of shape {(m, k)} need {k} axes "
                f"for a table that they share, or {k + 1} with a first of {m} for a table each"
            )
        if tables.ndim > k:
            require_order(scopes)
        sizes, shape = variables.n_states(members), tables.shape[tables.ndim - k :]
        if (is_wrong := sizes != shape).any():
            row = first_index(is_wrong)[0]
            raise ValueError(
                f"the tables have shape {shape}, but {variables.describe(members[row])} need "
                f"{tuple(sizes[row].tolist())}; call add_tables once for each shape"
            )
        return cls("tables", members, _copy(tables, tables.shape, "log_tables"))

    @property
    def n_factors(self) -> int:
        """One for each row of `members`."""
        return len(self.members)

    @property
    def table_shape(self) -> Shape:
        """The shape of one factor's table."""
        return self.shape[len(self.shape) - self.members.shape[1] :]

    @property
    def is_shared(self) -> bool:
        """Whether there is one table for all the factors."""
        return len(self.shape) == int(self.members.shape[1])

    def offsets(self, start: int) -> Integers:
        """Where each factor's table lies, if the block's parameters lie at `start`."""
        step = 0 if self.is_shared else math.prod(self.table_shape)
        return start + step * np.arange(len(self.members))

    def strides(self) -> Integers:
        """The stride of each link in its table."""
        shape = self.table_shape
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return np.tile(np.array(strides, np.int32), len(self.members))

    def axes(self, names: Variables) -> list[Axis]:
        """The factors if each has a table, and then the states of each variable."""
        return _axes(names, self.members)[self.is_shared :]

    def check(self, value: Any) -> tuple[Floats, Shape]:
        """Check new tables."""
        array, shape = _as_table(value, "log_table"), self.table_shape
        if array.shape[max(0, array.ndim - len(shape)) :] != shape:
            raise ValueError(
                f"log_table has shape {array.shape}, but must end in {shape}; give it one axis "
                f"for each variable, after any batch axes"
            )
        tables = _copy(array, self.shape, "log_table")
        return tables, self.batch_of(tables)

    def write(self, value: Floats, batch: Shape, place: Place, target: Parameters) -> None:
        """Put the tables in their place."""
        if size := self.parameters.size:
            target.values[:, place.start : place.start + size] = self.as_rows(value, batch)

    def belief(self, beliefs: Beliefs, place: Place) -> Floats:
        """The probability of each entry, summed over the factors that share it."""
        entries = beliefs.values[:, place.start : place.start + self.parameters.size].copy()
        n_tables = 1 if self.is_shared else len(self.members)
        shape = len(entries), n_tables, math.prod(self.table_shape)
        factors = place.factors + np.arange(len(self.members))
        return beliefs.add_deferred(factors, entries.reshape(shape))


def _axes(variables: Variables, members: Integers, scopes: Any = None) -> list[Axis]:
    axes = variables.axes_over_rows(members, scopes)
    for column in members.T if members.size else ():
        keys, *others = (domain.keys() for domain, _ in variables.by_domain(column))
        if any(other != keys for other in others):
            raise ValueError(
                f"a labelled table cannot serve {variables.describe(column)}, whose states have "
                f"different labels; call add_tables for each kind, or pass .to_numpy()"
            )
        titled = variables.names_of(column) if column.size == 1 else []
        axes.append(Axis("states", keys, *titled))
    return axes


def _require_few(n_variables: int) -> None:
    if n_variables > MOST_VARIABLES:
        raise ValueError(
            f"a table takes up to {MOST_VARIABLES} variables, not {n_variables}; "
            f"if it depends only on how many are on, use add_cardinality"
        )


def _as_table(value: ArrayLike, name: str) -> NDArray[Any]:
    table = as_real_array(value, name)
    if table.dtype == np.bool_:
        raise ValueError(
            f"{name} is boolean, which would be read as 0 or 1; to allow only the true "
            f"states, write np.where(allowed, 0.0, -np.inf)"
        )
    return table


def _copy(tables: NDArray[Any], shape: Shape, name: str) -> Floats:
    if math.prod(shape) > MOST_ENTRIES:
        raise ValueError(f"{name} may have up to {MOST_ENTRIES:,} entries; split it into factors")
    values = spread(tables, shape, name, "tables", has_batch=True)
    require_below_infinity(values, name, "forbid a state")
    return values
