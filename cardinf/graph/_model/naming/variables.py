"""The variables of a graph: their names, and the values of their states."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...._checks import Shape, as_real_array, first_index
from ...._kernels.numerics.arrays import Flags, Integers
from ...._runtime.memory import require_memory
from .alignment import Axis, aligned, indexes_of
from .columns import distinct_values
from .domain import UNKNOWN, Domain
from .names import Listed, Names

_BINARY = 0  # the number of the domain of binary variables


class Variables(Names):
    """The names, each with its domain."""

    def __init__(self) -> None:
        super().__init__()
        self._domains = [Domain(2)]
        self._numbers_of_domains: dict[int | tuple[Hashable, ...], int] = {}
        self._sizes = np.array([2], np.int32)
        self._domain_of = np.zeros(0, np.int32)  # as far as the last categorical variable, or more

    def copy(self) -> Self:
        """The same variables, to be added to separately."""
        other = super().copy()
        other._domains, other._domain_of = list(self._domains), self._domain_of.copy()
        other._numbers_of_domains = dict(self._numbers_of_domains)
        return other

    @property
    def has_categorical(self) -> bool:
        """Whether any were added by `add_categorical`."""
        return len(self._domains) > 1

    @property
    def most_states(self) -> int:
        """The most states that any variable has, and at least 2."""
        return int(self._sizes.max())

    def extend_categorical(self, names: Listed, domain: Domain) -> None:
        """Add variables that share a domain."""
        start, known = self.size, self._numbers_of_domains
        self.extend(names)
        key = domain.size if domain.labels is None else tuple(domain.labels)
        if len(names) and key not in known:
            known[key] = len(self._domains)
            self._domains.append(domain)
            self._sizes = np.append(self._sizes, np.int32(domain.size))
        if self._domain_of.size <= self.size:
            self._domain_of = np.pad(self._domain_of, (0, 2 * self.size - self._domain_of.size + 1))
        self._domain_of[start : self.size] = known.get(key, _BINARY)

    def _domains_of(self, variables: Integers) -> Integers:
        if not self.has_categorical:
            return np.zeros(variables.shape, np.int32)
        return self._domain_of.take(variables, mode="clip")  # the last entry is always binary

    def domain_of(self, variable: int) -> Domain:
        """The domain of one variable."""
        return self._domains[int(self._domains_of(np.array(variable)))]

    def by_domain(self, variables: Integers) -> Iterator[tuple[Domain, Integers]]:
        """Each domain of these variables, with the places of those that have it."""
        numbers = self._domains_of(variables)
        order = numbers.argsort(kind="stable")
        for places in np.split(order, 1 + np.flatnonzero(np.diff(numbers[order]))):
            if places.size:
                yield self._domains[numbers[places[0]]], places

    def n_states(self, variables: Integers) -> Integers:
        """How many states each has."""
        return self._sizes[self._domains_of(variables)]

    def are_categorical(self, variables: Integers) -> Flags:
        """Whether each variable is categorical, even if it has two states."""
        return np.asarray(self._domains_of(variables) != _BINARY)

    def states_called(self, variables: Integers, values: Iterable[Any]) -> Integers:
        """The index of a state for each variable, from its value or label; else UNKNOWN."""
        domains = map(self._domains.__getitem__, self._domains_of(variables).tolist())
        return np.fromiter(map(Domain.index_of, domains, values), np.int32, len(variables))

    def require_dtype_holds_values(self, dtype: np.dtype[Any]) -> None:
        """Refuse a dtype that would change the value of any state."""
        numbered = [domain.values for domain in self._domains if domain.values is not None]
        values = np.concatenate([np.arange(self.most_states), *numbered])
        if not np.array_equal(values.astype(dtype), values):
            raise ValueError(
                f"dtype {dtype} cannot hold the states from {values.min()} to {values.max()}; "
                f"pass dtype=int"
            )

    def values_of(self, states: Integers, dtype: np.dtype[Any]) -> NDArray[Any]:
        """A new array of the values of states, whose last axis is over the variables."""
        out = states.astype(dtype, order="C")
        for values, own in self._numbered(states.shape[-1]):
            out[..., own] = values.astype(dtype)[states[..., own]]
        return out

    def states_of(self, values: ArrayLike) -> Integers:
        """The inverse of `values_of`, for what a user passes as states. Labels will do too."""
        array = aligned(values, "states", lambda: [Axis("variables", [self.as_tuple()])])
        if has_labels := bool(indexes_of(values)) or np.asarray(array).dtype.kind in "OU":
            distinct, places = distinct_values(array)
            array = np.fromiter(distinct, object, len(distinct))[places]
        else:
            array = as_real_array(array, "states")
        if np.shape(array)[-1:] != (self.size,):
            raise ValueError(
                f"states has shape {np.shape(array)}, but needs a last axis over the {self.size} "
                f"variables; give their values in the order of g.variables"
            )
        require_memory(24 * array.size, "states")
        states = self._labelled(distinct, places) if has_labels else self._valued(array)
        if (is_wrong := states == UNKNOWN).any():
            index = first_index(is_wrong)
            raise ValueError(
                f"states holds {array.item(index)!r} at {index}, but the value of "
                f"{self.name_of(index[-1])} is {self.domain_of(index[-1]).describe_values()}; "
                f"give states as mode, sample and to_frame return them"
            )
        return states

    def _valued(self, array: NDArray[Any]) -> Integers:
        states, sizes = array.astype(np.int32, order="C"), self.n_states(np.arange(self.size))
        states[(states != array) | (states < 0) | (states >= sizes)] = UNKNOWN
        for known, own in self._numbered(self.size):
            order, given = known.argsort(), array[..., own]
            found = order.take(known[order].searchsorted(given), mode="clip")
            states[..., own] = np.where(known[found] == given, found, UNKNOWN)
        return states

    def _labelled(self, values: list[Any], places: Integers) -> Integers:
        states = np.empty(places.shape, np.int32)
        for domain, own in self.by_domain(np.arange(self.size)):
            used, inverse = np.unique(places[..., own], return_inverse=True)
            found = np.array([domain.index_of(values[i]) for i in used.tolist()], np.int32)
            states[..., own] = found[inverse].reshape(*places.shape[:-1], own.size)
        return states

    def axes_over_rows(self, members: Integers, given: Any = None) -> list[Axis]:
        """The axes of an array with an entry for each factor. `given` is the caller's scopes."""
        if members.ndim != 2:
            return []
        rows = [tuple(self.names_of(row)) for row in members]
        scopes = [row[0] if len(row) == 1 else row for row in rows]
        return [Axis("factors", [*map(list, indexes_of(given)[:1]), scopes])]

    def _numbered(self, n: int) -> list[tuple[Integers, Integers]]:
        """The values that are not indices, each with those of n variables that have them."""
        if all(domain.values is None for domain in self._domains):
            return []
        groups = self.by_domain(np.arange(n))
        return [(domain.values, own) for domain, own in groups if domain.values is not None]


def axes_over(names: Listed, shape: Shape, given: Any = None) -> list[Axis]:
    """The axes of an array with an entry for each name. `given` is the names as they came."""
    keys = [[list(index)] for index in indexes_of(given)] or [[] for _ in shape]
    if len(shape) == 1:
        keys[0].append(names.tolist() if isinstance(names, np.ndarray) else list(names))
    return [Axis("variables", each) for each in keys]
