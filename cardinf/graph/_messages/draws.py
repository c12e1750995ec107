"""Drawing or choosing states down a forest: each factor sets its variables given its parent's."""

import math
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.compiler import inline, routine
from .._model.arrays import Factors

NO_PARENT = -1


class Descent(NamedTuple):
    """The draws as they are filled in, from the roots down."""

    states: Integers  # (variables, draws), bytes
    parents: Integers  # for each factor, the position of the variable nearer to the root
    key: np.uint64
    maximise: bool


@inline
def wants(factors: Factors, a: int, draws: Descent, value: int, draw: int) -> bool:
    """Whether the factor's parent has this value in a draw. A root's counts as 0."""
    if draws.parents[a] == NO_PARENT:
        return value == 0
    return bool(draws.states[factors.members[factors.starts[a] + draws.parents[a]], draw] == value)


@routine
def condition(factors: Factors, a: int, draws: Descent, value: int, cavities: Floats) -> int:
    """Fix the parent's cavity at a value, and return how many draws have it."""
    if draws.parents[a] != NO_PARENT:
        cavities[draws.parents[a]] = math.inf if value else -math.inf
    n_draws = 0
    for draw in range(draws.states.shape[1]):
        n_draws += wants(factors, a, draws, value, draw)
    return n_draws
