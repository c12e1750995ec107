"""One row of some components, in the form that sampling and search need.

Variables and factors are numbered from 0. A state points at one entry of each factor: the factor's
origin, plus a step for each of its variables.
"""

from typing import NamedTuple, Self

import numpy as np

from ..._kernels.numerics.arrays import Flags, Floats, Integers
from ..._runtime.compiler import inline, kernel, macro
from ..._runtime.memory import require_memory
from .._model.arrays import ANY_STATE, FREE, NO_SLOTS, OWN_LEVELS, aranges, running_starts, steps_of
from .._model.layout import Layout
from .._model.problem import Row
from .._simplify.components import Subgraph

_BYTES_PER_ENTRY = 400  # at the peak of an estimate, which has a tally for each run
_CURVATURE_ROUNDING = 1e-9


class Model(NamedTuple):
    """Tables come before counts. A link's step in a state is stride · levels[level + state]."""

    state_starts: Integers  # for each variable
    logits: Floats  # of each state; -inf if it is ruled out
    link_starts: Integers  # for each variable
    links: Integers  # (any, 3): a factor, a stride and a level
    scope_starts: Integers  # for each factor
    scopes: Integers  # (any, 3): a variable, a stride and a level
    origins: Integers  # for each factor, with the steps of its fixed variables
    tables: Integers  # for each factor, the table that it uses, which others may share
    table_starts: Integers
    values: Floats  # the log-potential of each entry
    levels: Integers
    first_count: int

    @property
    def sizes(self) -> Integers:
        """How many states each variable has, allowed or not."""
        return np.diff(self.state_starts)

    @property
    def n_cells(self) -> int:
        """The states of the variables and then the entries, each of which has a probability."""
        return self.logits.size + self.values.size

    @property
    def cell_starts(self) -> Integers:
        """The first cell of each variable, and then of each table."""
        return np.append(self.state_starts[:-1], self.logits.size + self.table_starts)

    def powered(self, power: float) -> Self:
        """The distribution to a power β. What is forbidden stays so, even at 0."""
        logits, values = (np.where(x > -np.inf, power * x, x) for x in (self.logits, self.values))
        return self._replace(logits=logits, values=values)

    def with_factors(self, is_kept: Flags) -> Self:
        """The model with only the factors that are kept."""
        lengths = np.diff(self.scope_starts)
        return self._replace(
            scope_starts=running_starts(lengths[is_kept]),
            scopes=self.scopes[np.repeat(is_kept, lengths)],
            origins=self.origins[is_kept],
            tables=self.tables[is_kept],
            first_count=int(is_kept[: self.first_count].sum()),
        ).linked()

    def linked(self) -> Self:
        """The model with `links` rebuilt from its `scopes`."""
        variables, links = self.scopes[:, 0], self.scopes.copy()
        links[:, 0] = np.repeat(np.arange(self.origins.size), np.diff(self.scope_starts))
        starts = running_starts(np.bincount(variables, minlength=self.sizes.size))
        return self._replace(link_starts=starts, links=links[variables.argsort(kind="stable")])

    def steps(self, scopes: Integers) -> tuple[Integers, Integers]:
        """For some rows of `scopes`, each of their variables' states end to end, and its step."""
        firsts, sizes = self.state_starts[scopes[:, 0]], self.sizes[scopes[:, 0]]
        levels = self.levels[aranges(scopes[:, 2], sizes)]
        return aranges(firsts, sizes), np.repeat(scopes[:, 1], sizes) * levels

    def potentials(self) -> list[tuple[int, Floats]]:
        """For each count, its origin and a view of its values from there on."""
        first = self.first_count
        ends = self.table_starts[self.tables[first:] + 1].tolist()
        origins = self.origins[first:].tolist()
        return [(a, self.values[a:b]) for a, b in zip(origins, ends, strict=True)]

    def peaked_potentials(self) -> list[tuple[int, Floats]]:
        """The potentials that are not concave, and so can make their totals multimodal."""
        return [(origin, own) for origin, own in self.potentials() if not is_concave(own)]

    def longest_steps(self) -> Integers:
        """For each count, the furthest that one variable can move it."""
        starts = self.scope_starts[self.first_count :]
        scopes, longest = self.scopes[starts[0] :], np.ones(starts.size - 1, np.int64)
        owners = np.repeat(np.arange(longest.size), np.diff(starts))
        np.maximum.at(longest, np.repeat(owners, self.sizes[scopes[:, 0]]), self.steps(scopes)[1])
        return longest

    def n_allowed(self) -> Integers:
        """How many states each variable has left."""
        return np.asarray(np.add.reduceat(self.logits > -np.inf, self.state_starts[:-1]))

    def maxima(self, terms: Floats) -> Floats:
        """Given a number for each state, each variable's largest."""
        return np.asarray(np.maximum.reduceat(terms, self.state_starts[:-1]))

    def best(self, preferences: Floats) -> Integers:
        """The first state that each variable prefers most."""
        bests = np.flatnonzero(preferences == np.repeat(self.maxima(preferences), self.sizes))
        starts = self.state_starts[:-1]
        return np.asarray(bests[np.searchsorted(bests, starts)] - starts, np.int32)

    def entries(self, state: Integers) -> Integers:
        """Each factor's entry for a state."""
        entries = np.empty_like(self.origins)
        locate(self, state, entries)
        return entries

    def cells(self, state: Integers) -> Integers:
        """The cells that a state picks: one for each variable, and then each factor."""
        return np.append(self.state_starts[:-1] + state, self.logits.size + self.entries(state))

    def score(self, state: Integers) -> float:
        """log p + log Z."""
        of_logits = self.logits[self.state_starts[:-1] + state].sum()
        return float(of_logits + self.values[self.entries(state)].sum())


