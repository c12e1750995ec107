"""Inference under any table, by passing up the product tree and down again."""

from typing import Any

from .dual import Dual, normalised
from .elementary import log
from .library import Tensor, total
from .modes import best_count, pivot_of
from .rows import Rows
from .tree import ALL, grow, leaves_of, outside, padded, pick
from .weights import Weights, split


class Tables:
    """Rows whose weights are relative to a most probable state's, so that masks cost nothing.

    Given leaves with derivatives, or the table's, all the weights carry their own.
    """

    def __init__(self, rows: Rows, leaves: Any = None, by_count: Tensor = None) -> None:
        library, logits = rows[:2]
        xp, self.rows, self.n = library.xp, rows, logits.shape[-1]
        self.best = best = best_count(rows)
        self.pivot = pivot_of(rows, best)

        whole, rest = split(library, padded(library, logits, -xp.inf))
        whole = whole - self.pivot
        self.is_on = whole[..., : self.n] > 0
        rest = xp.broadcast_to(rest, whole.shape)
        self.leaves: Weights = leaves_of(library, whole, rest) if leaves is None else leaves
        self.levels = grow(library, self.leaves, self.n)

        whole, rest = split(library, rows.table)
        self.best_entry = library.take(whole, best)
        tilt = self.pivot * (library.arange(self.n + 1) - best)
        exponent = library.cast(whole - self.best_entry, logits.dtype)
        exponent = exponent + tilt.clip(max=xp.finfo(logits.dtype).max / 2)
        self.potential = Weights(exponent, library.cast(xp.exp(rest), logits.dtype))
        if by_count is not None:
            self.potential = self.potential.growing(by_count)
        self.counts = self.levels[-1].weights.at((0, ALL)).times(self.potential)
        self.whole = self.counts.sum(xp).at((None,))

    def moving(self, by_unit: Tensor, by_count: Tensor = None) -> "Tables":
        """With the derivatives as the logits and the table move in some direction."""
        library, xp = self.rows.library, self.rows.library.xp
        # Counted in its rarer state, a nearly certain unit adds nothing large to any slope.
        in_off = xp.where(self.marginals() > 0.5, -by_unit, 0.0)
        rates = xp.stack([padded(library, g, 0.0) for g in (in_off, by_unit + in_off)], -1)
        return Tables(self.rows, self.leaves.growing(rates), by_count)

    def conditioned(self, if_off: Tensor, if_on: Tensor) -> "Tables":
        """With derivatives that add up the distributions given each unit's states, so weighted.

        They are NaN if one of those is reached only through terms too large to add exactly.
        """
        library, xp, whole = self.rows.library, self.rows.library.xp, self.whole.at((None,))
        others = outside(library, self.levels, self.potential.at((None, ALL)))
        weights = xp.stack([padded(library, g, 0.0) for g in (if_off, if_on)], -1)
        is_used = (weights != 0) & (others.exponent > -xp.inf) & (self.leaves.exponent > -xp.inf)
        exponent = xp.where(is_used, whole.exponent - others.exponent, 0.0)
        value = xp.where(is_used, weights * whole.value / xp.where(is_used, others.value, 1.0), 0.0)
        value = xp.where(abs(exponent) * xp.finfo(value.dtype).eps > 0.5, xp.nan, value)
        return Tables(self.rows, Dual(xp, self.leaves, normalised(xp, Weights(exponent, value))))

    def _states(self, potential: Weights) -> Weights:
        """The weight of each unit's two states under a potential: (..., n, 2)."""
        others = outside(self.rows.library, self.levels, potential.at((None, ALL)))
        return self.leaves.times(others).at((slice(self.n), ALL))

    def log_partition(self) -> Tensor:
        """With what was taken out of the weights put back."""
        library, logits = self.rows[:2]
        xp = library.xp
        scores = xp.where(self.is_on & (logits < xp.inf), logits, 0.0)
        parts = scores, self.pivot, self.best_entry, self.whole.exponent
        scores, pivot, entry, exponent = (library.cast(part, library.widest) for part in parts)
        taken = total(scores) + pivot * (self.best - total(self.is_on)) + entry
        return taken + exponent + log(xp, self.whole.value)

    def marginals(self) -> Tensor:
        """P(h_j = 1)."""
        xp = self.rows.library.xp
        shares = self._states(self.potential).shares(xp)[0]
        return xp.where(shares[..., 1] > 0.5, 1 - shares[..., 0], shares[..., 1])

    def marginal_logits(self) -> Tensor:
        """log(μ / (1 - μ))."""
        xp, states = self.rows.library.xp, self._states(self.potential)
        (off, on), is_sure = (states.at((value,)) for value in (0, 1)), states.exponent == -xp.inf
        values = xp.where(is_sure, 1.0, states.value)
        return Weights(on.exponent, values[..., 1]).log_over(
            xp, Weights(off.exponent, values[..., 0])
        )

    def count_log_pmf(self) -> Tensor:
        """log P(Σh = c)."""
        return self.counts.log_over(self.rows.library.xp, self.whole).clip(max=0)

    def count_pmf(self) -> Tensor:
        """P(Σh = c)."""
        return self.counts.shares(self.rows.library.xp)[0]

    def count_log_prob(self, event: Tensor) -> Tensor:
        """log P(Σh in event), for a boolean table."""
        xp = self.rows.library.xp
        return self.counts.only(xp, event).sum(xp).at((None,)).log_over(xp, self.whole).clip(max=0)

    def bounds_log_prob(self, bounds: Tensor) -> Tensor:
        """log P(Σh within bounds)."""
        counts = self.rows.library.arange(self.n + 1)
        return self.count_log_prob((counts >= bounds[..., :1]) & (counts <= bounds[..., 1:]))

    def log_prob(self, state: Tensor) -> Tensor:
        """log p of a boolean state."""
        library, xp = self.rows.library, self.rows.library.xp
        off, on = (self.leaves.at((slice(self.n), value)) for value in (0, 1))
        exponent = total(xp.where(state, on.exponent, off.exponent))
        rest = total(log(xp, library.cast(xp.where(state, on.value, off.value), library.widest)))
        entry = pick(library, self.potential, total(state))
        scaled = Weights(exponent + entry.exponent, entry.value)
        return (scaled.log_over(xp, self.whole) + rest).clip(max=0)

    def vjp_in_logits(self, potential: Weights | None = None) -> Tensor:
        """The derivative of the marginals."""
        states = self._states(self.potential if potential is None else potential)
        shares, slopes = states.shares(self.rows.library.xp)
        return slopes[..., 1] * shares[..., 0] - slopes[..., 0] * shares[..., 1]

    def vjp_in_table(self) -> Tensor:
        """The derivative of the count's probabilities."""
        shares, slopes = self.counts.shares(self.rows.library.xp)
        return slopes - shares * total(slopes)

    def pmf_vjp(self, cotangent: Tensor) -> Tensor:
        """Cov(h, cotangent[Σh]): the derivative of the marginals as the table moves."""
        return self.vjp_in_logits(self.potential.growing(cotangent))

    def log_pmf_vjp(self, cotangent: Tensor) -> Tensor:
        """Σ_c cotangent_c·(E[h | c] - E[h]), from a potential that weighs the counts so."""
        library, xp = self.rows.library, self.rows.library.xp
        cotangent = xp.where(self.counts.exponent > -xp.inf, cotangent, 0.0)
        root = self.levels[-1].weights.at((0, ALL))
        whole, rest = split(library, log(xp, abs(cotangent)))
        value = xp.where(cotangent == 0, 0.0, xp.exp(rest) / root.value)
        lifted = Weights(whole - root.exponent, value).growing(xp.sign(cotangent))
        slopes = self._states(lifted.only(xp, cotangent != 0)).shares(xp)[1][..., 1]
        size = total(abs(cotangent))
        return xp.where(size > 0, size * slopes, 0.0) - total(cotangent) * self.marginals()
