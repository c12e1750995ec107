"""Some components as a tensor network, with their variables numbered from 0.

A large count never becomes a table. Its total is one more variable, whose logits are the potential,
and each of its members has a *link* that adds to that total. A count that lies inside another
passes its total on by one link, so a nest costs no more axes than one count.

The *leaves* of a contraction are numbered: the constant `ONE`, each variable's logits, the tables.
"""

import copy
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._kernels.numerics.arrays import Flags, Floats, Integers
from ..._runtime.compiler import inline, kernel
from .._model.arrays import ANY_STATE, OWN_LEVELS, aranges, running_starts, steps_of
from .._model.layout import Layout
from .._simplify.components import Subgraph
from .intervals import HIGH, IS_OPEN, LOW

Records: TypeAlias = NDArray[np.void]

ONE, NONE = 0, -1
SMALL_COUNT = 16  # a count whose variables have no more states than this is a table

# State s adds origin + step_of(stride, target, s) to the variable `total`, and at most `reach`.
LINK = np.dtype([(name, "i4") for name in ("total", "stride", "target", "origin", "reach")])
# Its links add at most `reach`, and its fixed members `slack`. The interval is as in `intervals`.
COUNT = np.dtype([(name, "i8") for name in ("low", "high", "is_open", "reach", "slack", "parent")])

_LEAST_SPARSE, _MOST_DENSITY = 64, 0.5  # the entries of a table whose zeros repay skipping


class Structure(NamedTuple):
    """What kernels see of a network. The totals are the last variables."""

    sizes: Integers  # how many states each variable has
    degrees: Integers  # how many leaves hold it
    scope_starts: Integers  # of each leaf's variables, which leave out those with one state
    scopes: Integers
    link_starts: Integers  # of each variable's links
    links: Records
    counts: Records
    sparse: Integers  # for each leaf, the first with the same table if that has many zeros
    densities: Floats  # for each leaf, the share of its entries that are not known to be zero


