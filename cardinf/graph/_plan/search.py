"""The search for a cheap contraction tree that fits in memory. It goes on while it may pay."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Flags, Floats, Integers
from . import annealing
from .memory import place
from .min_fill import min_fill
from .network import Network
from .orders import by_count, neighbours, peel, sweep
from .shapes import Shapes, measure
from .tree import UNARY, tree_of

CELL_BYTES = 24
KEPT_CELLS = 1 << 24  # a tree with more has checkpoints

_ORDERING_WORK, _TRY_WORK = 700.0, 200_000.0  # of min-fill for each link, and of any try
_MOST_RESTARTS, _MOST_ROUNDS, _MOST_CONDITIONED, _MOST_ANNEALED = 8, 24, 64, 5000
_PLANNING_SHARE = 0.3  # of the best tree's work
_HOPELESS = 1e6  # times the budget; annealing cannot rescue a tree that costs more
_SLICE_WORK, _FRESH_WORK = 20_000.0, 4.0  # for each joint state; for each cell's first use
_CACHED_CELLS = 1 << 20


class Candidate(NamedTuple):
    """A tree for one component, and what it costs with its conditioning."""

    network: Network
    shapes: Shapes
    work: float
    n_bytes: float = math.inf


class Limits(NamedTuple):
    """What one row of a query may spend on a component."""

    work: float
    n_bytes: float
    planning: float


class Orders:
    """Makes elimination orders for a network, and measures their trees.

    Attributes
    ----------
    n_peeled : how many variables are outside every loop of tables
    """

    def __init__(
        self, network: Network, components: Integers | None = None, is_map: Flags | None = None
    ) -> None:
        self._network, self._is_map, self.graph = network, is_map, neighbours(network)
        n = network.structure.sizes.size
        self._components = np.zeros(n, np.int32) if components is None else components
        self.peeled, self.n_peeled = peel(self.graph, np.arange(network.variables.size))

    def measured(self, order: Integers, limits: Floats, totals_wait: bool = False) -> Shapes:
        """The tree of an order, with its costs. Any MAP variables are moved to the end."""
        if self._is_map is not None:
            is_map = self._is_map[order] & ~np.isin(order, self._network.conditioned)
            order = order[np.argsort(is_map, kind="stable")]
        structure = self._network.structure
        tree = tree_of(structure, self.graph, order, totals_wait)
        return measure(structure, tree, self._components, limits)

    def has_hanging_members(self) -> bool:
        """Whether some counted variable lies in just one table, as a childless node does."""
        structure, own = self._network.structure, self.peeled[: self.n_peeled]
        is_member = np.diff(structure.link_starts)[own] > 0
        return bool((is_member & (structure.degrees[own] == 2)).any())

    def sweeps(self) -> Iterator[Integers]:
        """Breadth first, with the trees peeled off first and without."""
        swept = sweep(self.graph, by_count(self._network))
        for order in peel(self.graph, swept)[0], swept:
            if not np.array_equal(order, self.peeled):
                yield order

    def by_fill(self, limits: Floats, seed: int = 0) -> tuple[Integers, Floats]:
        """The peeled variables, then the rest by `min_fill`; and its estimate of the terms."""
        sizes = self._network.structure.sizes
        peeled, core = np.split(self.peeled, [self.n_peeled])
        core, n_terms = min_fill(self.graph, sizes, core, self._components, limits, seed)
        return np.append(peeled, core), n_terms


def best_order(network: Network, limit: float, is_map: Flags | None = None) -> Candidate:
    """The cheapest elimination. Its work is infinite if none was found within the limit."""
    orders = Orders(network, is_map=is_map)
    limits, n_links = np.array([limit]), network.structure.scopes.size
    has_core, spent = orders.n_peeled < orders.peeled.size, 0.0

    def tries() -> Iterator[Integers]:
        if has_core or network.counts.size or is_map is not None:
            yield from orders.sweeps()
        for seed in range(_MOST_RESTARTS * has_core):
            order, n_terms = orders.by_fill(limits, seed)
            if n_terms[0] > limits[0] and limits[0] == limit:
                return
            yield order

    best = orders.measured(orders.peeled, limits)
    may_wait = bool(network.counts.size) and is_map is None and orders.has_hanging_members()
    variants = ((order, wait) for order in tries() for wait in (False, True)[: 1 + may_wait])
    for order, totals_wait in itertools.chain([(orders.peeled, True)] * may_wait, variants):
        limits[0] = min(limit, best.works[0])
        if (shapes := orders.measured(order, limits, totals_wait)).works[0] < limits[0]:
            best, limits[0] = shapes, shapes.works[0]
        spent += _TRY_WORK + _ORDERING_WORK * n_links / 2
        if spent > _PLANNING_SHARE * limits[0]:
            break
    return Candidate(network, best, best.works[0] if best.works[0] <= limit else math.inf)


def search(
    network: Network, limits: Limits, is_map: Flags | None = None, best: Candidate | None = None
) -> Candidate:
    """The best tree that can be found, perhaps from a `best_order`. It may pass the limits."""
    may_anneal = not network.counts.size and is_map is None
    if best is None or best.work == math.inf:
        may_improve = may_anneal and network.variables.size <= _MOST_ANNEALED
        best = best_order(network, limits.work * (_HOPELESS if may_improve else 30), is_map)
    if best.work == math.inf:
        return best
    best = best._replace(work=best.work * n_joint_states(network))
    annealer = _Annealer(best, limits) if may_anneal else None
    if annealer:
        best = min(best, annealer.improved(), key=lambda candidate: candidate.work)
    return _fitted(best, limits, annealer, is_map)


def n_joint_states(network: Network) -> float:
    """How many joint states the conditioned variables have."""
    sizes = network.layout.states.sizes[network.variables[network.conditioned]]
    own = sizes if network.allowed is None else network.allowed[network.conditioned].sum(axis=1)
    return float(np.prod(own, dtype=np.float64))


def _measured(network: Network, tree: Integers) -> Candidate:
    components = np.zeros(network.structure.sizes.size, np.int32)
    shapes = measure(network.structure, tree, components, np.full(1, np.inf))
    return Candidate(network, shapes, n_joint_states(network) * (shapes.works[0] + _SLICE_WORK))


class _Annealer:
    """Anneals the steps of a tree that lie in loops, in ever longer rounds."""

    def __init__(self, start: Candidate, limits: Limits) -> None:
        self._start, self._limits, self._seeds = start, limits, itertools.count()
        self._spent, self._n_sweeps, self.n_fixed = 0.0, 0, len(start.shapes.tree)

    def improved(self) -> Candidate:
        """The best of the rounds that seem to repay their work."""
        network, shapes, work, _ = best = self._start
        order, n_peeled = peel(neighbours(network), np.arange(network.variables.size))
        is_peeled = np.isin(shapes.tree[:, UNARY] - 1, order[:n_peeled])
        n_frozen = int(np.argmax(np.append(~is_peeled & (shapes.tree[:, UNARY] > 0), True)))
        n_frozen = int(np.flatnonzero(np.append(True, is_peeled[:n_frozen]))[-1])
        cost = 30 * annealing.MOVE_WORK * (len(shapes.tree) - n_frozen) + 5 * _TRY_WORK
        if n_peeled == order.size or 2 * cost > _PLANNING_SHARE * work:
            return best
        tree, self.n_fixed = annealing.without_unaries(shapes.tree, network.structure, n_frozen)
        best, n_sweeps = _measured(network, tree), 30
        for _ in range(_MOST_ROUNDS):
            cost = n_sweeps * annealing.MOVE_WORK * (len(tree) - self.n_fixed) + _TRY_WORK
            allowed = self._limits.planning / (1 if best.work < 300 * self._limits.work else 8)
            if best.work == math.inf or self._spent + cost > min(
                _PLANNING_SHARE * best.work, allowed
            ):
                break
            self._spent, self._n_sweeps = self._spent + cost, n_sweeps
            best, n_sweeps = self.again(best, 1), n_sweeps * 3 // 2
        return best

    def again(self, start: Candidate, share: float) -> Candidate:
        """Anneal for a share of the latest round's sweeps, and keep the better tree."""
        n_sweeps, seed = int(share * self._n_sweeps), next(self._seeds)
        if not n_sweeps or start.shapes.tree[self.n_fixed :, UNARY].any():
            return start
        sizes, seed = start.network.structure.sizes, seed if share == 1 else 2 * seed
        tree = annealing.anneal(start.shapes, sizes, self.n_fixed, n_sweeps, seed)
        return min(start, _measured(start.network, tree), key=lambda candidate: candidate.work)


