"""The most probable count and state."""

from .library import Tensor, total
from .rows import Rows

_SCALE = 2.0**-12  # a power of two, so it is exact; it keeps a sum of masks such as -1e38 finite


def _best_scores(rows: Rows) -> Tensor:
    """For each count of a table, the scaled score of its best state, up to a constant."""
    library, xp = rows.library, rows.library.xp
    ranked = library.largest(rows.logits, rows.logits.shape[-1])
    ranked = _SCALE * library.cast(xp.where(xp.isinf(ranked), 0.0, ranked), library.widest)
    # Both sums start where the logits change sign, so that a mask spoils only the counts past it.
    forced_on = ranked.clip(max=0).cumsum(-1)
    forced_off = xp.flip(xp.flip(ranked.clip(min=0), (-1,)).cumsum(-1), (-1,))
    zero = xp.zeros_like(ranked[..., :1])
    gains = xp.concatenate([zero, forced_on], -1) - xp.concatenate([forced_off, zero], -1)
    table = _SCALE * library.cast(rows.table, library.widest)
    return gains + (table - xp.amax(table, -1)[..., None])


def best_count(rows: Rows) -> Tensor:
    """The lowest count that a most probable state has."""
    xp = rows.library.xp
    if rows.table is None:
        return xp.minimum(xp.maximum(total(rows.logits > 0), rows.low), rows.high)
    return _best_scores(rows).argmax(-1)[..., None]


def pivot_of(rows: Rows, best: Tensor) -> Tensor:
    """A whole shift that leaves the best state's units above 0, and the others below."""
    xp = rows.library.xp
    least_on = xp.where(best > 0, rows.ranked(best - 1), xp.inf)
    most_off = xp.where(best < rows.logits.shape[-1], rows.ranked(best), -xp.inf)
    return xp.round(xp.minimum(most_off.clip(min=0), least_on))


def is_cancelled(rows: Rows) -> Tensor:
    """Whether some count rivals the best through terms too large for whole numbers to be exact."""
    library, xp, scores = rows.library, rows.library.xp, _best_scores(rows)
    best, eps = scores.argmax(-1)[..., None], float(xp.finfo(rows.logits.dtype).eps)
    table = _SCALE * library.cast(rows.table, library.widest)
    steps = library.arange(table.shape[-1]) - best
    heights = table - library.take(table, best) + _SCALE * pivot_of(rows, best) * steps
    is_close = library.take(scores, best) - scores < heights * max(2e5 * eps, 1e-6)
    return (is_close & (heights > _SCALE / (2 * eps))).any(-1)[..., None]


def mode(rows: Rows) -> Tensor:
    """The largest logits on, and the first of those that tie."""
    count = best_count(rows)
    least = rows.ranked(count - 1)
    is_above, is_tied = rows.logits > least, rows.logits == least
    return is_above | (is_tied & (is_tied.cumsum(-1) <= count - total(is_above)))
