"""Messages along many edges at once, in vectors. Propagation spends most of its time here."""

import math

from ..._kernels.numerics.arrays import Floats, Integers, fill
from ..._kernels.numerics.vector_math import exp_fraction, log
from ..._runtime import simd
from ..._runtime.compiler import inline, kernel
from ..._runtime.simd import WIDTH, Lanes, load, local_array, store, where
from .._model.arrays import Factors, Messages
from .links import CULPRIT, Sweep, absorb_links, cavity_of

_LINKS = 8 * WIDTH


@inline
def _message(cavity: Lanes, weight: Lanes, maximise: bool) -> Lanes:
    """softplus(cavity + weight) - softplus(cavity), whatever their sizes."""
    best = where(
        cavity > 0.0, simd.maximum(weight, cavity * -1.0), simd.maximum(cavity + weight, 0.0)
    )
    if maximise:
        return best
    on, on_scale = exp_fraction(simd.absolute(cavity + weight) * -1.0)
    off, off_scale = exp_fraction(simd.absolute(cavity) * -1.0)
    return best + log((on + on_scale) * off_scale / ((off + off_scale) * on_scale))


@kernel
def send(
    factors: Factors,
    order: Integers,
    messages: Messages,
    sweep: Sweep,
    report: Floats,
    weights: Floats,
) -> None:
    """Update edges, given in ascending order. Neighbours in it do not see each other's update."""
    opposite, doubled, done = local_array(_LINKS), local_array(_LINKS), 0
    fill(opposite, 0.0)
    fill(doubled, 0.0)
    while done < order.size:
        first, n = order[done], 0
        while n < _LINKS and done < order.size and order[done] == first + n // 2:
            link, weight = 2 * first + n, weights[order[done]]
            u = cavity_of(messages.beliefs[factors.members[link]], messages.sent[link])
            v = cavity_of(messages.beliefs[factors.members[link + 1]], messages.sent[link + 1])
            if weight == -math.inf and min(u, v) == math.inf:
                report[CULPRIT] = max(report[CULPRIT], order[done])
            opposite[n], opposite[n + 1], doubled[n], doubled[n + 1] = v, u, weight, weight
            n, done = n + 2, done + 1
        for j in range(0, n, WIDTH):
            store(opposite, j, _message(load(opposite, j), load(doubled, j), sweep.maximise))
        absorb_links(factors, 2 * first, messages, sweep, opposite[:n], report)