class Network:
    """The tables and counts of a `Subgraph`.

    Attributes
    ----------
    variables, counts, tables : in the layout, in the order of their leaves
    allowed : the states of each variable that are left, as (variable, state), or None for all
    conditioned : the variables that each query will fix, by their number here
    unread : any factors whose beliefs are not wanted
    twins : for each table, the first that has the same entries
    supports : by leaf, which entries of a sparse table are not zero
    """

    def __init__(
        self,
        layout: Layout,
        is_free: Flags,
        subgraph: Subgraph,
        intervals: Integers,
        *,
        largest_table: float = SMALL_COUNT,
        allowed: Flags | None = None,
        unread: Integers | None = None,
        nests: bool = True,
    ) -> None:
        self.layout, self.variables, self.allowed = layout, subgraph.variables, allowed
        self.unread, self._nests = unread, nests
        self._is_free = is_free
        cut = np.searchsorted(subgraph.factors, layout.factors.first_count)
        self.tables, self.counts = subgraph.factors[:cut], subgraph.factors[cut:]
        if self.counts.size:
            is_small = self.count_bits() <= np.log2(largest_table) + 1e-9
            self.tables = np.append(self.tables, self.counts[is_small])
            self.counts = self.counts[~is_small]
        self._intervals = intervals[self.counts - layout.factors.first_count]
        self.conditioned: Integers = np.empty(0, np.int64)
        self._build()

    def count_bits(self) -> Floats:
        """For each count, log2 of the entries that it would have as a table."""
        owners, members, _ = self._free_links(self.counts)
        bits = np.log2(self.layout.states.sizes[self.variables[members]], dtype=np.float64)
        return np.bincount(owners, bits, self.counts.size).astype(np.float64)

    def given(self, conditioned: Integers) -> Self:
        """The network with more variables fixed. Any tree for this one suits it too."""
        other = copy.copy(self)
        other.conditioned = np.append(self.conditioned, conditioned)
        other._build()
        return other

    def unaries_of(self, variables: Integers) -> Integers:
        """For some of the layout's variables, the leaves of their logits, or `ONE` if fixed."""
        first = self.variables[0] - 1
        leaves = np.zeros(self.variables[-1] + 2 - first, np.int32)
        leaves[self.variables - first] = 1 + np.arange(self.variables.size)
        leaves[self.variables[self.conditioned] - first] = ONE
        return np.asarray(leaves.take(variables - first, mode="clip"))

    def skip_zeros(self, zeros: Flags) -> None:
        """Note the zeros, among the layout's values, of the large tables in `shared_tables`."""
        layout, (*_, sparse, densities) = self.layout, self.structure
        first = 1 + self.structure.sizes.size
        for table in self.shared_tables():
            a = self.tables[table]
            size = layout.states.sizes[layout.scope(a)].prod()
            support = ~zeros[layout.factors.offsets[a] :][:size]
            if (density := support.mean()) <= _MOST_DENSITY:
                leaves = first + np.flatnonzero(self.twins == table)
                self.supports[leaves[0]] = support
                sparse[leaves], densities[leaves] = leaves[0], density

    def shared_tables(self) -> list[int]:
        """The first of each run of large tables with the same entries."""
        sizes, layout = self.layout.states.sizes, self.layout
        firsts = np.flatnonzero(np.bincount(self.twins) > 1).tolist()
        return [t for t in firsts if sizes[layout.scope(self.tables[t])].prod() >= _LEAST_SPARSE]

    def _free_links(self, factors: Integers) -> tuple[Integers, Integers, Integers]:
        """For each link to a free variable: its factor's place, that variable, and the link."""
        starts, members = self.layout.factors[:2]
        lengths = starts[factors + 1] - starts[factors]
        links = aranges(starts[factors], lengths)
        owners = np.repeat(np.arange(factors.size, dtype=np.int32), lengths)
        members = members[links]
        if not (is_free := self._is_free[members]).all():
            owners, members, links = owners[is_free], members[is_free], links[is_free]
        numbers = np.empty(self.variables[-1] + 1 - (first := self.variables[0]), np.int32)
        numbers[self.variables - first] = np.arange(self.variables.size)
        return owners, numbers[members - first], links

    def _build(self) -> None:
        self.supports: dict[int, Flags] = {}
        factors, whole = self.layout.factors, self.layout.states.sizes[self.variables]
        sizes = whole.copy() if self.allowed is None else self.allowed.sum(axis=1)
        sizes[self.conditioned] = 1
        link_starts, links, counts, totals = self._link(whole)
        owners, members, _ = self._free_links(self.tables)
        lengths = np.bincount(owners, minlength=self.tables.size)
        is_whole = lengths == factors.starts[self.tables + 1] - factors.starts[self.tables]
        if (sizes < whole).any():
            is_whole[owners[(sizes < whole)[members]]] = False
            owners, members = (each[sizes[members] > 1] for each in (owners, members))
            lengths = np.bincount(owners, minlength=self.tables.size)
        is_twin = (np.diff(factors.offsets[self.tables]) == 0) & is_whole[1:] & is_whole[:-1]
        if self.unread is not None:
            is_twin &= ~np.diff(np.isin(self.tables, self.unread))
        self.twins = np.arange(self.tables.size, dtype=np.int32)
        self.twins[1:][is_twin] = 0
        np.maximum.accumulate(self.twins, out=self.twins)
        n = sizes.size + totals.size
        self.structure = Structure(
            np.concatenate([sizes, totals], dtype=np.int64),
            1 + np.bincount(members, minlength=n),
            running_starts(np.concatenate([[0], np.ones(n, np.int64), lengths])),
            np.concatenate([np.arange(n, dtype=np.int32), members]),
            link_starts,
            links,
            counts,
            np.full(1 + n + lengths.size, NONE, np.int32),
            np.ones(1 + n + lengths.size, np.float32),
        )

    def _link(self, sizes: Integers) -> tuple[Integers, Records, Records, Integers]:
        """The `link_starts`, `links` and `counts` of `Structure`, and the totals' sizes."""
        states, n, m = self.layout.states, self.variables.size, self.counts.size
        counts, totals = np.zeros(m, COUNT), np.empty(m, np.int64)
        if not m:
            return np.zeros(n + 1, np.int64), np.zeros(0, LINK), counts, totals
        owners, members, places = self._free_links(self.counts)
        links = np.zeros(members.size + m, LINK)  # the last are those of the totals
        own, starts = links[: members.size], np.searchsorted(owners, np.arange(m + 1))
        own["total"], own["stride"] = n + owners, states.strides[places]
        own["target"] = targets = states.targets[places]
        reaches = own["stride"] * np.where(targets < 0, sizes[members] - 1, 1)
        if (listed := np.flatnonzero(targets <= OWN_LEVELS)).size:
            n_states = sizes[members[listed]]
            each, values = own[np.repeat(listed, n_states)], aranges(0 * listed, n_states)
            steps = steps_of(states.levels, each["stride"], each["target"], values)
            reaches[listed] = np.maximum.reduceat(steps, running_starts(n_states)[:-1])
        own["reach"] = reaches = np.where(np.isin(members, self.conditioned), 0, reaches)
        largest = states.totals[self.counts - self.layout.factors.first_count]
        counts["slack"] = largest - np.bincount(owners, reaches, m)
        counts["low"], counts["high"] = self._intervals[:, LOW], self._intervals[:, HIGH]
        counts["is_open"], links["total"][members.size :] = self._intervals[:, IS_OPEN], NONE
        order, latest = np.argsort(-np.diff(starts), kind="stable"), np.full(n, NONE)
        _nest(order, starts, members, largest, self._nests, latest, links, counts, totals)
        members = np.append(members, n + np.arange(m))[is_kept := links["total"] != NONE]
        link_starts = running_starts(np.bincount(members, minlength=n + m))
        return link_starts, links[is_kept][np.argsort(members, kind="stable")], counts, totals


