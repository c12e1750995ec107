"""log P(h_j = 1) from a unit's logit and its message."""

import math

from ..._runtime import simd
from ..._runtime.compiler import kernel
from ..._runtime.simd import WIDTH, load, store, where
from ..numerics.arrays import Floats
from ..numerics.vector_math import exp, log

# A message so much larger than the sum has lost the digits that the sum needs.
_MOST_CANCELLING = 1e6


@kernel
def add_messages(x: Floats, messages: Floats) -> None:
    """Replace the padded logits by log sigmoid(x + message), or by NaN where the two cancel."""
    for j in range(0, x.size, WIDTH):
        message = load(messages, j)
        total = load(x, j) + message
        size = simd.absolute(total)
        odds = exp(size * -1.0)
        whole = odds + 1.0
        value = simd.minimum(total, 0.0) - log(whole) - (odds - (whole - 1.0)) / whole
        is_exact = simd.absolute(message) <= simd.maximum(size, 1.0) * _MOST_CANCELLING
        store(x, j, where(is_exact, value, math.nan))
