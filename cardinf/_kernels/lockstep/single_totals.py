"""log Z by the lockstep route in float32, for the rows whose rounding allows it.

Tied units round the same way at every step, in each strand that has a unit on. That cancels in
ratios such as the marginals, but adds up in the total.
"""

from typing import Any

from ..._runtime.compiler import shared
from ..common.route import Traits
from . import single
from .queries import anchors
from .single import cost
from .tiles import STRAND_STEPS

__all__ = ["anchors", "applies", "cost"]

_MOST_STRANDS_ON = 2  # each can add STRAND_STEPS · 2^-24 to the error of log Z


@shared
def applies(traits: Traits) -> Any:
    """Few strands, or few units on."""
    is_short = traits.n <= _MOST_STRANDS_ON * STRAND_STEPS
    return single.applies(traits) & (is_short | (traits.high <= _MOST_STRANDS_ON))
