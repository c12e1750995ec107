"""log Z, the marginals in any form, and their gradients."""

from typing import NamedTuple

import triton
import triton.language as tl

from .rows import INF, NAN, Reach, Rows, judge, load, rounded, store, tally, total
from .spectrum import entry, mean_response, response, spectrum, times
from .tilt import Tilt, flip_chance, tilt

# The forms of the marginals. The last is the first, with no gradient where it is 0 or 1.
PLAIN, LOGS, LOGITS, STOPPED = map(tl.constexpr, range(4))
# The two kernels may round differently, and a marginal that was returned as 1 must be stopped.
_SURELY_LESS = tl.constexpr(1 - 1e-5)


class Units(NamedTuple):
    """A chunk of units under both tilts."""

    logits: tl.tensor
    is_own: tl.tensor  # under which of them a unit keeps its digits
    flip: tl.tensor
    bias: tl.tensor
    variance: tl.tensor


@triton.jit
def _units(rows: Rows, reach: Reach, tilts: Tilt, start: tl.tensor) -> Units:
    x = load(rows, start)
    is_free = tl.abs(x) < INF
    x = tl.where(is_free & (reach.high == reach.n_fixed), -INF, x)
    x = tl.where(is_free & (reach.low == reach.n_open), INF, x)
    logits, lean = (x - tilts.pivot) + tilts.offset, tl.arange(0, 2)[None, :, None] == 0
    is_likely = tl.max((lean & (logits > 0)).to(tl.int32), 1, keep_dims=True) > 0
    flip = flip_chance(logits)
    bias = tl.where(logits > 0, 2 * flip - 1, 1 - 2 * flip)
    return Units(logits, is_likely == lean, flip, bias, flip * (1 - flip))


