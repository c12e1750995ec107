"""Every sum-product query by the chain. The rows are feasible and come with their modes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._runtime.compiler import kernel
from ..numerics import extended
from ..numerics.arrays import Floats, Integers
from ..numerics.compensated import SHRINK
from ..numerics.random import stream_of, uniform
from ..polynomials.count_pmf import weigh_counts, write_log_pmf
from ..scores.log_partition import Anchor, write_anchor
from ..scores.weights import greatest_height, require_digits, shift_for
from . import forward_backward as passes
from .forward_backward import (
    ENTROPY,
    MEAN,
    NOTHING,
    ORIGIN,
    ChainJob,
    leave_out,
    read_cell,
    set_up,
    weights_of,
)

# What `totals`, `per_unit` and `per_count` can write. They share one signature.
ANCHORS, ENTROPIES, MARGINALS, LOG_MARGINALS, MESSAGES = range(5)
LOGIT_GRADIENTS, POTENTIAL_GRADIENTS, LOG_PMF = range(5, 8)


@kernel
def totals(job: ChainJob, out: Floats, code: int, cotangents: Floats) -> None:
    """ANCHORS, or ENTROPIES in the one column of `out`."""
    buffers, carries = job.buffers, ENTROPY if code == ENTROPIES else NOTHING
    for row in range(out.shape[0]):
        chain = set_up(job, row, carries, cotangents[row])
        passes.run_backward(chain, buffers, 0, len(buffers.weights))
        weight, entropy = read_cell(passes.backward_layer(buffers, 0), ORIGIN)
        if code == ENTROPIES:
            out[row, 0] = max(0.0, entropy)
        else:
            excess = extended.log_quotient(weight, extended.ONE, 0.0)
            write_anchor(out, row, Anchor(chain.mode.threshold, chain.mode.units, excess))


@kernel
def per_unit(job: ChainJob, out: Floats, code: int, cotangents: Floats) -> None:
    """MARGINALS, LOG_MARGINALS, MESSAGES, or LOGIT_GRADIENTS for one cotangent a row."""
    n, buffers = job.batch.logits.shape[1], job.buffers
    carries = MEAN if code == LOGIT_GRADIENTS else NOTHING
    for row in range(out.shape[0]):
        chain = set_up(job, row, carries, cotangents[row])
        passes.run_backward(chain, buffers, 0, n)
        passes.start_forward(buffers)
        tilt = extended.from_log(shift_for(chain.mode) * SHRINK)
        height = greatest_height(chain.f, chain.mode) if code == MESSAGES else 0.0
        for start in range(0, n, buffers.stride):
            for j in range(start, passes.restore_segment(chain, buffers, start)):
                if_off, mean_if_off = leave_out(chain, buffers, j, 0)
                if_on, mean_if_on = leave_out(chain, buffers, j, 1)
                off, on = weights_of(buffers, j)
                with_on = extended.normalised(*extended.times(if_on, on))
                whole, p_off, p_on = extended.add(extended.times(if_off, off), with_on)
                if code == MARGINALS:
                    out[row, j] = p_on if p_on < 0.5 else 1 - p_off
                elif code == LOG_MARGINALS:
                    out[row, j] = min(0.0, extended.log_quotient(with_on, whole, 0.0))
                elif code == MESSAGES:
                    out[row, j] = extended.log_quotient(extended.times(if_on, tilt), if_off, 0.0)
                    require_digits(out[row, j], height)
                else:
                    own = chain.g[n + j] - chain.g[j]
                    out[row, j] = p_on * p_off * (mean_if_on - mean_if_off + own)
                passes.step_forward(chain, buffers, j)


@kernel
def per_count(job: ChainJob, out: Floats, code: int, cotangents: Floats) -> None:
    """LOG_PMF, or POTENTIAL_GRADIENTS for one cotangent a row."""
    n, buffers = job.batch.logits.shape[1], job.buffers
    carries = MEAN if code == POTENTIAL_GRADIENTS else NOTHING
    for row in range(out.shape[0]):
        chain = set_up(job, row, carries, cotangents[row])
        passes.start_forward(buffers)
        for j in range(n):
            passes.step_forward(chain, buffers, j)
        low, stop = buffers.spans[n, 0], ORIGIN + buffers.spans[n, 1] - buffers.spans[n, 0] + 1
        layer = buffers.forward[n % 2]
        mantissas, exponents = layer[0][ORIGIN:stop], layer[1][ORIGIN:stop]
        means = layer[2][ORIGIN:stop]
        whole = weigh_counts(mantissas, exponents, low, chain.f, chain.mode)
        if code == LOG_PMF:
            write_log_pmf(mantissas, exponents, low, whole, out[row])
            continue
        for c in range(n + 1):
            out[row, c] = 0.0
        mean = 0.0
        for i in range(means.size):
            out[row, low + i] = (
                extended.relative_to((mantissas[i], exponents[i]), whole[1]) / whole[0]
            )
            mean += out[row, low + i] * means[i]
        for i in range(means.size):
            out[row, low + i] *= means[i] - mean


@kernel
def samples(job: ChainJob, out: Integers, key: np.uint64, rows: Integers, counts: Integers) -> None:
    """Fill `out[:, rows]` by ancestral sampling. `counts` is a buffer, one for each draw."""
    n, buffers, spans = job.batch.logits.shape[1], job.buffers, job.buffers.spans
    no_cotangent = job.modes[0][:0]
    for row in range(rows.size):
        chain = set_up(job, row, NOTHING, no_cotangent)
        passes.run_backward(chain, buffers, 0, n)
        for start in range(0, n, buffers.stride):
            stop = passes.restore_segment(chain, buffers, start)
            for draw in range(counts.size):
                stream, count = stream_of(key, rows[row], draw), counts[draw] if start else 0
                for j in range(start, stop):
                    after = passes.backward_layer(buffers, j + 1)
                    i = ORIGIN + count - spans[j + 1, 0]
                    off, on = weights_of(buffers, j)
                    if_off, if_on = read_cell(after, i)[0], read_cell(after, i + 1)[0]
                    _, _, p_on = extended.add(
                        extended.times(if_off, off), extended.times(if_on, on)
                    )
                    is_on = uniform(stream, j) < p_on
                    out[draw, rows[row], j] = is_on
                    count = min(max(count + is_on, spans[j + 1, 0]), spans[j + 1, 1])
                counts[draw] = count


class Fallback(NamedTuple):
    """How the chain answers a query."""

    kernel: Callable[..., None]
    code: int
    merges: bool  # the final count is not asked for
    revisits: bool  # the backward layers are read again, as for the marginals that a gradient needs


FALLBACKS = {
    "anchors": Fallback(totals, ANCHORS, merges=True, revisits=False),
    "entropies": Fallback(totals, ENTROPIES, merges=True, revisits=False),
    "marginals": Fallback(per_unit, MARGINALS, merges=True, revisits=True),
    "log_marginals": Fallback(per_unit, LOG_MARGINALS, merges=True, revisits=True),
    "messages": Fallback(per_unit, MESSAGES, merges=True, revisits=True),
    "logit_gradients": Fallback(per_unit, LOGIT_GRADIENTS, merges=True, revisits=True),
    "potential_gradients": Fallback(per_count, POTENTIAL_GRADIENTS, merges=False, revisits=True),
    "log_pmfs": Fallback(per_count, LOG_PMF, merges=False, revisits=False),
}
