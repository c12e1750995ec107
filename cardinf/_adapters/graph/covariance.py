"""The gradient of a graph's marginals, by exact inference on a slightly larger graph.

The gradient of Σ cotangent·marginals is the covariance of each statistic with G = Σ_v g_v(h_v),
where g_v is the cotangent of variable v. Give each variable a binary *marker* that weighs
g_v(h_v) / (1 - E[G]) when it is on, and allow at most one on. Summing the markers out multiplies
p(h) by 1 + G - E[G], so each belief moves by exactly its covariance with G. No step size is
involved, and a count of at most one only doubles the tables.

Weights cannot be negative, so G is scaled down and taken as two parts. Connected components are
independent, and each has a G and a count of its own.
"""

import copy
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from ..._potentials import at_most
from ...graph import FactorGraph, Handle, Inference
from ...graph._planner import Planner
from ...graph._simplify.components import Components


class Marked(NamedTuple):
    """A graph with a marker for each variable."""

    graph: FactorGraph
    components: Integers  # of each variable
    tables: Mapping[Handle, tuple[Integers, int]]  # for the variables with so many states


_MARKED: weakref.WeakKeyDictionary[Planner, Marked] = weakref.WeakKeyDictionary()


def marked(graph: FactorGraph) -> Marked:
    """It is kept, with its plans, until the graph changes."""
    if (planner := graph._planner) not in _MARKED:
        own, sizes, tag, tables = copy.copy(graph), planner.layout.states.sizes, object(), {}
        pairs = [(name, (tag, v)) for v, name in enumerate(graph.variables)]
        own.add_variables([marker for _, marker in pairs])
        components = Components(planner.layout, np.ones(sizes.size, np.bool_))
        for _, subgraph in components.subgraphs(np.bincount(components.of_variable) > 1):
            own.add_cardinality([pairs[v][1] for v in subgraph.variables], at_most(1))
        for size in np.unique(sizes).tolist():
            alike = np.flatnonzero(sizes == size)
            handle = own.add_tables([pairs[v] for v in alike], np.zeros((alike.size, size, 2)))
            tables[handle] = alike, size
        _MARKED[planner] = Marked(own, components.of_variable, tables)
    return _MARKED[planner]


def covariances(
    marked: Marked,
    probabilities: Floats,
    cotangent: Floats,
    infer: Callable[[Mapping[Handle, Any]], Inference],
) -> Callable[[Callable[[Inference], Floats]], Floats]:
    """A function from a way to read a belief to its covariance with G.

    The arrays are (..., variables, states). `infer` solves the marked graph with more parameters.
    """
    # Measured from each likeliest state, the error stays small beside Σ |g|·μ(1 - μ).
    likeliest = np.take_along_axis(cotangent, probabilities.argmax(axis=-1)[..., None], axis=-1)
    g = np.where(probabilities > 0, cotangent - likeliest, 0.0)
    parts = np.stack([np.maximum(g, 0), np.maximum(-g, 0)])
    means = np.zeros(parts.shape[:-1])
    np.add.at(means.T, marked.components, np.nansum(parts * probabilities, axis=-1).T)
    scale = 2 * means.max(axis=(0, -1), initial=0)
    rests = np.where(scale > 0, scale, 1.0)[..., None] - means[..., marked.components]
    logs, parameters = np.log(parts) - np.log(rests[..., None]), {}
    for handle, (own, size) in marked.tables.items():
        on = logs[..., own, :size]
        parameters[handle] = np.stack([np.zeros_like(on), on], axis=-1)
    result = infer(parameters)

    def covariance(read: Callable[[Inference], Floats]) -> Floats:
        raised, lowered = read(result)
        return np.asarray((raised - lowered) * scale[..., *[None] * (raised.ndim - scale.ndim)])

    return covariance