@triton.jit
def _gains(units: Units, mean: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """How many times likelier the bounds make a unit's rarer state, and its commoner one."""
    towards = tl.where(units.logits > 0, -mean, mean)
    return 1 + (1 - units.flip) * towards, 1 - units.flip * towards


@triton.jit
def _marginals(units: Units, rare: tl.tensor) -> tl.tensor:
    flip = tl.minimum(tl.maximum(units.flip * rare, 0.0), 1.0)
    return tl.where(units.logits > 0, 1 - flip, flip)


@triton.jit
def _log1p(x: tl.tensor) -> tl.tensor:
    rounded = 1 + x
    return tl.where(rounded == 1, x, tl.log(rounded) * (x / (rounded - 1)))


@triton.jit
def log_partition(rows: Rows, reach: Reach, _: tl.tensor, out: tl.tensor, form: tl.tensor) -> None:
    """The score of the state that the tilt makes likeliest, less its log-probability."""
    own = tilt(rows, reach, False)
    # The terms may cancel, so they are float64.
    pivot, offset = own.pivot.to(tl.float64), own.offset.to(tl.float64)
    log_z = tl.log(spectrum(rows, reach, own).mass).to(tl.float64)
    for start in range(0, rows.n, rows.units.shape[2]):
        x = load(rows, start).to(tl.float64)
        is_on, logits = (load(rows, start) - own.pivot) + own.offset > 0, (x - pivot) + offset
        log_z += total(tl.where(is_on & (x < INF), x, 0.0))
        log_z += total(tl.log(1 + tl.exp(tl.where(is_on, -logits, logits))))
    log_z += (offset - pivot) * (own.n_on - own.edge)
    log_z = tl.where(reach.is_infeasible, -INF, log_z.to(tl.float32))
    is_nan = judge(rows, reach, reach.low < 0, reach.is_unsound)
    tl.store(out + rows.numbers, tl.where(is_nan, NAN, log_z))


@triton.jit
def marginals(rows: Rows, reach: Reach, _: tl.tensor, out: tl.tensor, form: tl.tensor) -> None:
    """P(h_j = 1), its log, or its logit."""
    tilts = tilt(rows, reach, True)
    mixture = spectrum(rows, reach, tilts)
    is_nan = judge(rows, reach, reach.is_infeasible, reach.is_unsound)
    for start in range(0, rows.n, rows.units.shape[2]):
        units = _units(rows, reach, tilts, start)
        rare, common = _gains(units, mean_response(mixture, units.bias, units.variance))
        if (form == LOGS) | (form == LOGITS):
            moves = tl.where(tl.abs(units.logits) < INF, tl.log(rare / common), 0.0)
            values = units.logits + tl.where(units.logits > 0, -moves, moves)
            if form == LOGS:
                values = tl.minimum(values, 0.0) - _log1p(tl.exp(-tl.abs(values)))
            values = tl.where(reach.is_infeasible, -INF, values)
        else:
            values = tl.where(reach.is_infeasible, 0.0, _marginals(units, rare))
        values = tl.sum(tl.where(units.is_own, values, 0.0), 1, keep_dims=True)
        store(rows, out, start, tl.where(is_nan, NAN, values))


@triton.jit
def _weighed(
    rows: Rows,
    cotangents: tl.tensor,
    start: tl.tensor,
    units: Units,
    mean: tl.tensor,
    form: tl.tensor,
) -> tl.tensor:
    """The cotangent of the marginals times the tilted variance, which stays in range."""
    places = start + rows.units
    g = tl.load(cotangents + rows.numbers * rows.n + places, places < rows.n).to(tl.float32)
    g = tl.where(units.is_own & (places < rows.n), g, 0.0)
    rare, common = _gains(units, mean)
    if form == STOPPED:
        nearer = rounded(_marginals(units, rare * _SURELY_LESS), rows.logits.dtype.element_ty)
        g = tl.where((nearer.to(tl.float32) == 0) | (nearer.to(tl.float32) == 1), 0.0, g)
    factor = units.variance
    if form == LOGS:
        factor = tl.where(units.logits > 0, units.flip / common, (1 - units.flip) / rare)
    if form == LOGITS:
        factor = 1 / (rare * common)
    return g * tl.where(units.is_own & (tl.abs(units.logits) < INF), factor, 0.0)


@triton.jit
def gradient(
    rows: Rows, reach: Reach, cotangents: tl.tensor, out: tl.tensor, form: tl.tensor
) -> None:
    """Cov(h, g·h), within each part of the mixture and between the parts, as the cotangent asks."""
    tilts = tilt(rows, reach, True)
    mixture = spectrum(rows, reach, tilts)
    # At each frequency, how far the mean of g·h moves.
    real, imaginary = mixture.real * 0, mixture.real * 0
    n_unsound = reach.low * 0
    for start in range(0, rows.n, rows.units.shape[2]):
        units = _units(rows, reach, tilts, start)
        mean = mean_response(mixture, units.bias, units.variance)
        own = _weighed(rows, cotangents, start, units, mean, form)
        n_unsound += tl.sum(tally(own * 0 != 0), 1, keep_dims=True)
        for number in range(1, mixture.length):
            a, b = response(mixture, number, units.bias, units.variance)
            real += tl.where(mixture.numbers == number, total(own * a), 0.0)
            imaginary += tl.where(mixture.numbers == number, total(own * b), 0.0)
    real -= total(mixture.real * real - mixture.imaginary * imaginary)
    real, imaginary = times(mixture.real, mixture.imaginary, real, imaginary)

    is_nan = judge(rows, reach, reach.is_infeasible, reach.is_unsound | (n_unsound > 0))
    for start in range(0, rows.n, rows.units.shape[2]):
        units = _units(rows, reach, tilts, start)
        mean, square, between = units.flip * 0, units.flip * 0, units.flip * 0
        for number in range(1, mixture.length):
            a, b = response(mixture, number, units.bias, units.variance)
            weight = entry(mixture, mixture.real, number), entry(mixture, mixture.imaginary, number)
            c, d = times(weight[0], weight[1], a, b)
            mean += c
            square += a * c - b * d
            between += entry(mixture, real, number) * a - entry(mixture, imaginary, number) * b
        within = 1 + units.bias * mean - units.variance * square
        own = _weighed(rows, cotangents, start, units, mean, form)
        values = tl.sum(own * within + units.variance * between, 1, keep_dims=True)
        values = tl.where(reach.is_infeasible, 0.0, values * rows.scale)
        store(rows, out, start, tl.where(is_nan, NAN, values))
