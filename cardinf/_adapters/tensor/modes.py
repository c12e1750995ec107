"""The most probable count and state."""

from .library import Tensor, total
from .rows import Rows

_SCALE = 2.0**-12  # exact, and keeps a sum of masks finite


def best_count(rows: Rows) -> Tensor:
    """The lowest count that a most probable state has."""
    library, xp = rows.library, rows.library.xp
    if rows.table is None:
        return xp.minimum(xp.maximum(total(rows.logits > 0), rows.low), rows.high)
    ranked = library.largest(rows.logits, rows.logits.shape[-1])
    ranked = _SCALE * library.cast(xp.where(xp.isinf(ranked), 0.0, ranked), library.widest)
    # Both sums start where the logits change sign, so that a mask spoils only the counts past it.
    forced_on = ranked.clip(max=0).cumsum(-1)
    forced_off = xp.flip(xp.flip(ranked.clip(min=0), (-1,)).cumsum(-1), (-1,))
    zero = xp.zeros_like(ranked[..., :1])
    gains = xp.concatenate([zero, forced_on], -1) - xp.concatenate([forced_off, zero], -1)
    table = _SCALE * library.cast(rows.table, library.widest)
    return (gains + (table - xp.amax(table, -1)[..., None])).argmax(-1)[..., None]


def mode(rows: Rows) -> Tensor:
    """The largest logits on, and the first of those that tie."""
    count = best_count(rows)
    least = rows.ranked(count - 1)
    is_above, is_tied = rows.logits > least, rows.logits == least
    return is_above | (is_tied & (is_tied.cumsum(-1) <= count - total(is_above)))