class Positions(NamedTuple):
    """Where a model's numbers lie in the graph's arrays."""

    variables: Integers
    states: Integers  # among the logits; both of a binary variable have its one place
    entries: Integers  # among the values
    is_off: Flags  # for each state, whether it is the first of a binary variable

    def per_state(self, logs: Floats) -> Floats:
        """Logits for the states, from the graph's, in which a binary variable has its log-odds."""
        logits, off = logs[self.states], np.flatnonzero(self.is_off)
        logits[off], logits[off + 1] = np.minimum(-logits[off], 0), np.minimum(logits[off], 0)
        return logits


def model_of(layout: Layout, row: Row, subgraph: Subgraph) -> tuple[Model, Positions]:
    """The model over the variables of a subgraph that the row leaves free."""
    variables = subgraph.variables[row.states[subgraph.variables] == FREE]
    sizes, slots = layout.states.sizes[variables], layout.slots[variables]
    state_starts, states = running_starts(sizes), aranges(slots, sizes)
    is_off, is_binary = np.zeros(states.size, np.bool_), slots == NO_SLOTS
    states[np.repeat(is_binary, sizes)] = np.repeat(variables[is_binary], 2)
    is_off[state_starts[:-1][is_binary]] = True
    logits = np.where(is_off, 0.0, row.logits[states])
    forced = np.flatnonzero(logits == np.inf)
    logits[forced - 1], logits[forced] = -np.inf, 0.0
    tables, table_starts, entries, values = _tables(layout, row, subgraph.factors)
    scope_starts, scopes, origins, levels = _scopes(layout, row, variables, subgraph.factors)
    first_count = int(np.searchsorted(subgraph.factors, row.factors.first_count))
    unlinked = state_starts, logits, state_starts, scopes, scope_starts, scopes
    rest = origins + table_starts[tables], tables, table_starts, values, levels, first_count
    return Model(*unlinked, *rest).linked(), Positions(variables, states, entries, is_off)


