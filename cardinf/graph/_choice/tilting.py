"""Planning a component with one large count: exponential tilting, and its fallbacks in order."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import cast

import numpy as np

from ..._kernels.numerics.arrays import Integers
from .._exact.conditioning import Conditioning
from .._exact.fallbacks import Fallbacks
from .._exact.solver import Ranker
from .._exact.tilted.banded import Budget
from .._exact.tilted.circuit import n_terms_of
from .._exact.tilted.cover import UnsureError
from .._exact.tilted.solver import Tilted
from .._plan.intervals import IS_OPEN, unlumped, widths_of
from .._plan.network import Network
from .._plan.orders import halving
from .._plan.search import Orders, best_order, n_joint_states
from .._plan.tree import UNARY
from .._simplify.components import Components
from .._simplify.domains import zeros_of
from .component import Component, refusal
from .stages import Facts, Stage

# A count is tried as tilted if it has so many partial sums, and variables times partial sums.
_LEAST_WIDTH, _LEAST_AREA = 32, 200_000
_TILT_WORK, _TERM_WORK, _TERM_BYTES = 1.5e6, 150.0, 200.0
_AXIS_TERM_WORK, _AXIS_CELL_WORK = 0.5, 3.0  # for each partial sum, without a tilt
_SMOOTH = 256  # variables; the sum of fewer has a rough law, which takes more frequencies
_SOON = 10  # times the usual work, after which a balanced tree is tried
_MOST_GROWTH = 8  # times the work of the plain tree, that a balanced one may take
_PATIENCE = 4  # times the budget, for a component that seemed linear and proves harder
_LEAST_HUB, _HUB_SHARE = 32, 1 / 16  # a hub's degree: at least, and as a share of the variables
_MOST_CLASSES = 256  # joint states of the hubs that are conditioned on


def wide_counts(components: Components, counts: Integers, intervals: Integers) -> Integers:
    """The counts with enough totals that a tilt may pay, the widest first."""
    own = counts - components.layout.factors.first_count
    widths = widths_of(intervals[own], components.layout.totals[own])
    is_wide = (widths >= _LEAST_WIDTH) & (widths * components.sizes[counts] >= _LEAST_AREA)
    return counts[is_wide][np.argsort(-widths[is_wide], kind="stable")]


def tilted(component: Component, facts: Facts) -> Stage | None:
    """The stage that tilts the widest count, if that should beat an axis for its partial sums."""
    intervals, layout = component.request.intervals, component.layout
    if not (wide := wide_counts(component.components, component.counts, intervals)).size:
        return None
    factor, own = int(wide[0]), wide[:1] - layout.factors.first_count
    width = float(widths_of(intervals[own], layout.totals[own])[0])
    whole = component.without([], [factor]).network()
    network = whole.given(hubs) if (hubs := _hubs(whole)).size else whole
    if (found := best_order(network, component.limits.work)).work == math.inf:
        return None
    shapes, n_terms, n_states = found.shapes, n_terms_of(found.shapes), n_joint_states(network)
    is_rough = component.components.sizes[factor] < _SMOOTH
    work = _TILT_WORK + n_terms * (_TERM_WORK + is_rough * width / 2)
    n_cells = shapes.sizes[-len(shapes.tree) :].sum()
    as_axis = width * (_AXIS_TERM_WORK * n_terms + _AXIS_CELL_WORK * n_cells)
    if (
        work > as_axis
        or n_terms >= 2**30
        or not component.fits(n_states * work, _TERM_BYTES * n_terms)
    ):
        return None
    if network.counts.size and best_order(component.network(), n_states * work).work < math.inf:
        return None  # as the outermost count of a nest, it has few links
    most = min(as_axis, _PATIENCE * component.limits.work / n_states)
    soon = min(most, _SOON * (2 * _TILT_WORK + _TERM_WORK * (n_terms + width)))
    if component.request.query == "mode" and not facts.peek(zeros_of).any():
        soon = most  # maxima have no FFT, so only zeros make a balanced tree cheaper
    first = Tilted(network, shapes, factor, Budget(soon))
    second = functools.partial(_balanced, network, first.order, factor, most, shapes.works[0])
    tilts = Fallbacks([lambda: first, second])
    linear = Conditioning(network, tilts) if hubs.size else tilts
    makers: list[Callable[[], Ranker]] = [
        lambda: linear,
        functools.partial(_as_axis, component, own),
    ]
    if hubs.size > 1:  # their peaks may well overlap, which spares the many joint states
        makers.insert(0, functools.partial(_unconditioned, whole, factor, soon))
    solver = Fallbacks(makers)
    # Which of them are lumped depends on the solver that answers.
    lumped = network.counts[intervals[network.counts - layout.factors.first_count, IS_OPEN] > 0]
    method = "tilted count" + f", conditioned on {hubs.size}" * bool(hubs.size)
    costs = math.log2(shapes.sizes.max()), n_states * work, _TERM_BYTES * n_terms
    return Stage(solver, method, network.variables, *costs, 1, lumped, may_fall_back=True)


def _hubs(network: Network) -> Integers:
    """Variables that share tables with much of the network, as a hidden class does.

    Each of their states gives the count another peak, and no tilt suits a total between two.
    """
    n, structure = network.variables.size, network.structure
    hubs = np.flatnonzero(structure.degrees[:n] > max(_LEAST_HUB, _HUB_SHARE * n))
    hubs = hubs[np.argsort(-structure.degrees[hubs], kind="stable")]
    return hubs[np.cumprod(structure.sizes[hubs], dtype=np.float64) <= _MOST_CLASSES]


def _balanced(network: Network, order: Integers, factor: int, most: float, work: float) -> Tilted:
    """A chain's balanced tree. Any other graph keeps its tree, and may now spend more."""
    orders, limits = Orders(network), np.full(1, _MOST_GROWTH * work)
    shapes = orders.measured(halving(order), limits)
    is_fork = shapes.tree[:, :UNARY].min(axis=1) >= shapes.sizes.size - len(shapes.tree)
    if shapes.works[0] <= limits[0] and 4 * is_fork.sum() > order.size:
        return Tilted(network, shapes, factor, Budget(most, is_balanced=True))
    return Tilted(network, orders.measured(order, np.full(1, np.inf)), factor, Budget(most))


def _unconditioned(network: Network, factor: int, most: float) -> Tilted:
    if (found := best_order(network, most / _SOON)).work == math.inf:
        raise UnsureError
    return Tilted(network, found.shapes, factor, Budget(most))


def _as_axis(component: Component, count: Integers) -> Ranker:
    """The last fallback: the count as an axis. Its belief is expected, so it is not lumped."""
    request, layout = component.request, component.layout
    request = request._replace(intervals=unlumped(request.intervals, layout.totals, count))
    component = dataclasses.replace(component, request=request)
    component = component.within(work=_PATIENCE * component.limits.work)
    if not (stage := component.searched(component.network())).solver:
        raise refusal(layout, stage, request.method)
    return cast(Ranker, stage.solver)