def with_memory(candidate: Candidate, most_cells: float = KEPT_CELLS) -> Candidate:
    """The candidate with its bytes, and with the work of page faults and of any recomputing."""
    network, shapes, work, _ = candidate
    n_leaves, largest = shapes.sizes.size - len(shapes.tree), shapes.sizes.max()
    if largest >= 2**31:
        return candidate._replace(n_bytes=CELL_BYTES * shapes.sizes.sum())
    places = place(shapes.tree, shapes.sizes.astype(np.int64), most_cells)
    tables = shapes.sizes[n_leaves - network.twins.size : n_leaves]
    distinct = tables[network.twins == np.arange(tables.size)]
    leaves = shapes.sizes[: n_leaves - tables.size].sum() + distinct.sum()
    n_cells = places.n_cells + leaves + largest * shapes.forms["is_matrix"].any()
    work = work * (1 + (len(places.cuts) > 2) / 3) + _FRESH_WORK * n_cells
    return Candidate(network, shapes, work, CELL_BYTES * n_cells)


def _fitted(
    start: Candidate, limits: Limits, annealer: _Annealer | None, is_map: Flags | None
) -> Candidate:
    """Slice: condition on variables until the tree fits, and for as long as that saves work."""
    most_cells = KEPT_CELLS if is_map is None else math.inf
    best = first = with_memory(raw := start, most_cells)
    for _ in range(_MOST_CONDITIONED):
        fits = best.n_bytes <= limits.n_bytes
        if (fits and best.shapes.sizes.max() <= _CACHED_CELLS) or raw.work > 30 * limits.work:
            break
        if (variable := _to_condition(raw, is_map)) is None:
            break
        raw = _measured(raw.network.given(np.array([variable])), raw.shapes.tree)
        raw = annealer.again(raw, 1 / 6) if annealer else raw
        if (trial := with_memory(raw, most_cells)).work > best.work and fits:
            break
        best = trial
    # It is no help where the partial sums of counts take the memory.
    helps = best.n_bytes <= min(limits.n_bytes, first.n_bytes) and best.work <= limits.work
    return best if helps else first


def _to_condition(candidate: Candidate, is_map: Flags | None) -> int | None:
    """The variable of the largest table that adds the least work for each bit that it saves."""
    network, shapes, *_ = candidate
    starts, sizes = shapes.axis_starts, network.structure.sizes
    axes, largest = shapes.axes["variable"][: starts[-1]], shapes.sizes.argmax()
    own = axes[starts[largest] : starts[largest + 1]]
    own = own[own < network.variables.size]
    own = own[(sizes[own] > 1) & (True if is_map is None else is_map[own])]
    if not own.size:
        return None
    halves, works = shapes.forms["work"][shapes.form_of] / 2, np.zeros(shapes.sizes.size)
    works[shapes.tree[:, :UNARY]] = halves[:, None]
    works[-halves.size :] += halves
    spared = 1 - np.bincount(axes, np.repeat(works, np.diff(starts)))[own] / works.sum()
    return int(own[np.argmin(np.log1p((sizes[own] - 1) * spared) / np.log(sizes[own]))])
