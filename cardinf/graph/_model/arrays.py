"""How kernels see a graph: flat arrays of factors, and of their *links* to variables."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._kernels.common.rows import Potential
from ..._kernels.numerics.arrays import Flags, Floats, Integers
from ..._runtime.compiler import inline, macro

FREE = -1  # in place of a variable's state
NO_SLOTS = -1  # for a binary variable
# A state moves a factor's entry by stride · level. If a link's target is a state, the level is 1
# there and 0 elsewhere. For ANY_STATE it is the state's index, and for a target of OWN_LEVELS - i
# it is `States.levels[i + state]`.
ANY_STATE, OWN_LEVELS = -1, -2
_NEGLIGIBLE_GAP = 40  # a term that many nats below another is lost in rounding


class Factors(NamedTuple):
    """Edges, then other tables, then count factors. An edge is the table (0, 0, 0, weight)."""

    starts: Integers  # the links of factor a are starts[a]:starts[a + 1]
    members: Integers  # the variable at each link
    offsets: Integers  # where each factor's log-potentials start in `values`
    values: Floats  # tables in C order; those of one `add_tables` call may share theirs
    bounds: Integers  # each count factor's low, high and form
    first_count: int


class States(NamedTuple):
    """How the states of the variables pick out an entry of each factor.

    The entry is a sum over the factor's links, in tables and count factors alike: see `step_of`.
    """

    sizes: Integers  # how many states each variable has
    slots: Integers  # where a categorical variable's logits start, or NO_SLOTS
    strides: Integers  # for each link: a table's stride, or a count's weight
    targets: Integers  # for each link: the state that is counted, or ANY_STATE or less
    levels: Integers  # of the states whose values are not evenly spaced
    totals: Integers  # for each count factor, its largest total, in its own unit


class Parameters(NamedTuple):
    """The numbers of one query. Each array has a row for each row of the batch, or one for all."""

    logits: Floats  # of variable v at v if it is binary, and then those of the categorical ones
    values: Floats  # as in `Factors`
    bounds: Integers  # as in `Factors`
    states: Integers  # of the variables that are fixed in all rows, and FREE for the others


class Messages(NamedTuple):
    """The state of belief propagation, in log-odds.

    A variable that the evidence or a hard constraint forces is fixed for good: its belief is
    infinite and its messages are 0. No message is infinite, so no infinity is ever subtracted.
    """

    sent: Floats  # from the factor to the variable, for each link
    beliefs: Floats  # each variable's logit plus its messages
    log_zs: Floats  # each factor's term of log Z


class Incidence(NamedTuple):
    """The links of each free variable to some of the factors."""

    starts: Integers
    factors: Integers
    positions: Integers  # of the variable among the factor's members


def running_starts(sizes: Integers | Flags | list[int]) -> Integers:
    """Where consecutive arrays of these sizes start, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=starts[1:])
    return starts


def aranges(starts: Integers, lengths: Integers) -> Integers:
    """The ranges with these starts and lengths, end to end."""
    ends = running_starts(lengths)
    indices: Integers = np.repeat(starts - ends[:-1], lengths)
    indices += np.arange(ends[-1])
    return indices


@inline
def step_of(levels: Integers, stride: int, target: int, state: int) -> int:
    """How far a variable's state moves a factor's entry."""
    if target <= OWN_LEVELS:
        return stride * int(levels[OWN_LEVELS - target + state])
    return stride * (state if target == ANY_STATE else int(state == target))


@inline
def step_at(states: States, link: int, state: int) -> int:
    """`step_of` for the variable at a link."""
    return step_of(states.levels, states.strides[link], states.targets[link], state)


def steps_of(levels: Integers, strides: Integers, targets: Integers, states: Integers) -> Integers:
    """`step_of` for arrays."""
    found = np.where(targets < 0, states, states == targets).astype(np.int64)
    is_listed = targets <= OWN_LEVELS
    found[is_listed] = levels[OWN_LEVELS - targets[is_listed] + states[is_listed]]
    return strides * found


@inline
def longest_step(states: States, link: int, v: int) -> int:
    """The furthest that the variable at a link can move its factor's entry."""
    target, top = states.targets[link], 0
    for state in range(states.sizes[v] if target <= OWN_LEVELS else 0):
        top = max(top, step_of(states.levels, 1, target, state))
    return int(states.strides[link]) * max(top, states.sizes[v] - 1 if target < 0 else 1)


@inline
def logit_of(states: States, logits: Floats, v: int, state: int) -> float:
    """What a variable's state adds to log p. A logit of +inf adds nothing to the on state."""
    if states.slots[v] != NO_SLOTS:
        return float(logits[states.slots[v] + state])
    if logits[v] == math.inf:
        return 0.0 if state else -math.inf
    return float(logits[v]) if state else 0.0


@inline
def value_at(factors: Factors, a: int, entry: int) -> float:
    """The log-potential at an entry of any factor."""
    row = a - factors.first_count
    if row >= 0 and not factors.bounds[row, 0] <= entry <= factors.bounds[row, 1]:
        return -math.inf
    return float(factors.values[factors.offsets[a] + entry])


@inline
def entry_of(factors: Factors, states: States, a: int, values: Integers) -> int:
    """A factor's entry for these values of the variables. A FREE one adds nothing."""
    entry = 0
    for link in range(factors.starts[a], factors.starts[a + 1]):
        if values[factors.members[link]] != FREE:
            entry += step_at(states, link, values[factors.members[link]])
    return entry


@macro
def row_of(array: NDArray[Any], row: int) -> NDArray[Any]:
    """A row of one of the arrays of `Parameters`."""
    one: NDArray[Any] = array[min(row, len(array) - 1)]
    return one


@macro
def factors_in(factors: Factors, parameters: Parameters, row: int) -> Factors:
    """The factors with the values of one row."""
    values, bounds = row_of(parameters.values, row), row_of(parameters.bounds, row)
    return Factors(
        factors.starts, factors.members, factors.offsets, values, bounds, factors.first_count
    )


@macro
def scope_of(factors: Factors, a: int) -> Integers:
    """A factor's variables."""
    return factors.members[factors.starts[a] : factors.starts[a + 1]]


@inline
def size_of(factors: Factors, a: int) -> int:
    """How many variables a factor has."""
    return int(factors.starts[a + 1] - factors.starts[a])


@macro
def potential_of(factors: Factors, a: int) -> Potential:
    """The potential of a count factor whose links all have stride 1 and binary variables."""
    at, row = factors.offsets[a], a - factors.first_count
    table, bounds = factors.values[at : at + size_of(factors, a) + 1], factors.bounds
    return Potential(table, bounds[row, 0], bounds[row, 1], bounds[row, 2])


@inline
def is_free(log_odds: float) -> bool:
    """Whether a variable with these log-odds can take both values."""
    return abs(log_odds) < math.inf


@inline
def log_weights(log_odds: float) -> tuple[float, float]:
    """The log-weights of off and on, scaled so that the larger is 0."""
    return min(-log_odds, 0.0), min(log_odds, 0.0)


@inline
def log_add(a: float, b: float) -> float:
    """log(exp(a) + exp(b))."""
    gap = abs(a - b)  # NaN if both are -inf
    return max(a, b) + (math.log(1.0 + math.exp(-gap)) if gap < _NEGLIGIBLE_GAP else 0.0)
