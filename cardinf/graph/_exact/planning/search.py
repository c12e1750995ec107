"""The search for a cheap program for each part: an order of its variables, and its counts' roles.

Costs are in terms, each a few nanoseconds. Tries go on only while they may repay their own time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ...._runtime.limits import memory_limit
from ..._parts import Parts
from ..elimination.program import CELL_BYTES, NONE, Program
from . import width
from .buckets import write
from .counts import AXIS, TABLE, Counts, measure
from .min_fill import min_fill
from .orders import Neighbours, neighbours, peel, sweep
from .roles import Roles, holding, variants

_SMALL_TABLE, _LARGE_TABLE = 16, 1 << 22  # the entries of counts that are tried as tables
# What a try costs: whatever the graph, and then for each link.
_TRY_COST, _WRITING_COST, _ORDERING_COST = 30_000, 30, 300
_REPAYMENT = 4  # a try is made if the best so far costs this many times as much
_MOST_RESTARTS, _HOPELESS = 32, 1000  # no restart mends an order that is this many times too dear
_MEMORY_SHARE = 0.75
_SPARE_CELLS = 1 << 25  # that any machine has room for, and that a program of many parts may have

_TILTED_BYTES = 100  # for each term of the cost of a program with a tilted count


class Choice(NamedTuple):
    """A program, and what it was written from."""

    program: Program
    parts: Integers
    tilted: int  # the count that it leaves out, or NONE
    graph: Neighbours
    order: Integers  # of these parts' variables, and perhaps of others
    counts: Counts


class _Try(NamedTuple):
    graph: Neighbours
    order: Integers
    counts: Counts
    tilted: Integers  # for each part, a factor or NONE
    program: Program | None  # if it is whole
    n_parts: int


class Search:
    """Looks for programs for some parts, within a limit on the cost and the bytes of each.

    Attributes
    ----------
    costs, cells : of each part's best program; infinite if none was found
    least_bytes : the least memory of any program that was turned down for its size
    """

    def __init__(self, parts: Parts, windows: Integers, limits: Floats, room: Floats) -> None:
        self._parts, self._windows, self._limits, self._room = parts, windows, limits.copy(), room
        self.costs, self.cells, self.least_bytes = np.full((3, len(parts)), np.inf)
        self._tries: list[_Try] = []
        self._winners = np.full(len(parts), NONE)

    def run(self, *, may_tilt: bool, is_batch: bool, may_give_up: bool) -> None:
        """Fill in the costs. To give up is to trust the quick signs that a large part is wide."""
        parts, limits, layout = self._parts, self._limits, self._parts.layout
        first = layout.factors.first_count
        may_give_up &= layout.n_variables > width.LARGE and bool(parts.has_loop.any())
        if may_give_up:
            limits[width.has_crossed_counts(parts)] = 0
        if not limits.any():
            return
        variables, factors = parts.share(limits > 0)
        graph = neighbours(parts, factors[: np.searchsorted(factors, first)])
        order, n_peeled = peel(graph, variables)
        if may_give_up:
            limits[width.has_wide_ball(parts, graph, order[n_peeled:], limits)] = 0
        if not limits.any():
            return
        totals, sizes = measure(layout.factors, layout.states, parts.is_free)
        is_own = np.append(limits > 0, False)[parts.of_factor[first:]]
        for least, most in (0, _SMALL_TABLE), (_SMALL_TABLE, _LARGE_TABLE):
            is_added = is_own & (least < sizes) & (sizes <= most)
            is_tried = (
                holding(parts, is_added) & self._worth(_WRITING_COST) if least else limits > 0
            )
            if not is_tried.any():
                return
            if is_added.any():
                graph = neighbours(parts, np.append(graph.tables, first + np.flatnonzero(is_added)))
                order, n_peeled = peel(graph, variables)
            counts = Counts(
                self._windows, layout.totals, totals, sizes, np.where(sizes <= most, TABLE, AXIS)
            )
            for roles in variants(parts, counts, is_tried, may_tilt=may_tilt, is_batch=is_batch):
                self._try_orders(graph, order, n_peeled, roles)

    def choices(self, is_kept: Flags) -> Iterator[Choice]:
        """The best programs of some parts, which must have one."""
        for number, (graph, order, counts, tilted, program, n_parts) in enumerate(self._tries):
            won = np.flatnonzero(is_kept & (self._winners == number))
            plain, alone = won[tilted[won] == NONE], won[tilted[won] != NONE]
            loads = np.cumsum(self.cells[plain]) // _SPARE_CELLS
            for group in *np.split(plain, 1 + np.flatnonzero(np.diff(loads))), *alone[:, None]:
                if program is not None and group.size == n_parts:
                    yield Choice(program, group, int(tilted[group[0]]), graph, order, counts)
                elif group.size:
                    limits = np.zeros(len(self._parts))
                    limits[group] = np.inf
                    own = write(self._parts, order, counts, limits).program
                    yield Choice(own, group, int(tilted[group[0]]), graph, order, counts)

    def _worth(self, cost_per_link: float) -> Flags:
        """The parts that may repay one more try."""
        is_worth: Flags = self.costs > _REPAYMENT * cost_per_link * self._parts.n_links
        is_worth &= self._limits > 0
        return is_worth & bool(self.costs[is_worth].sum() > _REPAYMENT * _TRY_COST)

    def _try_orders(self, graph: Neighbours, order: Integers, n_peeled: int, roles: Roles) -> None:
        """The peeled order, and then those that take longer to find."""
        parts, core = self._parts, order[n_peeled:]
        is_tried = roles.is_tried & (np.minimum(self.costs, self._limits) > roles.least)
        self._try(graph, order, is_tried, roles)
        has_core = is_tried & (np.bincount(parts.of_variable[core], minlength=len(parts)) > 0)
        has_choice = has_core | (is_tried & holding(parts, roles.counts.roles == AXIS))
        if (has_choice & self._worth(_WRITING_COST)).any():
            swept = sweep(graph, _by_count(parts, np.sort(order), roles.counts), order.size, 2)
            for other in peel(graph, swept)[0], swept:
                if not np.array_equal(other, order):
                    self._try(graph, other, has_choice & self._worth(_WRITING_COST), roles)
        for seed in range(_MOST_RESTARTS):
            bests = np.minimum(self.costs, self._limits) / roles.passes
            is_tried = has_core & self._worth((1 + seed) * _ORDERING_COST)
            is_tried &= bests > seed * _ORDERING_COST * parts.n_links
            if not is_tried.any():
                return
            own, hopeless = core[is_tried[parts.of_variable[core]]], _HOPELESS * bests
            own, estimates = min_fill(parts, graph, own, hopeless, seed)
            has_core &= estimates <= hopeless
            self._try(
                graph, np.append(order[:n_peeled], own), is_tried & (estimates <= bests), roles
            )

    def _try(self, graph: Neighbours, order: Integers, is_tried: Flags, roles: Roles) -> None:
        bests = np.minimum(self.costs, self._limits)
        limits = is_tried * np.maximum(0, bests - roles.extra) / roles.passes
        if not limits.any():
            return
        program, costs, cells = write(self._parts, order, roles.counts, limits)
        is_whole = (limits > 0) & (costs <= limits)
        n_bytes = np.where(roles.tilted == NONE, CELL_BYTES * cells, _TILTED_BYTES * costs)
        fits = n_bytes <= CELL_BYTES * _SPARE_CELLS
        if (is_whole & ~fits).any():
            fits = n_bytes <= np.minimum(self._room, _MEMORY_SHARE * memory_limit())
            np.minimum(self.least_bytes, n_bytes, out=self.least_bytes, where=is_whole & ~fits)
        costs = costs * roles.passes + roles.extra
        if (is_better := is_whole & fits & (costs < self.costs)).any():
            self.costs[is_better], self.cells[is_better] = costs[is_better], cells[is_better]
            self._winners[is_better], n_parts = len(self._tries), int(np.count_nonzero(limits))
            kept = program if is_whole.sum() == n_parts else None
            self._tries.append(_Try(graph, order, roles.counts, roles.tilted, kept, n_parts))


def _by_count(parts: Parts, variables: Integers, counts: Counts) -> Integers:
    """Count by count, the smallest first, so that few partial sums are open at once."""
    factors = parts.layout.factors
    starts, sizes = factors.starts[factors.first_count :], parts.sizes[factors.first_count :]
    ranks = np.where(counts.roles == AXIS, sizes, np.inf).argsort(kind="stable").argsort()
    firsts = np.full(parts.layout.n_variables, sizes.size)
    np.minimum.at(firsts, factors.members[starts[0] :], np.repeat(ranks, np.diff(starts)))
    return variables[np.argsort(firsts[variables], kind="stable")]