def _tables(layout: Layout, row: Row, own: Integers) -> tuple[Integers, Integers, Integers, Floats]:
    """Each factor's table, where the tables start, and their entries' places and values."""
    factors = row.factors
    offsets, firsts, tables = np.unique(factors.offsets[own], True, True)
    lengths = np.append(layout.table_sizes(), layout.totals + 1)[own[firsts]]
    cure = "use fewer states, or round a count's weights to a coarser unit"
    require_memory(_BYTES_PER_ENTRY * int(lengths.sum()), "a wide graph's tables", cure)
    entries, starts = aranges(offsets, lengths), running_starts(lengths)
    values, counts = factors.values[entries], own[own >= factors.first_count] - factors.first_count
    totals = aranges(0 * counts, lengths := layout.totals[counts] + 1)
    low, high, _ = np.repeat(factors.bounds[counts], lengths, axis=0).T
    values[values.size - totals.size :][(totals < low) | (totals > high)] = -np.inf
    return tables, starts, entries, values


def _scopes(
    layout: Layout, row: Row, variables: Integers, own: Integers
) -> tuple[Integers, Integers, Integers, Integers]:
    """The `scope_starts`, `scopes` and `levels` of a model, and the steps of fixed variables."""
    (starts, members, *_), (_, _, strides, targets, listed, _) = row.factors, layout.states
    links = aranges(starts[own], lengths := starts[own + 1] - starts[own])
    owners, states = np.repeat(np.arange(own.size), lengths), row.states[members[links]]
    fixed, free = links[states != FREE], links[states == FREE]
    steps = steps_of(listed, strides[fixed], targets[fixed], states[states != FREE])
    origins = np.bincount(owners[states != FREE], steps, own.size).astype(np.int64)
    # The levels are 0, 1, 2 and so on; then a lone 1, for a count of any one state; then the rest.
    most, targets = max(2, layout.names.most_states), targets[free]
    levels = np.concatenate([np.arange(most), np.arange(2 * most) == most, listed])
    offsets = np.where(targets > OWN_LEVELS, 2 * most, 3 * most + OWN_LEVELS) - targets
    numbers = np.empty(layout.n_variables, np.int32)
    numbers[variables] = np.arange(variables.size)
    columns = numbers[members[free]], strides[free], np.where(targets == ANY_STATE, 0, offsets)
    scope_starts = running_starts(np.bincount(owners[states == FREE], minlength=own.size))
    return scope_starts, np.stack(columns, axis=1, dtype=np.int32), origins, levels


def is_concave(potential: Floats) -> bool:
    """Whether a count's potential has no gap or dip, so that it gives the total just one peak."""
    own = np.flatnonzero(potential > -np.inf)
    return bool(
        (np.diff(own) == 1).all() and (np.diff(potential[own], 2) <= _CURVATURE_ROUNDING).all()
    )


@macro
def members_of(model: Model, a: int) -> Integers:
    """A factor's rows of `scopes`."""
    return model.scopes[model.scope_starts[a] : model.scope_starts[a + 1]]


@inline
def n_states(model: Model, v: int) -> int:
    """How many states a variable has, allowed or not."""
    return int(model.state_starts[v + 1] - model.state_starts[v])


@inline
def step_of(model: Model, links: Integers, link: int, state: int) -> int:
    """How far a state moves a factor's entry, at a row of `links` or `scopes`."""
    return int(links[link, 1] * model.levels[np.uint64(links[link, 2] + state)])


@inline
def delta_of(model: Model, links: Integers, link: int, old: int, new: int) -> int:
    """How far a change of state moves the entry."""
    return step_of(model, links, link, new) - step_of(model, links, link, old)


@kernel
def locate(model: Model, state: Integers, entries: Integers) -> None:
    """Write each factor's entry for a state."""
    for a in range(entries.size):
        entry = model.origins[a]
        for link in range(model.scope_starts[a], model.scope_starts[a + 1]):
            entry += step_of(model, model.scopes, link, state[model.scopes[link, 0]])
        entries[a] = entry
