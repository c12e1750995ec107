"""The entropy and the divergence, which are mean scores, and a score's covariances.

A score is a number for each unit that is on, and one for the count. It is measured from a most
probable state, so that only units that can flip and counts that can occur add anything to it.
"""

from typing import NamedTuple

from .fourier import Spectrum, TwoSided
from .library import Tensor, total
from .modes import mode
from .rows import Rows
from .tables import Tables

_MOST_CANCELLING = 1e6  # the terms' size over the result's, as on the host


class _Score(NamedTuple):
    """Σ_j by_unit_j·(h_j - s_j) + slope·(Σh - Σs) + by_count[Σh], for the mode s."""

    by_unit: Tensor
    slope: Tensor  # taken out of the units, since it may be huge where the count cannot change
    by_count: Tensor


class Scores:
    """Rows in the widest dtype, with their mode and each unit's chance of differing from it."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows = rows.widened()
        library, xp = rows.library, rows.library.xp
        self.whole = _whole(rows)
        self.units = self.whole if isinstance(self.whole, Tables) else TwoSided(rows)
        self.mode, self.log_odds = mode(rows), self.units.marginal_logits()
        self.flips = library.sigmoid(xp.where(self.mode, -self.log_odds, self.log_odds))
        self.steps = library.arange(rows.logits.shape[-1] + 1) - total(self.mode)
        self.pmf: Tensor = self.whole.count_pmf() if isinstance(self.whole, Tables) else None

    def _centred(self, by_unit: Tensor, by_count: Tensor) -> _Score:
        """Infinite terms count as 0. They belong to states that do not occur."""
        library, xp = self.rows.library, self.rows.library.xp
        by_unit = xp.where((self.flips > 0) & xp.isfinite(by_unit), by_unit, 0.0)
        slope = library.take(by_unit, self.flips.argmax(-1)[..., None])
        by_unit = xp.where(self.flips > 0, by_unit - slope, 0.0)
        if isinstance(self.whole, Spectrum):
            # A count other than the bound that binds has a chance of about exp(-|shift|).
            change = xp.exp(-abs(self.whole.tilt.shift)) * abs(slope)
            is_pinned = (self.rows.low == self.rows.high) | (change < xp.finfo(slope.dtype).eps)
            return _Score(by_unit, xp.where(is_pinned, 0.0, slope), 0.0)
        by_count = xp.where(xp.isfinite(by_count), by_count, 0.0)
        return _Score(by_unit, slope, by_count - library.take(by_count, total(self.mode)))

    def _mean(self, at_mode: Tensor, score: _Score) -> Tensor:
        """Of a quantity that is never negative; NaN if its terms cancel."""
        xp = self.rows.library.xp
        changes = xp.where(self.mode, -self.flips, self.flips)
        if self.pmf is None:
            terms = [changes * score.by_unit, changes * score.slope]
        else:
            by_count = score.by_count, score.slope * self.steps
            terms = [self.pmf * xp.where(self.pmf > 0, part, 0.0) for part in by_count]
            terms.append(changes * score.by_unit)
        mean, size = at_mode, 0.0
        for term in terms:
            mean, size = mean + total(term), size + total(abs(term))
        most = _MOST_CANCELLING * max(1, changes.shape[-1] / 100) * mean.clip(min=1)
        return xp.where(size > most, xp.nan, mean.clip(min=0))

    def entropy(self) -> Tensor:
        """-E log p(h)."""
        logits, table = self.rows.logits, self.rows.table
        score = self._centred(-logits, None if table is None else -table)
        return self._mean(-self.whole.log_prob(self.mode), score)

    def kl_divergence(self, other: Rows) -> Tensor:
        """E (log p(h) - log q(h)). Both have a table, or neither."""
        rows, other, xp = self.rows, other.widened(), self.rows.library.xp
        own, theirs = (self._centred(each.logits, each.table) for each in (rows, other))
        score = _Score(*(a - b for a, b in zip(own, theirs, strict=True)))
        at_mode = self.whole.log_prob(self.mode) - _whole(other).log_prob(self.mode)

        clashes = xp.isinf(other.logits) & (self.log_odds != other.logits)
        if rows.table is None:
            allows_more = (rows.low < other.low) | (rows.high > other.high)
        else:
            allows_more = total((rows.table > -xp.inf) & (other.table == -xp.inf)) > 0
        is_infinite = allows_more | (total(clashes) > 0) | (at_mode == xp.inf)
        return xp.where(is_infinite, xp.inf, self._mean(xp.where(is_infinite, 0.0, at_mode), score))

    def covariance(self, packed: Tensor, *, in_table: bool) -> Tensor:
        """Of the units, or of the one-hot count, with a score: n numbers, and any n + 1 more."""
        library, n = self.rows.library, self.flips.shape[-1]
        packed = library.cast(packed, library.widest)
        by_count = (
            packed[..., n:]
            if packed.shape[-1] > n
            else library.cast(0 * self.steps, library.widest)
        )
        by_unit, slope, by_count = self._centred(packed[..., :n], by_count)
        if isinstance(self.units, TwoSided):
            return self.units.vjp_in_logits(by_unit + slope)
        by_count = library.xp.where(self.pmf > 0, by_count + slope * self.steps, 0.0)
        moving = self.units.moving(by_unit, by_count)
        return moving.vjp_in_table() if in_table else moving.vjp_in_logits()


def _whole(rows: Rows) -> Spectrum | Tables:
    return Spectrum(rows) if rows.table is None else Tables(rows)
