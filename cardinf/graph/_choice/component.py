"""A component that is planned on its own: its budget, and the search for a contraction tree."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..._kernels.numerics.arrays import Flags, Integers
from ..._runtime.limits import memory_limit
from .._errors import IntractableError
from .._model.layout import Layout
from .._options import Method
from .._plan.network import Network
from .._plan.search import Candidate, Limits, best_order, search
from .._simplify.components import Components, Subgraph
from .stages import Request, Stage, contracting

# For one component and one row. The limits grow with the entries of the component's factors.
BUDGET, _QUICK_BUDGET, _MOST_WORK, _WORK_PER_ENTRY = 1e10, 2e9, 1e14, 500
_BYTES, _BYTES_PER_ENTRY, _MEMORY_SHARE, _ALWAYS_FITS = 1.8e9, 1024, 0.75, 1e8
_PLANNING, _QUICK_PLANNING, _PATIENT_PLANNING = 3e9, 5e8, 3e10
_LARGE_COUNT_BITS = 22  # a count whose variables have no more states is also tried as a table


def limits_for(request: Request, n_entries: float) -> Limits:
    """What a query may spend on a component whose factors hold so many numbers."""
    is_quick = request.method == "approximate" and request.query != "ranking"
    work = request.effort * ((_QUICK_BUDGET if is_quick else BUDGET) + _WORK_PER_ENTRY * n_entries)
    planning = request.effort * (_QUICK_PLANNING if is_quick else _PLANNING)
    if request.method == "exact":
        work, planning = _MOST_WORK, _PATIENT_PLANNING
    n_bytes = _BYTES + _BYTES_PER_ENTRY * n_entries
    return Limits(work, n_bytes, planning)


def refusal(layout: Layout, stage: Stage, method: Method) -> IntractableError:
    """The error for a stage that no exact solver can afford, with the cause and the cure."""
    cure = (
        'observe some of them, or remove factors that close loops; or pass method="auto" for an '
        "estimate that is checked"
    )
    if method != "exact":
        need = "more than the ten seconds or 2 GB that the default allows"
        cure = 'raise effort, or pass method="exact" to allow all the time that it needs'
    elif stage.work > _MOST_WORK:
        amount = (
            f"about {stage.work:.0e}" if stage.work < math.inf else f"far over {_MOST_WORK:.0e}"
        )
        need = f"{amount} operations, past the limit of {_MOST_WORK:.0e}"
    else:
        own, most = stage.n_bytes / 2**30, memory_limit() / 2**30
        need = f"{own:.3g} GiB of memory, on a machine with {most:.3g}"
    return IntractableError(
        f"an exact answer for the {stage.variables.size:,} variables joined to "
        f"{layout.names.name_of(stage.variables[0])} would take {need}; {cure}"
    )


@dataclasses.dataclass(frozen=True)
class Component:
    """A connected component, with the query that is asked of it and the limits on its cost."""

    components: Components
    subgraph: Subgraph
    request: Request
    limits: Limits

    @property
    def layout(self) -> Layout:
        """The flat arrays of the whole graph."""
        return self.components.layout

    @property
    def counts(self) -> Integers:
        """Its count factors."""
        return self.subgraph.factors[self.subgraph.factors >= self.layout.factors.first_count]

    def without(self, variables: ArrayLike, factors: ArrayLike) -> Self:
        """The component less some variables and factors."""
        pairs = zip(self.subgraph, (variables, factors), strict=True)
        rest = Subgraph(*(own[~np.isin(own, x)] for own, x in pairs))
        return dataclasses.replace(self, subgraph=rest)

    def within(self, **limits: float) -> Self:
        """The same under other limits."""
        return dataclasses.replace(self, limits=self.limits._replace(**limits))

    def network(self, **options: Any) -> Network:
        """The component as a network of tables, built with these options of `Network`."""
        is_free, intervals = self.components.is_free, self.request.intervals
        return Network(self.layout, is_free, self.subgraph, intervals, **options)

    def fits(self, work: float, n_bytes: float) -> bool:
        """Whether a plan is affordable. Only "exact" may pass the usual limit on memory."""
        most = math.inf if self.request.method == "exact" else self.limits.n_bytes
        has_room = n_bytes < _ALWAYS_FITS or n_bytes <= min(most, _MEMORY_SHARE * memory_limit())
        return work <= self.limits.work and has_room

    def with_tables(self, network: Network, work: float) -> Network | None:
        """The network with its smaller counts written out as tables, if that may save work."""
        bits = network.count_bits()
        if not (bits := bits[bits <= _LARGE_COUNT_BITS]).size or work <= 4 * np.exp2(bits).sum():
            return None
        options = {"allowed": network.allowed, "unread": network.unread}
        return self.network(largest_table=2**_LARGE_COUNT_BITS, **options)

    def ordered(self, network: Network) -> Candidate:
        """The best elimination order, with counts as axes or as tables, whichever is cheaper."""
        best = best_order(network, self.limits.work)
        other = self.with_tables(network, best.work)
        found = best_order(other, min(best.work, self.limits.work)) if other else best
        return found if found.work < best.work else best

    def searched(self, network: Network, first: Candidate | None = None) -> Stage:
        """The stage for the best tree that a full search finds, from an order if one is known."""
        is_maximised = self.request.is_maximised
        is_map = None if is_maximised is None else is_maximised[network.variables]
        found = [search(_unmixed(network, is_map), self.limits, is_map, first)]
        if other := self.with_tables(network, found[0].work):
            found.append(search(_unmixed(other, is_map), self.limits, is_map))
        best = min(found, key=lambda each: (not self.fits(each.work, each.n_bytes), each.work))
        if self.fits(best.work, best.n_bytes):
            return contracting(best, is_map)
        width = math.log2(best.shapes.sizes.max()) if best.work < math.inf else math.inf
        return Stage(None, "too wide", network.variables, width, best.work, best.n_bytes)


def _unmixed(network: Network, is_map: Flags | None) -> Network:
    """For marginal MAP, condition on the MAP variables of counts that also have summed ones."""
    if is_map is None:
        return network
    is_mixed = np.zeros(is_map.size, np.bool_)
    for a in network.counts:
        own = network.unaries_of(network.layout.scope(a)) - 1
        is_mixed[own[own >= 0]] |= not is_map[own[own >= 0]].all()
    return network.given(np.flatnonzero(is_mixed & is_map))
