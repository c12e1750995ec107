"""The Kullback-Leibler divergence between two cardinality distributions.

For any state s that both allow, with d = x - x' and e = f - f',

    KL = log p(s) - log p'(s) + Σ_j d_j·(μ_j - s_j) + Σ_c P(c)·(e(c) - e(Σs)).

With s a typical state every term is of the size of a difference, never of a logit. Flip chances
come from the messages and P(c) from its logarithm, so both are right in relative terms, as they
must be where `other` has masks.
"""

import numpy as np

from .._kernels.common.rows import Batch
from .._kernels.numerics.arrays import Flags, Floats
from .._kernels.numerics.compensated import SHRINK, two_sum
from .._kernels.scores.weights import CANCELLED
from .._runtime.memory import allocate
from .batch import allowed_counts, dense_tables
from .engine import Engine

# A logit past these sizes may cancel its message, so its flip chance comes from the marginal. The
# first is for a small chance, which the marginal holds less precisely.
_HUGE, _LARGE = 1e5, 2e3
_MOST_CANCELLING = 1e6
_COMMON_FLIP = 1e-3  # above this chance, the lower of those limits applies to a logit


def kl_divergence(own: Engine, other: Engine) -> Floats:
    """KL(own ‖ other) for two engines over equally many feasible rows."""
    out = allocate((own.n_rows,), np.float64, "the result")
    out.fill(np.inf)
    for (rows, p), (_, q) in zip(own.in_pieces(), other.in_pieces(), strict=True):
        finite = np.flatnonzero(~_allows_more(p.batch, q.batch))
        x, other_x = p.batch.logits[finite], q.batch.logits[finite]
        out[rows[finite]] = _finite_divergence(p.select(finite), q.select(finite), x, other_x)
    return out


def _allows_more(own: Batch, other: Batch) -> Flags:
    """Whether a row of `own` allows a state that `other` forbids."""
    x, counts, allowed = own.logits, np.arange(own.tables.shape[1]), allowed_counts(own)
    fewest = np.count_nonzero(x == np.inf, axis=1, keepdims=True)
    most = np.count_nonzero(x > -np.inf, axis=1, keepdims=True)
    has_room_above = (allowed & (counts > fewest)).any(axis=1, keepdims=True)
    has_room_below = (allowed & (counts < most)).any(axis=1, keepdims=True)
    can_be_on = (x == np.inf) | (x > -np.inf) & has_room_above
    can_be_off = (x == -np.inf) | (x < np.inf) & has_room_below
    clashes = can_be_on & (other.logits == -np.inf) | can_be_off & (other.logits == np.inf)
    is_forbidden = allowed & (dense_tables(other) == -np.inf)
    allows_more: Flags = clashes.any(axis=1) | is_forbidden.any(axis=1)
    return allows_more


def _split_offset(x: Floats, flips: Floats) -> tuple[Floats, Floats]:
    """Split the logits, times `SHRINK`, into a huge offset that a row shares and the rest."""
    is_likeliest = (flips > 0) & (flips == flips.max(axis=1, keepdims=True, initial=0.0))
    offset = x.max(axis=1, keepdims=True, where=is_likeliest, initial=-np.inf)
    offset = np.where(np.isfinite(offset) & (np.abs(offset) > _HUGE), offset * SHRINK, 0.0)
    return x * SHRINK - offset, offset


def _finite_divergence(p: Engine, q: Engine, x: Floats, other_x: Floats) -> Floats:
    rows, pmf = np.arange(p.n_rows), np.exp(p.count_log_pmf())
    count = pmf.argmax(axis=1)[:, None]
    state = np.empty(x.shape, np.bool_)
    np.put_along_axis(state, np.argsort(-x), np.arange(p.n) < count, -1)
    towards = np.where(state, -1.0, 1.0)

    # Infinities appear only where their weight is zero, and are discarded there.
    flips = np.exp(-np.logaddexp(0.0, -towards * (x + p.solve("messages"))))
    is_huge = np.isfinite(x) & (np.abs(x) > np.where(flips > _COMMON_FLIP, _LARGE, _HUGE))
    if is_huge.any():
        flips[is_huge] = np.abs(p.solve("marginals") - state)[is_huge]
    flips[~(np.isfinite(x) & np.isfinite(other_x))] = 0.0
    is_apart = ((flips > 0) & (np.abs(x - other_x) > _HUGE)).any(axis=1, keepdims=True)
    own_part, own_offset = _split_offset(x, flips * is_apart)
    other_part, other_offset = _split_offset(other_x, flips * is_apart)
    d = np.where(flips > 0, own_part - other_part, 0.0)
    f, other_f = (np.where(pmf > 0, dense_tables(each.batch) * SHRINK, 0.0) for each in (p, q))
    # Moving the common part of d into e cancels it exactly where the count is fixed.
    common = (flips * d).sum(axis=1, keepdims=True) / (flips.sum(axis=1, keepdims=True) + 1e-300)
    slope = common + (own_offset - other_offset)
    parts = two_sum.py_func(f, -other_f)  # type: ignore[attr-defined]
    rises = np.add(*(e - np.take_along_axis(e, count, -1) for e in parts))
    steps = slope * (np.arange(p.n + 1) - count)
    by_unit = towards * flips * (d - common)
    change = (by_unit.sum(axis=1) + (pmf * (rises + steps)).sum(axis=1)) / SHRINK
    at_state = p.log_prob(p.anchors(), state, rows) - q.log_prob(q.anchors(), state, rows)
    divergence: Floats = np.where(at_state == np.inf, np.inf, np.maximum(at_state + change, 0.0))
    sizes = np.abs(by_unit).sum(axis=1) + (pmf * (np.abs(rises) + np.abs(steps))).sum(axis=1)
    if (sizes > _MOST_CANCELLING * max(1, p.n / 100) * np.maximum(divergence, 1) * SHRINK).any():
        raise ValueError(CANCELLED)
    return divergence
