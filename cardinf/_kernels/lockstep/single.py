"""The lockstep route in float32, for the queries and rows whose rounding allows it."""

from typing import Any

from ..._runtime.compiler import shared
from ..._runtime.simd import WIDTH
from ..common.route import Traits
from . import queries
from .queries import logit_gradients, marginals, messages
from .tiles import STRAND_STEPS

__all__ = ["applies", "cost", "logit_gradients", "marginals", "messages"]

# The product of more odds could round by more than what tells a forced unit from the others.
_HIGHEST_COUNT = 12


@shared
def applies(traits: Traits) -> Any:
    """Few units on, in strands that are short enough to sum in float32."""
    is_short = traits.itemsize == 4 and 0 < traits.n <= WIDTH * STRAND_STEPS
    return is_short and (traits.high >= 0) & (traits.high <= _HIGHEST_COUNT)


@shared
def cost(traits: Traits) -> Any:
    """Vectors are half as long."""
    return 0.55 * queries.cost(traits)
