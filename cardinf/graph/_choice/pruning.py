"""Pruning barren variables: the rest is solved without them, and each with only its ancestors."""

import functools
from collections.abc import Iterator

import numpy as np

from .._exact.ancestral import Ancestral
from .._plan.search import best_order, with_memory
from .._simplify.barren import Barren, barren_variables
from .component import Component
from .stages import Facts, Stage, contracting

_GROUP_WORK = 1e6  # the overhead of one more tree


def pruned(component: Component, facts: Facts) -> list[Stage]:
    """The stages after pruning, or none if nothing is barren or the work would pass the limit."""
    query, most_work = component.request.query, component.limits.work
    find = functools.partial(barren_variables, subgraph=component.subgraph, is_max=query == "mode")
    if query == "ranking" or not (barren := facts.peek(find)):
        return []
    variables, factors = np.transpose(barren)
    rest = component.without(variables, factors)
    stages = [rest.searched(rest.network())] if rest.subgraph.variables.size else []
    base, work, groups = sum(stage.work for stage in stages), 0.0, []
    for group in (
        _groups(component, barren, barren, base) if query == "sums" and base <= most_work else ()
    ):
        groups.append(group)
        if (work := work + group.work + _GROUP_WORK) > most_work:
            break
    if base + work > most_work or not all(stage.solver for stage in stages + groups):
        return []
    solver = Ancestral(facts.read(find), [group.solver for group in groups if group.solver])
    width, n_bytes = np.max([(0, 0), *((group.width, group.n_bytes) for group in groups)], axis=0)
    return [
        *stages,
        Stage(solver, "barren variables", variables, width, work, n_bytes, int(not stages)),
    ]


def _groups(
    component: Component, barren: tuple[Barren, ...], wanted: tuple[Barren, ...], base: float
) -> Iterator[Stage]:
    """Stages for the beliefs of some barren variables. A group that costs too much is halved."""
    needed, others = {each.variable for each in wanted}, []
    for each in barren:
        if each.variable in needed:
            needed.update(component.layout.scope(each.factor).tolist())
        else:
            others.append(each)
    own = component.without(*np.reshape(others, (-1, 2)).T)
    unread = np.setdiff1d(own.subgraph.factors, [each.factor for each in wanted])
    network = own.network(unread=unread)
    if len(wanted) == 1:
        yield own.searched(network)
    elif (found := best_order(network, 3 * base + _GROUP_WORK)).work < np.inf:
        yield contracting(with_memory(found))
    else:
        yield from _groups(component, barren, wanted[: len(wanted) // 2], base)
        yield from _groups(component, barren, wanted[len(wanted) // 2 :], base)
