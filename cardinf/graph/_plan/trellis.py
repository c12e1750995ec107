"""A trellis of only the reachable states, for hard counts and zeros that leave few.

The variables are taken one at a time. A *layer* lists the joint states of the frontier: the
variables that a later table holds, and the partial sums of the unfinished counts. Each step extends
every state by every value, drops what is forbidden, and merges what has become equal.
"""

import collections
import itertools
import math
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Flags, Integers
from .._model.arrays import steps_of
from .._model.blocks.edges import BOTH_ON
from .network import Network, Records, first_totals
from .orders import neighbours, sweep

_STEP_WORK, _TERM_WORK, _ENTRY_WORK = 100_000.0, 60.0, 10.0  # of listing and running
_TERM_BYTES, _ENTRY_BYTES = 90, 30


class Transitions(NamedTuple):
    """The terms of one step. A term's weight adds up entries of the leaves that it completes."""

    variable: int
    n_states: int  # after it
    before: Integers  # the state of each term
    after: Integers
    values: Integers
    entries: list[tuple[Integers, Integers | int, Integers | int]]  # terms, leaves and their cells


class Trellis(NamedTuple):
    """The steps, and what they cost."""

    steps: list[Transitions]
    leaf_sizes: Integers
    work: float
    n_bytes: float


def find_trellis(
    network: Network, zeros: Flags, most_work: float, most_bytes: float
) -> Trellis | None:
    """The trellis of a network without nests, or None if it would pass the limits."""
    for order in _orders(network) if _STEP_WORK * network.variables.size < most_work else ():
        layer, steps, work, n_bytes = _Layer(network, zeros, order), [], 0.0, 0.0
        for left, v in zip(range(order.size, 0, -1), order.tolist(), strict=True):
            n_terms = layer.states.shape[1] * int(network.structure.sizes[v])
            own = _STEP_WORK + n_terms * (_TERM_WORK + len(layer.states))
            # Layers seldom shrink for long, so a good share of the steps left will cost as much.
            is_costly = work + own * left / 2 > most_work
            if not n_terms or is_costly or n_bytes + _TERM_BYTES * n_terms * left / 4 > most_bytes:
                break
            steps.append(step := layer.extend(v))
            n_entries = sum(terms.size for terms, *_ in step.entries)
            work += own + _ENTRY_WORK * n_entries
            n_bytes += _TERM_BYTES * step.before.size + _ENTRY_BYTES * n_entries
        else:
            return Trellis(steps, layer.leaf_sizes, work, n_bytes) if steps[-1].n_states else None
    return None


def _orders(network: Network) -> list[Integers]:
    """The counts' members in turn, each other variable after its last neighbour; and a sweep."""
    structure, n, graph = network.structure, network.variables.size, neighbours(network)
    ranks = np.where(np.diff(structure.link_starts[: n + 1]) > 0, np.arange(n), -1)
    members = np.repeat(np.arange(n), np.diff(graph.starts))
    lasts, places = np.full(structure.scope_starts.size, -1), np.full(n, -1.0)
    np.maximum.at(lasts, graph.tables, ranks[members])
    np.maximum.at(places, members, lasts[graph.tables])
    places = np.where(ranks >= 0, ranks, np.where(places >= 0, places + 0.5, n))
    first, second = np.argsort(places, kind="stable"), sweep(graph, np.arange(n))
    return [first] if np.array_equal(first, second) else [first, second]


