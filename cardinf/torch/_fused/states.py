"""The mode, and exact draws."""

import triton
import triton.language as tl

from .rows import NAN, Reach, Rows, judge, load, neighbours, store, tally, total
from .tilt import Tilt, flip_chance, tilt

# A try is kept with a chance above 1 / (5·√(1 + variance)), so all fail with one below exp(-100).
_TRIES_PER_DEVIATION = tl.constexpr(512)
_TRIES_AT_ONCE = tl.constexpr(4)  # Philox gives so many numbers
_SPACING = tl.constexpr(2.0**-32)


@triton.jit
def mode(rows: Rows, reach: Reach, _: tl.tensor, out: tl.tensor, form: tl.tensor) -> None:
    """The largest logits on, and the first of those that tie."""
    count = tl.minimum(tl.maximum(reach.n_positive, reach.low), reach.high)
    least = neighbours(rows, count)[0]
    for start in range(0, rows.n, rows.units.shape[2]):
        count -= tally(load(rows, start) > least)
    is_nan = judge(rows, reach, reach.is_infeasible, reach.is_unsound)
    for start in range(0, rows.n, rows.units.shape[2]):
        x = load(rows, start)
        ties = tl.where(x == least, 1.0, 0.0)
        is_on = (x > least) | ((x == least) & (tl.cumsum(ties, 2) <= count))
        count -= tally(x == least)
        state = tl.where(is_on & ~reach.is_infeasible, 1.0, 0.0)
        store(rows, out, start, tl.where(is_nan, NAN, state))


@triton.jit
def _uniforms(rows: Rows, seed: tl.tensor, places: tl.tensor, round: tl.tensor) -> tl.tensor:
    """Numbers in (0, 1] fixed by the arguments, with the round's tries along the middle axis."""
    zeros = (places * 0 + round * 0 + rows.numbers * 0).to(tl.uint32)
    row, upper = zeros + rows.numbers.to(tl.uint32), zeros + (rows.numbers >> 32).to(tl.uint32)
    a, b, c, d = tl.philox(
        seed, zeros + places.to(tl.uint32), zeros + round.to(tl.uint32), row, upper
    )
    tries = tl.arange(0, _TRIES_AT_ONCE)[None, :, None]
    bits = tl.where(tries < 2, tl.where(tries == 0, a, b), tl.where(tries == 2, c, d))
    return (bits.to(tl.float32) + 0.5) * _SPACING


@triton.jit
def _tries(rows: Rows, own: Tilt, seed: tl.tensor, start: tl.tensor, round: tl.tensor) -> tl.tensor:
    logits = (load(rows, start) - own.pivot) + own.offset
    flips = _uniforms(rows, seed, start + rows.units, round) < flip_chance(logits)
    return tl.where(flips != (logits > 0), 1.0, 0.0)  # floats, as in `tally`


@triton.jit
def sample(rows: Rows, reach: Reach, seeds: tl.tensor, out: tl.tensor, form: tl.tensor) -> None:
    """Independent tilted units, kept with the weight of their count.

    The tries are only counted. The one that is kept is then made again from its number.
    """
    own, seed = tilt(rows, reach, False), tl.load(seeds)
    is_nan = judge(rows, reach, reach.is_infeasible, reach.is_unsound)
    most = (tl.sqrt(1 + tl.max(own.variance)) * _TRIES_PER_DEVIATION).to(tl.int32)
    tries = tl.arange(0, _TRIES_AT_ONCE)[None, :, None]
    kept, round = tl.where(is_nan, 0, most), most * 0
    while (tl.max(kept) == most) & (round < most // _TRIES_AT_ONCE):
        counts = kept * tries * 0.0
        for start in range(0, rows.n, rows.units.shape[2]):
            counts += total(_tries(rows, own, seed, start, round))
        steps = tl.abs(counts - own.edge)
        weights = tl.where(steps == 0, 1.0, tl.exp(own.rate * steps))
        is_kept = _uniforms(rows, seed, kept * 0 + rows.n, round) <= weights
        is_kept &= (counts >= reach.low) & (counts <= reach.high)
        numbers = tl.where(is_kept, round * _TRIES_AT_ONCE + tries, most)
        kept = tl.minimum(kept, tl.min(numbers, 1, keep_dims=True))
        round += 1
    for start in range(0, rows.n, rows.units.shape[2]):
        states = _tries(rows, own, seed, start, kept // _TRIES_AT_ONCE)
        state = tl.sum(tl.where(tries == kept % _TRIES_AT_ONCE, states, 0.0), 1, keep_dims=True)
        state = tl.where(reach.is_infeasible, 0.0, state)
        store(rows, out, start, tl.where(is_nan | (kept == most), NAN, state))