@inline
def extent_of(count: Any, reach: int) -> tuple[int, int]:
    """The first partial sum that matters and how many do, of members that add at most `reach`."""
    high = min(count.high, reach)
    low = min(high, max(0, count.low - (count.reach + count.slack - reach)))
    return low, high - low + 1


def first_totals(counts: Records) -> Integers:
    """The total that each count's first state stands for, without its fixed members."""
    firsts: Integers = np.clip(counts["low"] - counts["slack"], 0, last_totals(counts))
    return firsts


def last_totals(counts: Records) -> Integers:
    """The total that each count's last state stands for, without its fixed members."""
    lasts: Integers = np.minimum(counts["high"], counts["reach"])
    return lasts


def are_lumped(counts: Records) -> Flags:
    """Whether each count's last state stands for several totals."""
    is_lumped: Flags = (counts["is_open"] > 0) & (counts["high"] < counts["reach"])
    return is_lumped


@kernel
def _nest(
    largest_first: Integers,
    starts: Integers,
    members: Integers,
    largest: Integers,
    may_nest: bool,
    latest: Integers,
    links: Records,
    counts: Records,
    sizes: Integers,
) -> None:
    """Find the counts that lie inside another with the same weights, and link their totals."""
    n = latest.size
    for c in largest_first:
        count, first = counts[c], latest[members[starts[c]]] if starts[c] < starts[c + 1] else NONE
        parent = NONE if first == NONE or not may_nest else links[first].total
        for i in range(starts[c], starts[c + 1]):
            own, other = links[i], links[latest[members[i]]]
            is_alike = other.stride == own.stride and other.target == own.target
            if latest[members[i]] == NONE or other.total != parent or not is_alike:
                parent = NONE
        for i in range(starts[c], starts[c + 1]):
            if parent != NONE:
                links[latest[members[i]]].total = NONE
            latest[members[i]] = i
        count.parent = parent
        if parent != NONE:  # which needs the total itself, as far as its own interval goes
            count.high, count.is_open = largest[c] if count.is_open else count.high, 0
            if not counts[parent - n].is_open:
                count.high = min(count.high, counts[parent - n].high + count.slack)
    for i in range(members.size):
        if links[i].total != NONE:
            counts[links[i].total - n].reach += links[i].reach
    for c in largest_first[::-1]:
        count, link = counts[c], links[members.size + c]
        link.origin, sizes[c] = extent_of(count, count.reach)
        link.total, link.stride, link.target = count.parent, 1, ANY_STATE
        link.reach = link.origin + sizes[c] - 1
        if count.parent != NONE:
            counts[count.parent - n].reach += link.reach