class _Layer:
    """The latest layer. `states` has a row for each frontier variable, a column for each state."""

    def __init__(self, network: Network, zeros: Flags, order: Integers) -> None:
        self._network, structure, factors = network, network.structure, network.layout.factors
        scopes, sizes = structure.scopes.tolist(), structure.sizes.tolist()
        self._scopes = [scopes[a:b] for a, b in itertools.pairwise(structure.scope_starts.tolist())]
        self.leaf_sizes = np.array([math.prod(sizes[v] for v in own) for own in self._scopes])
        self._completed: dict[int, list[int]] = collections.defaultdict(list)
        self._edges = set[int]()
        self._zeros = dict[int, Flags]()
        places = np.argsort(order).tolist()
        has_zeros, lengths = zeros.any(), np.diff(factors.starts)[network.tables].tolist()
        for leaf, a, length in zip(
            itertools.count(1 + len(sizes)), network.tables.tolist(), lengths
        ):
            self._completed[max(self._scopes[leaf], key=places.__getitem__)].append(leaf)
            # Only a table without fixed variables has the same entries in every row.
            if length == len(self._scopes[leaf]) and a < factors.first_count:
                if (
                    has_zeros
                    and (own := zeros[factors.offsets[a] :][: self.leaf_sizes[leaf]]).any()
                ):
                    self._zeros[leaf] = own
                elif a < network.layout.n_edges:
                    self._edges.add(leaf)
        # The tables that each variable has still to complete, and what each total has still to add.
        self._pending = np.append(structure.degrees[: order.size] - 1, structure.counts["reach"])
        self._firsts = np.append(0 * order, first_totals(structure.counts))
        top = max(*sizes, int(structure.counts["high"].max(initial=0)))
        self.states, self._rows = np.zeros((0, 1), np.min_scalar_type(top)), list[int]()

    def extend(self, v: int) -> Transitions:
        """Take one more variable."""
        structure = self._network.structure
        links = structure.links[structure.link_starts[v] : structure.link_starts[v + 1]]
        totals, n_old = links["total"].tolist(), self.states.shape[1]
        self._pending[totals] -= links["reach"]
        rows = [*self._rows, *(total for total in totals if total not in self._rows), v]
        states, before = self._within_bounds(v, links, rows)
        for leaf in self._zeros.keys() & self._completed[v]:
            is_allowed = ~self._zeros[leaf][self._cells(leaf, states, rows)]
            states, before = states[:, is_allowed], before[is_allowed]
        entries = self._entries(v, states, rows, [t for t in totals if not self._pending[t]])
        members = [u for leaf in self._completed[v] for u in self._scopes[leaf]]
        np.subtract.at(self._pending, members, 1)
        kept = [*itertools.compress(rows, is_kept := self._pending[rows] > 0)]
        after: Integers = np.arange(before.size)
        if is_kept.all():
            self.states = states
        elif kept == self._rows and not totals and np.bincount(before, minlength=n_old).all():
            after = before
        else:
            firsts, after = _distinct(own := states[is_kept])
            self.states = own[:, firsts]
        self._rows, values = kept, states[-1].copy()
        before, after = before.astype(np.int32), after.astype(np.int32)
        return Transitions(v, self.states.shape[1], before, after, values, entries)

    def _within_bounds(self, v: int, links: Records, rows: list[int]) -> tuple[Integers, Integers]:
        """The extensions that can still meet the bounds, by value, and the state of each."""
        structure, old = self._network.structure, self.states
        size, summed = structure.sizes[v], [*map(rows.index, links["total"].tolist())]
        counts = structure.counts[links["total"] - self._network.variables.size][:, None, None]
        states = np.concatenate([old, np.zeros((len(rows) - len(old), old.shape[1]), old.dtype)])
        each, values = links.repeat(size), np.arange(links.size * size) % size
        moves = steps_of(self._network.layout.states.levels, each["stride"], each["target"], values)
        sums = states[summed, None, :] + moves.reshape(-1, size, 1).astype(np.int32)
        highs = counts["high"].astype(np.int32)
        lows = counts["low"] - counts["slack"] - self._pending[links["total"], None, None]
        is_live = (sums >= np.minimum(lows, highs)) & ((sums <= highs) | (counts["is_open"] > 0))
        values, before = (is_live := is_live.all(axis=0)).nonzero()
        by_value = [states if own.all() else states.compress(own, axis=1) for own in is_live]
        states = np.hstack(by_value)
        states[summed], states[-1] = np.minimum(sums[:, values, before], highs[:, 0]), values
        return states, before

    def _cells(self, leaf: int, states: Integers, rows: list[int]) -> Integers:
        cells = np.zeros(states.shape[1], np.int64)
        for v in self._scopes[leaf]:
            size = self._network.structure.sizes[v]
            cells = cells * size + states[rows.index(v)] - self._firsts[v]
        return cells

    def _entries(
        self, v: int, states: Integers, rows: list[int], totals: list[int]
    ) -> list[tuple[Integers, Integers | int, Integers | int]]:
        """The entries that the new terms complete. An edge is listed only if both ends are on."""
        edges = [leaf for leaf in self._completed[v] if leaf in self._edges]
        others = [leaf for leaf in self._completed[v] if leaf not in self._edges]
        others += [1 + t for t in totals]
        on = int(np.searchsorted(states[-1], 1))
        everything = np.arange(states.shape[1] * bool(others))
        ends = states[[rows.index(sum(self._scopes[leaf]) - v) for leaf in edges], on:]
        which, where = np.divmod(np.flatnonzero(ends > 0), max(1, ends.shape[1]))
        of_edges = on + where, np.array(edges, np.int32)[which], BOTH_ON
        return [of_edges, *((everything, leaf, self._cells(leaf, states, rows)) for leaf in others)]


def _distinct(states: Integers) -> tuple[Integers, Integers]:
    """A column for each different state, and each column's place among those."""
    keys, first, room = np.zeros(states.shape[1], np.int64), 0, 63
    ends = np.cumsum(bits := np.frexp(states.max(axis=1, initial=0))[1], dtype=np.int64)
    for _ in states:  # as many rows at a time as the keys have room for
        start = ends[first] - bits[first]
        own = slice(first, first := int(np.searchsorted(ends, start + room, "right")))
        word = np.einsum("i,ij", 1 << (ends[own] - bits[own] - start), states[own], dtype=np.int64)
        keys = keys << (ends[first - 1] - start) | word
        if first == len(states):
            break
        keys, room = np.unique(keys, return_inverse=True)[1], 63 - keys.size.bit_length()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
