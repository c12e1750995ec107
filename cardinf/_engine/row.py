"""The table of routes for compiled callers: what `Engine` does for a batch, on one row.

The logits `x` are contiguous float64 without NaN, and `out` is another array. Without
`needs_total` an anchor only tells whether the row is feasible. If not, `out` holds no result.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._kernels.chain.queries import ANCHORS, MARGINALS, MESSAGES
from .._kernels.common.route import Route, Task, Traits
from .._kernels.common.rows import Batch, Potential
from .._kernels.numerics.arrays import Flags, Floats, Integers
from .._kernels.row import fallback
from .._kernels.row.fallback import batch_of
from .._kernels.scores.log_partition import Anchor, read_anchor
from .._runtime.compiler import allocating_routine, inline, macro, routine
from .._runtime.simd import local_array, local_indices, view_as
from .routes import ALIGNMENT, routes_for


@inline
def _no_route(*_: Any) -> int:
    return 0


def _with_route(query: str, route: Route, others: tuple[Any, Any]) -> tuple[Any, Any]:
    """Compiled code cannot loop over functions, so each route is wrapped around the others."""
    (others_need, try_others), applies, cost = others, route.applies, route.cost
    solve, scratch_size, buffers, _ = route.solvers[query]

    def scratch_needed(traits: Traits) -> int:
        own = scratch_size(traits, buffers) + ALIGNMENT if applies(traits) else 0
        return int(max(own, others_need(traits)))

    def attempt(
        traits: Traits, call: tuple[Batch, Task, Any, Any], least: float, most: float
    ) -> None:
        """Try the routes whose cost is from `least` to below `most`, the cheapest first."""
        own = float(cost(traits)) if applies(traits) else math.inf
        try_others(traits, call, least, min(own, most))
        if least <= own < most and not call[1].solved.all():
            solve(*call)
        try_others(traits, call, max(own, least), most)

    # Machine code is linked by name, also when it comes from the cache.
    for function in scratch_needed, attempt:
        function.__qualname__ += f"_{query}_{route.name}"
    return inline(scratch_needed), routine(attempt)


def _routed(query: str) -> Callable[[Floats, Potential, Flags, Any, Any], bool]:
    steps = _no_route, _no_route
    for route in reversed(routes_for(query)):
        steps = _with_route(query, route, steps) if route.takes_one_row else steps
    scratch_needed, attempt = steps

    def solve(x: Floats, f: Potential, solved: Flags, out: Any, operand: Any) -> bool:
        traits = Traits(x.size, f.low, f.high, f.form, x.itemsize, x.size, True)
        task = Task(
            0, solved.size, solved, np.full(1, math.nan), np.empty(scratch_needed(traits)), True
        )
        attempt(traits, (batch_of(x, f, local_indices()), task, out, operand), 0.0, math.inf)
        return bool(solved.all())

    solve.__qualname__ = f"routed_{query}"
    return allocating_routine(solve)


_anchors, _marginals, _messages, _max_messages, _samples = map(
    _routed, ("anchors", "marginals", "messages", "max_messages", "samples")
)


@macro
def _one_result() -> tuple[Flags, Floats]:
    """Stack arrays for one row's `solved` flag and its anchor."""
    block = local_array(4)
    block[0] = 0.0
    return view_as(block, np.bool_)[:1], np.expand_dims(block[1:], 0)


@allocating_routine
def anchor(x: Floats, f: Potential) -> Anchor:
    """log Z."""
    solved, anchors = _one_result()
    if _anchors(x, f, solved, anchors, None):
        return read_anchor(anchors, 0)
    return fallback.sum_product(ANCHORS, x, f, True, anchors[0])


@allocating_routine
def marginals(x: Floats, f: Potential, out: Floats) -> Anchor:
    """Write P(h_j = 1), and return log Z."""
    solved, anchors = _one_result()
    if _marginals(x, f, solved, np.expand_dims(out, 0), anchors):
        return read_anchor(anchors, 0)
    return fallback.sum_product(MARGINALS, x, f, True, out)


@allocating_routine
def messages(x: Floats, f: Potential, needs_total: bool, out: Floats) -> Anchor:
    """Write the log-odds sent to each unit, and return log Z."""
    solved, anchors = _one_result()
    if _messages(x, f, solved, np.expand_dims(out, 0), anchors):
        return read_anchor(anchors, 0)
    return fallback.sum_product(MESSAGES, x, f, needs_total, out)


@allocating_routine
def max_messages(x: Floats, f: Potential, out: Floats) -> Anchor:
    """Write the max-product messages, and return the mode."""
    solved, anchors = _one_result()
    if _max_messages(x, f, solved, np.expand_dims(out, 0), anchors):
        return read_anchor(anchors, 0)
    return fallback.max_product(x, f, out)


@allocating_routine
def draw(x: Floats, f: Potential, key: np.uint64, out: Integers) -> None:
    """Fill the bytes `out[draw, 0]` with exact draws from a feasible row."""
    out.fill(0)
    if not _samples(x, f, np.zeros(len(out), np.bool_), out, key):
        fallback.draw(x, f, key, out)
