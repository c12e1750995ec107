"""Rejection sampling of tilted independent units, given a range for their count.

Plain rejection needs about 2.5 tries for each unit of the count's standard deviation. Where that is
many, the proposal is a mixture: a unit with probability p is a fair *coin* with probability
2·min(p, 1 - p), and otherwise takes its likelier value. A try chooses the coins, and is accepted in
proportion to the binomial chance that their heads complete the count. The heads are then a uniform
subset. Coins hold at least half of the variance, so that takes about two tries.

A try compares 16 random bits with each unit's probability, and draws more only on a tie.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import inline, routine
from ..._runtime.simd import WIDTH, full, load, local_array, view_as
from ..numerics.arrays import Floats, Integers
from ..numerics.random import fill_bits, uniform
from ..numerics.vector_math import LOG_2

_HEAD, _COIN = 1, 2  # the bits of a unit's byte during a try
# A try succeeds at least once in 30, so running out has a chance below 1e-140.
_MAX_TRIES = 10_000
# The envelope assumes a least number of coins, and is wrong with a chance of exp(-this), 1e-18.
_COIN_DEPTH = 41.5
_COINS_PAY = 0.25  # coins are used if they need at most this share of the plain tries
_FIRST_POSITION = 2  # of the stream; the caller has used those before
_LEVELS = 1 << 16
_BLOCK = 512  # units that share a test for ties
_BLOCK_WORDS = _BLOCK // 4


class AllowedCounts(NamedTuple):
    """The allowed counts. Their weights undo a tilt, so they are in proportion to exp(-shift·c)."""

    low: int
    high: int
    shift: float


class Proposal(NamedTuple):
    """How to draw a row. A try *marks* the units that are on, or if it uses coins, the coins."""

    counts: AllowedCounts
    log_ceiling: float  # of the chance that the coins give any one count, or 0 for no coins
    p: Floats
    levels: Integers  # the first 16 bits of each unit's chance of being marked
    is_likely: Integers  # 1 where p is above a half
    likely_on: int


@routine
def _count_both(flags: Integers, others: Integers) -> int:
    """How many flags are set where the other's last bit is. Narrow sums keep the loop fast."""
    count = 0
    for start in range(0, flags.size, _BLOCK):
        own, other, part = flags[start:][:_BLOCK], others[start:], np.uint16(0)
        for j in range(own.size):
            part = np.uint16(part + (own[j] & other[j]))
        count += int(part)
    return count


@routine
def _log_ceiling(p: Floats) -> float:
    """An upper bound on the log-chance that the coins of a try give any one count."""
    rare = full(0.0)
    for j in range(0, p.size, WIDTH):
        on = load(p, j)
        rare += simd.minimum(on, 1.0 - on)
    expected = 2 * simd.total(rare)
    fewest = max(1.0, expected - math.sqrt(2 * _COIN_DEPTH * expected))
    if expected - fewest * (1 + math.log(expected / fewest)) <= _COIN_DEPTH or expected < 1:
        return 0.0
    for _ in range(2):  # Newton's method on Chernoff's bound, which it approaches from below
        slope = math.log(expected / fewest)
        fewest += (expected - fewest * (1 + slope) - _COIN_DEPTH) / slope
    return -0.5 * math.log(math.pi / 2 * fewest)


@inline
def _chance(on: float, has_coins: bool) -> float:
    """A unit's chance of being marked, times 2**16."""
    return (2 * min(on, 1 - on) if has_coins else on) * _LEVELS


@routine
def proposal_for(p: Floats, counts: AllowedCounts, spare: Floats) -> Proposal:
    """Set up the sampler for padded, tilted probabilities. Its arrays are views of `spare`."""
    size, fall = counts.high - counts.low + 1, abs(counts.shift)
    weight = math.expm1(-fall * size) / math.expm1(-fall) if size > 1 and fall > 0 else size
    log_ceiling = _log_ceiling(p)
    if math.exp(log_ceiling) * weight > _COINS_PAY:
        log_ceiling = 0.0
    levels = view_as(spare, np.uint16)[: p.size]
    is_likely = view_as(spare, np.uint8)[2 * p.size : 3 * p.size]
    for j in range(p.size):
        levels[j] = np.int32(min(_chance(p[j], log_ceiling < 0), _LEVELS - 1.0))
        is_likely[j] = p[j] > 0.5
    return Proposal(counts, log_ceiling, p, levels, is_likely, _count_both(is_likely, is_likely))


