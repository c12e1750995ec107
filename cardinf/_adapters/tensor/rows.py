"""The operands with their bad rows noted and made harmless."""

from typing import NamedTuple

from ..operands import Operands
from .library import Library, Tensor, total


class Rows(NamedTuple):
    """Distributions that each have an allowed state."""

    library: Library
    logits: Tensor
    low: Tensor  # within the counts that the units can reach
    high: Tensor
    most: int  # no row's `high` is above it
    table: Tensor | None  # if there is one, it is the whole potential, and -inf out of reach
    is_invalid: Tensor  # it held NaN, or +inf in its table
    is_infeasible: Tensor

    @classmethod
    def of(cls, library: Library, operands: Operands[Tensor], most: int) -> "Rows":
        """The rows that the operands describe."""
        xp, (logits, table, bounds, _) = library.xp, operands
        is_nan = xp.isnan(logits)
        logits, n = xp.where(is_nan, 0.0, logits), logits.shape[-1]
        low, high = total(logits == xp.inf), total(logits > -xp.inf)
        is_invalid = is_nan.any(-1)[..., None]
        rows = cls(library, logits, low, high, n, None, is_invalid, xp.zeros_like(is_invalid))
        if bounds is not None:
            rows = rows.within(bounds, most)
        return rows if table is None else rows.tabulated(table)

    def within(self, bounds: Tensor, most: int) -> "Rows":
        """The same rows under further bounds. Those left with no allowed state keep their own."""
        library, logits, low, high, own_most, _, is_invalid, is_infeasible = self
        xp = library.xp
        lowest, highest = xp.maximum(low, bounds[..., :1]), xp.minimum(high, bounds[..., 1:])
        is_empty, most = lowest > highest, max(0, min(most, own_most))
        low, high = xp.where(is_empty, low, lowest), xp.where(is_empty, high, highest)
        return Rows(library, logits, low, high, most, None, is_invalid, is_infeasible | is_empty)

    def tabulated(self, table: Tensor | None = None) -> "Rows":
        """The same rows with the potential as a table, to which this one is added."""
        library, logits, low, high, _, _, is_invalid, is_infeasible = self
        xp, n = library.xp, logits.shape[-1]
        counts = library.arange(n + 1)
        table = library.cast(0 * counts, logits.dtype) if table is None else table
        is_invalid = is_invalid | ~(table < xp.inf).all(-1)[..., None]
        is_reached = (counts >= low) & (counts <= high)
        table = xp.where(is_reached, xp.where(table < xp.inf, table, 0.0), -xp.inf)
        is_empty = ~(table > -xp.inf).any(-1)[..., None]
        table = xp.where(is_empty & is_reached, 0.0, table)
        return Rows(library, logits, low, high, n, table, is_invalid, is_infeasible | is_empty)

    def widened(self) -> "Rows":
        """The same rows in the widest dtype, for sums whose terms cancel."""
        library, logits, low, high, most, table, is_invalid, is_infeasible = self
        table = None if table is None else library.cast(table, library.widest)
        logits = library.cast(logits, library.widest)
        return Rows(library, logits, low, high, most, table, is_invalid, is_infeasible)

    def marked(self, is_invalid: Tensor, is_infeasible: Tensor) -> "Rows":
        """The same rows, of which more are bad."""
        return Rows(*self[:6], self.is_invalid | is_invalid, self.is_infeasible | is_infeasible)

    def ranked(self, rank: Tensor) -> Tensor:
        """Each row's logit of some rank, from 0 for the largest to `most`."""
        length = min(self.most + 1, self.logits.shape[-1])
        largest = self.library.largest(self.logits, length)
        return self.library.take(largest, rank.clip(0, length - 1))
