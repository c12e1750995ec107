"""Planning a whole graph: the easy components share stages, and each hard one gets its own."""

import math
from collections.abc import Iterator

import numpy as np

from ..._kernels.numerics.arrays import Flags, Floats
from .._exact.constants import Constants
from .._exact.forest.solver import Forest
from .._exact.solver import Solver
from .._model.problem import Problem
from .._plan.network import Network
from .._plan.search import Candidate, Orders, with_memory
from .._simplify.components import NO_COMPONENT, Components, Subgraph
from .._simplify.domains import zeros_of
from .._wide.search.cut import Cut
from .._wide.solver import Wide
from . import hard
from .component import Component, limits_for
from .stages import Facts, Request, Stage, contracting
from .tilting import wide_counts

# The work at which a quick order is accepted, as a constant and a rate for each link. The second
# attempt accepts more, since the search that would follow is slow to start.
_ENOUGH = (3e4, 300.0), (1e6, 2000.0)
_MANY_LINKS, _FEW_COMPONENTS = 10_000, 3
_FOREST_ROW_WORK = 3e5  # a forest takes the rows of a batch one by one, in Python
_LINK_WORK, _LINK_BYTES = 100.0, 100.0  # of the solvers that pass messages or flow
_ESTIMATE_BYTES = 300.0  # for each number in the factors


def stages_for(problem: Problem, request: Request, facts: Facts) -> Iterator[Stage]:
    """The stages that answer a request, in the order in which they are to run."""
    components = Components(problem.layout, problem.is_free)
    own = np.flatnonzero(components.of_factor == NO_COMPONENT)
    if (fixed := Subgraph(np.flatnonzero(~problem.is_free), own)).variables.size or own.size:
        yield Stage(Constants(fixed), "fixed", fixed.variables, n_components=0)
    is_left, n_entries = np.ones(len(components), np.bool_), _n_entries(components)
    if request.counts is not None:
        is_left = components.holding(request.counts)
    is_plain = ~components.holding(~problem.layout.is_plain) & (request.query != "ranking")
    is_forest = ~components.has_loop & components.holding(components.counts) & is_plain
    is_loopy = components.has_loop & (request.method == "approximate" and request.query == "sums")
    counts = np.arange(problem.layout.factors.first_count, components.of_factor.size)
    is_alone = components.holding(
        wide_counts(components, counts, request.intervals)
        if request.is_maximised is None
        else counts
    )
    for attempt, (least, per_link) in enumerate(_ENOUGH):
        is_tried = is_left & ~is_loopy & ~is_alone & (request.is_batch | ~is_forest)
        if attempt:
            is_tried &= (components.n_links < _MANY_LINKS) & (is_tried.sum() > _FEW_COMPONENTS)
        limits = least + per_link * components.n_links
        is_tree = ~components.has_loop & ~components.holding(counts)
        is_tree &= request.is_maximised is None
        limits[is_tree], limits[is_forest] = math.inf, _FOREST_ROW_WORK
        if is_tried.any():
            yield from _together(components, is_tried, limits, attempt, request, facts, is_left)

    def passing(solver: Solver, method: str, is_own: Flags) -> Stage:
        n_links = components.n_links[is_own].sum()
        costs = 0.0, _LINK_WORK * n_links, _LINK_BYTES * n_links
        variables = components.subgraph(is_own).variables
        return Stage(solver, method, variables, *costs, int(is_own.sum()))

    def wide(subgraph: Subgraph) -> Wide:
        return Wide(components, subgraph, request.intervals, request.method, request.effort)

    if (is_forest := is_forest & is_left).any():
        yield passing(
            Forest(components, components.subgraph(is_forest)), "tree of counts", is_forest
        )
        is_left &= ~is_forest
    if request.query == "mode" and is_left.any():
        cut = Cut(components, components.subgraph(is_left))
        if (is_cut := facts.read(cut.attractive_components)).any():
            yield passing(wide(components.subgraph(is_cut)), "minimum cut", is_cut)
            is_left &= ~is_cut
    for number, subgraph in components.subgraphs(is_left & ~is_loopy):
        component = Component(components, subgraph, request, limits_for(request, n_entries[number]))
        stages, is_left[number] = hard.stages_for(component, facts), False
        if stages[0].solver or request.method == "exact" or request.is_maximised is not None:
            yield from stages
        else:
            solver = wide(subgraph)
            costs = stages[0].width, solver.budget, _ESTIMATE_BYTES * n_entries[number]
            yield Stage(solver, "estimate", subgraph.variables, *costs, is_exact=False)
    if is_left.any():
        stage = passing(wide(components.subgraph(is_left)), "belief propagation", is_left)
        yield stage._replace(is_exact=False)


def _together(
    components: Components,
    is_tried: Flags,
    limits: Floats,
    attempt: int,
    request: Request,
    facts: Facts,
    is_left: Flags,
) -> Iterator[Stage]:
    """One tree for the components that a quick order suits. They are cleared from `is_left`."""
    for _ in range(2):
        subgraph = components.subgraph(is_tried)
        network = Network(components.layout, components.is_free, subgraph, request.intervals)
        if network.shared_tables():
            network.skip_zeros(facts.read(zeros_of))
        of_variables = components.of_variable[subgraph.variables]
        owners = np.append(of_variables, components.of_factor[network.counts])
        is_map = None if request.is_maximised is None else request.is_maximised[subgraph.variables]
        orders = Orders(network, owners, is_map)
        order = orders.peeled
        if attempt:
            has_core = orders.n_peeled < order.size
            order = orders.by_fill(limits)[0] if has_core else next(orders.sweeps(), order)
        shapes = orders.measured(order, limits)
        if (is_whole := is_tried & (shapes.works <= limits))[is_tried].all():
            stage = contracting(with_memory(Candidate(network, shapes, shapes.works.sum())), is_map)
            is_left[is_tried] = False
            yield stage._replace(n_components=int(is_tried.sum()))
            return
        is_tried, limits = is_whole, np.full(limits.size, np.inf)
        if not is_tried.any():
            return


def _n_entries(components: Components) -> Floats:
    """About how many numbers each component's factors hold, if none were shared."""
    layout = components.layout
    tables = components.of_factor[layout.n_edges : layout.factors.first_count]
    entries = np.bincount(tables + 1, layout.table_sizes()[layout.n_edges :], len(components) + 1)
    return components.n_links + entries[1:]