@routine
def _mark(proposal: Proposal, stream: np.uint64, position: int, state: Integers) -> int:
    """Mark each unit with its chance, and return how many are. It takes 2n positions."""
    words, marked = view_as(local_array(_BLOCK_WORDS), np.uint64), 0
    for start in range(0, state.size, _BLOCK):
        own, levels, digits = (
            state[start:][:_BLOCK],
            proposal.levels[start:],
            view_as(words, np.uint16),
        )
        fill_bits(stream, position + start, words[: (own.size + 3) // 4])
        below = level = np.uint16(0)
        for j in range(own.size):
            own[j] = digits[j] < levels[j]
            below = np.uint16(below + (digits[j] < levels[j]))
            level = np.uint16(level + (digits[j] == levels[j]))
        marked += int(below)
        for j in range(own.size if level else 0):
            if digits[j] == levels[j]:
                rest = _chance(proposal.p[start + j], proposal.log_ceiling < 0) - levels[j]
                own[j] = uniform(stream, position + state.size + start + j) < rest
                marked += own[j]
    return marked


@inline
def _propose_count(counts: AllowedCounts, chance: float) -> int:
    """A count in proportion to its weight."""
    size, fall = counts.high - counts.low + 1, abs(counts.shift)
    steps = math.log1p(chance * math.expm1(-fall * size)) / -fall if fall > 0 else chance * size
    distance = min(int(steps), size - 1)
    return counts.high - distance if counts.shift < 0 else counts.low + distance


@routine
def _toss(
    proposal: Proposal, heads: int, stream: np.uint64, position: int, state: Integers
) -> bool:
    """Toss the marked coins, and turn over some at random until so many are heads."""
    words, excess = view_as(local_array(_BLOCK_WORDS), np.uint64), -heads
    for start in range(0, state.size, _BLOCK):
        own, is_likely = state[start:][:_BLOCK], proposal.is_likely[start:]
        bits = view_as(words, np.uint8)
        fill_bits(stream, position + start, words[: (own.size + 7) // 8])
        excess += _count_both(own, bits)
        for j in range(own.size):
            own[j] = own[j] * _COIN | own[j] & bits[j] | is_likely[j] & ~own[j]
    position += state.size
    surplus, excess = _COIN | _HEAD if excess > 0 else _COIN, abs(excess)
    for at in range(position, position + _MAX_TRIES * state.size):
        if not excess:
            break
        unit = int(uniform(stream, at) * state.size)
        is_surplus = state[unit] == surplus
        state[unit] ^= is_surplus
        excess -= is_surplus
    for j in range(state.size):
        state[j] &= _HEAD
    return excess == 0


@routine
def draw_state(proposal: Proposal, stream: np.uint64, state: Integers) -> bool:
    """Fill `state` from the probabilities, times the weight of its count."""
    (low, high, shift), stride = proposal.counts, 2 * state.size + 2
    for position in range(_FIRST_POSITION, _MAX_TRIES * stride, stride):
        marked, chance = _mark(proposal, stream, position + 2, state), uniform(stream, position)
        if proposal.log_ceiling == 0:
            if low <= marked <= high and chance < math.exp(
                shift * ((high if shift < 0 else low) - marked)
            ):
                return True
            continue
        on = proposal.likely_on - _count_both(state, proposal.is_likely)
        heads = _propose_count(proposal.counts, uniform(stream, position + 1)) - on
        if 0 <= heads <= marked:
            log_ways = (
                math.lgamma(marked + 1) - math.lgamma(heads + 1) - math.lgamma(marked - heads + 1)
            )
            if chance < math.exp(log_ways - marked * LOG_2 - proposal.log_ceiling):
                return _toss(proposal, heads, stream, position + stride, state)
    return False
