"""The weights of units and counts as extended numbers, scaled so that the mode weighs 1."""

import math

from ..._runtime.compiler import inline, routine
from ..common.rows import FLAT, Potential, potential_at
from ..numerics.arrays import Floats
from ..numerics.compensated import SHRINK, Sum, add, two_product, two_sum
from ..numerics.extended import ONE, Extended, from_log, normalised
from .log_partition import Anchor

# Smaller thresholds need no tilt, since exponents are exact up to 2**53, and not tilting
# spares every logit a rounding.
_LARGE_THRESHOLD = 2.0**30
# A log weight above the first has lost its fraction, so at most six of its digits may cancel.
_EXACT, _MOST_CANCELLING = 2.0**48 * SHRINK, 1e6
CANCELLED = (
    "huge logits or table entries cancel each other here, which leaves too few digits; "
    "fix a unit with an infinite logit and forbid a count with -inf, or scale the scores down"
)


@inline
def shift_for(mode: Anchor) -> float:
    """The tilt under which huge logits near the mode's threshold keep their differences."""
    return -mode.threshold if abs(mode.threshold) > _LARGE_THRESHOLD else 0.0


@routine
def _from_sum(log: Sum) -> Extended:
    mantissa, exponent = from_log(log[0])
    if log[1] and abs(log[0]) < 8 * _EXACT:
        return normalised(mantissa * math.exp(log[1] / SHRINK), exponent)
    return mantissa, exponent


@inline
def unit_weights(logit: float, is_on: bool, shift: float) -> tuple[Extended, Extended]:
    """The weights of a unit being off and on, given its state in the mode."""
    scale = -SHRINK if is_on else SHRINK
    flipped = _from_sum(two_sum(logit * scale, shift * scale))
    return (flipped, ONE) if is_on else (ONE, flipped)


@routine
def _height(f: Potential, count: int, mode: Anchor) -> Sum:
    """A count's *height*: the log of its tilted weight relative to the mode's, times `SHRINK`."""
    rise = two_sum(potential_at(f, count) * SHRINK, -f.table[mode.units] * SHRINK)
    return add(rise, two_product(shift_for(mode) * SHRINK, float(mode.units - count)))


@inline
def count_weight(f: Potential, count: int, mode: Anchor) -> Extended:
    """The tilted weight of a count."""
    return _from_sum(_height(f, count, mode))


@routine
def greatest_height(f: Potential, mode: Anchor) -> float:
    """The largest height of any count, which bounds the cancellation. It is 0 under bounds."""
    height = 0.0
    for count in range(f.low, f.low if f.form == FLAT else f.high + 1):
        height = max(height, _height(f, count, mode)[0])
    return height


@inline
def require_digits(log: float, height: float) -> None:
    """Refuse a log that comes from catastrophic cancellation against a huge height."""
    if height > _EXACT and abs(log) * SHRINK * _MOST_CANCELLING < height:
        raise ValueError(CANCELLED)


@routine
def require_digits_of_counts(ascending: Floats, f: Potential, mode: Anchor) -> None:
    """Apply `require_digits` to the best state of every count."""
    n, shift = ascending.size, shift_for(mode) * SHRINK
    for side in range(0 if f.form == FLAT else 2):
        step, log = 2 * side - 1, 0.0
        for count in range(mode.units + step, f.high + 1 if side else f.low - 1, step):
            log += step * (ascending[n - count - 1 + side] * SHRINK + shift)
            height = _height(f, count, mode)[0]
            require_digits((log + height) / SHRINK, height)
