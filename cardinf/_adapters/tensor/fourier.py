"""Inference under bounds, by inverting the count's characteristic function.

After the tilt the count lies in a window whose width follows its variance, and the function falls
off at the matching rate. So every row needs the same few frequencies, at its own spacing. Complex
numbers are held as two real arrays, which compilers fuse better.
"""

import math
from typing import TypeAlias

from .elementary import expm1, log, log_sigmoid
from .library import Library, Tensor, stored, total
from .rows import Rows
from .tilt import depth_of, half_width, tilt

_FREQUENCIES_PER_DEPTH = 1.5
_GROUP = 8  # factors multiplied in one pass

Complex: TypeAlias = tuple[Tensor, Tensor]


class Spectrum:
    """Rows as mixtures, with complex weights, of independent units: one for each frequency.

    At the angle t a unit's mean moves by its variance times its response,
    (i·sin t - bias·(1 - cos t)) / |its factor|².
    """

    def __init__(self, rows: Rows, lean: Tensor | None = None) -> None:
        library, xp = rows.library, rows.library.xp
        self.rows, self.tilt = rows, tilt(rows, lean)
        logits = self.tilt.logits
        # Units are counted by their flips from their likelier states, so that no sum cancels.
        self.is_on, flip = logits > 0, library.sigmoid(-abs(logits))
        bias = xp.where(self.is_on, 2 * flip - 1, 1 - 2 * flip)  # P(off) - P(on)
        self.signed_flip, self.variances, self.bias = stored(
            xp, xp.where(self.is_on, -flip, flip), flip * (1 - flip), bias
        )

        depth, n_on = depth_of(xp, logits), total(self.is_on)
        half = library.cast(half_width(total(self.variances), depth), library.integer) + 1
        centre = n_on + library.cast(xp.round(total(self.signed_flip)), library.integer)
        first, last = xp.maximum(rows.low, centre - half), xp.minimum(rows.high, centre + half)
        # No count within reach may lie a period from an allowed one. An odd period avoids t = π.
        period = (xp.maximum(centre + half - first, last - (centre - half).clip(min=0)) + 1) | 1
        numbers = library.arange(_count_frequencies(rows, depth))
        angles = _angle(library, numbers, period, logits)
        self.sines, self.versines, self.chords = stored(
            xp, xp.sin(angles), 2 * xp.sin(angles / 2) ** 2, 4 * xp.cos(angles / 2) ** 2
        )

        sizes, phases = self._window(numbers, period, first, last, n_on)
        real, imaginary = _times(self._product(), (sizes * xp.cos(phases), sizes * xp.sin(phases)))
        self.mass = total(real)  # of the bounds, as the tilt weighs them
        self.weights = real / self.mass, imaginary / self.mass

    def _product(self) -> Complex:
        """The flips' characteristic function. Factors are held less 1, which keeps their digits."""
        library, dtype = self.rows.library, self.sines.dtype
        flips = _in_groups(library, self.signed_flip[..., None])
        versines, sines = self.versines[..., None, :], self.sines[..., None, :]
        real, imaginary = _multiply([(-abs(flip) * versines, flip * sines) for flip in flips])
        real, imaginary = (
            library.cast(real, library.widest),
            library.cast(imaginary, library.widest),
        )
        while real.shape[-2] > 1:
            groups = zip(_in_groups(library, real), _in_groups(library, imaginary), strict=True)
            real, imaginary = _multiply(list(groups))
        return library.cast(1 + real[..., 0, :], dtype), library.cast(imaginary[..., 0, :], dtype)

    def _window(
        self, numbers: Tensor, period: Tensor, first: Tensor, last: Tensor, n_on: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The size and phase of the transform of the allowed counts, a geometric series."""
        library, logits = self.rows[:2]
        xp, is_over = library.xp, self.tilt.is_over
        width, steps = last - first + 1, xp.where(is_over, numbers, -numbers)
        rate = xp.where(is_over, self.tilt.shift, -self.tilt.shift)
        whole = _polar_expm1(library, rate * width, _angle(library, steps * width, period, logits))
        single = _polar_expm1(library, rate, _angle(library, steps, period, logits))
        is_flat = single[0] == 0
        sizes = xp.where(is_flat, width, whole[0] / xp.where(is_flat, 1.0, single[0])) / period
        sizes = xp.where(2 * numbers > period, 0.0, xp.where(numbers > 0, 2 * sizes, sizes))
        start = _angle(library, numbers * (n_on - xp.where(is_over, last, first)), period, logits)
        return sizes, start + whole[1] - single[1]

    def _sum_over_frequencies(self, coefficients: list[Tensor]) -> Tensor:
        """Σ polynomial(bias) / |factor|^(2·degree), for coefficients from the highest power."""
        coefficients = stored(self.rows.library.xp, *coefficients)
        bias, terms = self.bias[..., None, :], coefficients[0][..., None]
        for coefficient in coefficients[1:]:
            terms = terms * bias + coefficient[..., None]
        squares = bias * bias + self.variances[..., None, :] * self.chords[..., None]
        return (terms / (squares if len(coefficients) == 2 else squares * squares)).sum(-2)

    def _responses(self, weights: Complex) -> Tensor:
        """Each unit's responses, summed over the frequencies with these weights."""
        coefficients = [-weights[0] * self.versines, -weights[1] * self.sines]
        return self._sum_over_frequencies(coefficients)

    def _squared_responses(self) -> Tensor:
        (real, imaginary), versines, sines = self.weights, self.versines, self.sines
        coefficients = [real * versines**2, 2 * imaginary * versines * sines, -real * sines**2]
        return self._sum_over_frequencies(coefficients)

    def _moves_of_score(self, shares: Tensor) -> Complex:
        """For each frequency, how far the mean of g·h lies from its own, given g·variance."""
        bias, variances = self.bias[..., None], self.variances[..., None]
        squares = bias * bias + variances * self.chords[..., None, :]
        terms = shares[..., None] / squares
        moves = -(terms * bias).sum(-2) * self.versines, terms.sum(-2) * self.sines
        return moves[0] - total(_times(self.weights, moves)[0]), moves[1]

    def _wide(self) -> tuple[Tensor, Tensor, Tensor]:
        """The tilted logits, the pivot and the offset, for sums whose terms cancel."""
        library = self.rows.library
        parts = self.rows.logits, self.tilt.pivot, self.tilt.offset
        logits, pivot, offset = (library.cast(part, library.widest) for part in parts)
        return (logits - pivot) + offset, pivot, offset

    def _log_chance(self, state: Tensor) -> Tensor:
        """For each unit, the log-probability of its state after the tilt."""
        xp, logits = self.rows.library.xp, self._wide()[0]
        return log_sigmoid(xp, xp.where(state, logits, -logits))

    def _log_weight(self, count: Tensor) -> Tensor:
        """What turns a state's log-probability after the tilt into its true one."""
        _, pivot, offset = self._wide()
        return (pivot - offset) * (count - self.tilt.edge) - log(self.rows.library.xp, self.mass)

    def log_partition(self) -> Tensor:
        """The score of the state that the tilt makes likeliest, less its log-probability."""
        library, logits = self.rows[:2]
        scores = library.xp.where(self.is_on & (logits < library.xp.inf), logits, 0.0)
        terms = library.cast(scores, library.widest) - self._log_chance(self.is_on)
        return total(terms) - self._log_weight(total(self.is_on))

    def log_prob(self, state: Tensor) -> Tensor:
        """log p of a boolean state."""
        xp, count = self.rows.library.xp, total(state)
        logs = (total(self._log_chance(state)) + self._log_weight(count)).clip(max=0)
        return xp.where((count >= self.rows.low) & (count <= self.rows.high), logs, -xp.inf)

    def bounds_log_prob(self, bounds: Tensor) -> Tensor:
        """log p(h) - log p(h | bounds) for one state h, subtracted unit by unit."""
        xp, given = self.rows.library.xp, Spectrum(self.rows.within(bounds, self.rows.most))
        (_, pivot, offset), (_, other_pivot, other_offset) = self._wide(), given._wide()
        change, state = (pivot - other_pivot) + (other_offset - offset), given.is_on
        edge, excess = given.tilt.edge, total(state) - given.tilt.edge
        logs = total(self._log_chance(state) - given._log_chance(state))
        logs = logs + xp.where(excess == 0, 0.0, change * excess)
        logs = logs + self._log_weight(edge) + log(xp, given.mass)
        return xp.where(given.rows.is_infeasible, -xp.inf, logs.clip(max=0))


class TwoSided(Spectrum):
    """Two spectra along a new first axis, tilted to mean counts just above the bounds and below.

    At a bound, a unit that is nearly always on can be off only if another takes its place. That has
    a fair chance under the first tilt, so no digits cancel in the small chance of its being off.
    The second does the same for the units that are likely off.
    """

    def __init__(self, rows: Rows) -> None:
        self.lean = rows.library.arange(2)[(..., *[None] * rows.logits.ndim)] == 0
        super().__init__(rows, self.lean)
        self.responses = self._responses(self.weights)
        self.means = (self.signed_flip + self.variances * self.responses + self.is_on).clip(0, 1)
        self.is_likely = self.means[0] > 0.5

        _, logits, low, high = rows[:4]
        # The bounds may hold all of a row's free units off, or all on.
        can_be_off, can_be_on = logits < math.inf, logits > -math.inf
        self.is_off = ~can_be_on | (can_be_off & (high == total(~can_be_off)))
        self.is_free = ~self.is_off & can_be_off & (low < total(can_be_on))

    def _own(self, values: Tensor, if_off: float, if_on: float) -> Tensor:
        """Each free unit's value under the tilt that keeps its digits."""
        xp = self.rows.library.xp
        values = xp.where(self.is_likely, values[0], values[1])
        return xp.where(self.is_free, values, xp.where(self.is_off, if_off, if_on))

    def _gains(self) -> tuple[Tensor, Tensor]:
        """How many times likelier the bounds make a unit's being on, and its being off."""
        library, logits = self.rows.library, self.tilt.logits
        responses = library.xp.where(
            self.is_free & (self.is_likely == self.lean), self.responses, 0.0
        )
        return 1 + library.sigmoid(-logits) * responses, 1 - library.sigmoid(logits) * responses

    def marginals(self) -> Tensor:
        """P(h_j = 1)."""
        return self._own(self.means, 0.0, 1.0)

    def marginal_logits(self) -> Tensor:
        """log(μ / (1 - μ))."""
        xp, (if_on, if_off) = self.rows.library.xp, self._gains()
        return self._own(self.tilt.logits + log(xp, if_on / if_off), -math.inf, math.inf)

    def _covariance(self, shares: Tensor) -> Tensor:
        """Cov(h, g·h), within each part of the mixture and between the parts, given g·variance."""
        xp = self.rows.library.xp
        own = xp.where(self.is_free & (self.is_likely == self.lean), shares, 0.0)
        within = 1 + self.bias * self.responses - self.variances * self._squared_responses()
        between = self._responses(_times(self.weights, self._moves_of_score(own)))
        return xp.where(self.is_free, (own * within + self.variances * between).sum(0), 0.0)

    def vjp_in_logits(self, cotangent: Tensor) -> Tensor:
        """Of the marginals."""
        return self._covariance(cotangent * self.variances)

    def log_vjp_in_logits(self, cotangent: Tensor) -> Tensor:
        """Of their logs, for which g is cotangent / μ."""
        chances_off = self.rows.library.sigmoid(-self.tilt.logits)
        return self._covariance(cotangent * chances_off / self._gains()[0])

    def logit_vjp_in_logits(self, cotangent: Tensor) -> Tensor:
        """Of their logits, for which g is cotangent / (μ·(1 - μ))."""
        if_on, if_off = self._gains()
        return self._covariance(cotangent / (if_on * if_off))


def _count_frequencies(rows: Rows, depth: float) -> int:
    """Enough for the function to die away, or all that the longest period has."""
    most = min(rows.most + 1, rows.logits.shape[-1])
    half = half_width(min(most, rows.logits.shape[-1] / 4), depth) + 1
    return min(math.ceil(_FREQUENCIES_PER_DEPTH * depth), int(most + half + 1) // 2 + 1)


def _times(first: Complex, second: Complex) -> Complex:
    (a, b), (c, d) = first, second
    return a * c - b * d, a * d + b * c


def _in_groups(library: Library, values: Tensor) -> list[Tensor]:
    """Equal parts of the last axis but one, the last of them filled with zeros."""
    length = values.shape[-2]
    size = -(-length // _GROUP)
    if missing := -length % size:
        zeros = library.xp.zeros_like(values[..., :missing, :])
        values = library.xp.concatenate([values, zeros], -2)
    return [values[..., start : start + size, :] for start in range(0, length, size)]


def _multiply(factors: list[Complex]) -> Complex:
    """Π(1 + factor) - 1."""
    product = factors[0]
    for factor in factors[1:]:
        real, imaginary = _times(product, factor)
        product = real + product[0] + factor[0], imaginary + product[1] + factor[1]
    return product


def _angle(library: Library, steps: Tensor, period: Tensor, like: Tensor) -> Tensor:
    """2π·steps / period in [-π, π], with the whole turns taken off exactly."""
    nearest = (steps + period // 2) % period - period // 2
    return 2 * math.pi * library.cast(nearest, like.dtype) / period


def _polar_expm1(library: Library, rate: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """The size and the phase of exp(rate + i·angle) - 1."""
    xp = library.xp
    real = expm1(xp, rate) * xp.cos(angle) - 2 * xp.sin(angle / 2) ** 2
    imaginary = xp.exp(rate) * xp.sin(angle)
    return xp.hypot(real, imaginary), xp.arctan2(imaginary, real)
