"""Planning a costly component: simplify it as far as that may pay, and then search for a tree."""

import functools
import math

import numpy as np

from ..._kernels.numerics.arrays import Flags
from .._exact.engine.contraction import Contraction
from .._exact.trellis import schedule_of
from .._model.problem import Problem
from .._plan.intervals import HIGH, IS_OPEN, LOW
from .._plan.search import with_memory
from .._plan.trellis import find_trellis
from .._simplify.domains import allowed_states, zeros_of
from .._simplify.implied import implied_counts
from .component import BUDGET, Component
from .pruning import pruned
from .stages import Facts, Stage, contracting, lumped_in
from .tilting import tilted

_WORTH_SIMPLIFYING = 1e7  # a cheaper order is run as it is
_WORTH_REPLANNING = 1e8  # a costlier one is planned anew for the values of each query's evidence
_ANNEALING_GAIN = 8  # the factor by which a method must beat the best order, to skip annealing
_QUICK_PRUNING = 3e8  # barren variables are tried first if they leave no more work
_MANY_VARIABLES, _TIGHT = 5000, 100  # on so many variables, only so tight a bound suits a trellis


def stages_for(component: Component, facts: Facts) -> list[Stage]:
    """The stages that solve a component. The first has no solver if it is out of reach."""
    find = functools.partial(implied_counts, factors=component.subgraph.factors)
    implied = facts.read(find) if component.counts.size > 1 and facts.peek(find) else ()
    if implied:
        component = component.without([], [each.factor for each in implied])
    may_tilt = component.request.may_tilt and component.request.query != "ranking"
    stage = tilted(component, facts) if may_tilt else None
    none = component.subgraph.variables[:0]
    return [
        *([stage] if stage else _contracted(component, facts)),
        *(Stage(each, "implied count", none, n_components=0) for each in implied),
    ]


def _contracted(component: Component, facts: Facts) -> list[Stage]:
    network, limit = component.network(), component.limits.work
    if component.request.is_maximised is not None:
        return [component.searched(network)]
    network.skip_zeros(zeros := facts.read(zeros_of))
    if (first := component.ordered(network)).work <= _WORTH_SIMPLIFYING:
        return [contracting(with_memory(first))]
    most, has_hard_counts = min(limit, first.work / _ANNEALING_GAIN), _has_hard_counts(component)
    if has_hard_counts and (stage := _listed(component, facts, zeros, most)):
        return [stage]
    if stages := pruned(component.within(work=min(most, _QUICK_PRUNING), planning=0), facts):
        return stages
    find = functools.partial(
        allowed_states, subgraph=component.subgraph, heeds_evidence=first.work > _WORTH_REPLANNING
    )
    may_rule_out = zeros.any() or component.layout.names.has_categorical
    if may_rule_out and (allowed := facts.read(find)) is not None:
        network = component.network(allowed=allowed)
        network.skip_zeros(zeros)
        first = component.ordered(network)
    stage = component.searched(first.network, first)
    if not stage.solver and zeros.any() and not has_hard_counts:
        stage = _listed(component, facts, zeros, limit) or stage
    return [stage] if stage.solver else pruned(component, facts) or [stage]


def _has_hard_counts(component: Component) -> bool:
    own = component.counts - component.layout.factors.first_count
    intervals, totals = component.request.intervals[own], component.layout.totals[own]
    is_capped = (intervals[:, HIGH] < totals) & (intervals[:, IS_OPEN] == 0)
    room = np.minimum(np.where(is_capped, intervals[:, HIGH], totals), totals - intervals[:, LOW])
    is_large = component.subgraph.variables.size > _MANY_VARIABLES
    return bool((room < np.minimum(totals, _TIGHT if is_large else totals)).any())


def _listed(component: Component, facts: Facts, zeros: Flags, most_work: float) -> Stage | None:
    """The stage that lists the reachable states in a trellis, if they are few enough."""
    network, limits = component.network(largest_table=1, nests=False), component.limits
    if not facts.read(_has_plain_edges):
        return None
    if not (
        found := find_trellis(
            network, zeros, min(most_work, BUDGET * component.request.effort), limits.n_bytes
        )
    ):
        return None
    solver = Contraction(schedule_of(network, found))
    costs = math.log2(max(step.n_states for step in found.steps)), found.work, found.n_bytes
    return Stage(solver, "reachable states", network.variables, *costs, 1, lumped_in(network))


def _has_plain_edges(problem: Problem) -> bool:
    return problem.layout.has_plain_edges(problem.parameters.values)
