"""A problem with its beliefs, and what follows from the two."""

import numpy as np

from ..._kernels.numerics.arrays import Floats
from ..._runtime.lazy import lazy
from .beliefs import Beliefs
from .problem import Problem

_ENTRIES_AT_ONCE = 1 << 20


class Solution:
    """A problem as it was solved, its beliefs, and the offsets to add back to its log Z."""

    def __init__(self, problem: Problem, beliefs: Beliefs, offsets: Floats) -> None:
        self.problem, self.beliefs, self.offsets = problem, beliefs, offsets

    @lazy
    def log_partition(self) -> tuple[Floats, Floats, list[str]]:
        """For each row, its value without the offsets and its standard error; and any doubts."""
        beliefs, doubts = self.beliefs, []
        log_z = beliefs.log_partition.copy()
        variances = np.full_like(log_z, 0 if beliefs.is_checked else np.nan)
        for row, gain, variance, own in *beliefs.corrections, *(each() for each in beliefs.pending):
            log_z[row], variances[row] = log_z[row] + gain, variances[row] + variance
            doubts += own
        return log_z, np.sqrt(variances), doubts

    def entropy(self) -> Floats:
        """log Z less the expected score, which is the sum of each term times its belief."""
        problem, beliefs, log_z = self.problem, self.beliefs, self.log_partition[0]
        layout, (logits, values, *_) = problem.layout, problem.parameters
        factors, entropy = layout.factors, log_z - _expected(logits, beliefs.logits)
        sizes, end = layout.table_sizes(), layout.n_table_values
        entropy -= _expected(values[:, :end], beliefs.values[:, :end])
        for size in np.unique(sizes).tolist() if beliefs.deferred or beliefs.parts else ():
            alike = np.flatnonzero(sizes == size)
            for own in np.array_split(alike, 1 + alike.size * size // _ENTRIES_AT_ONCE):
                found = beliefs.add_deferred(own, np.zeros((problem.n_rows, own.size, size)))
                entropy -= _expected(values[:, factors.offsets[own, None] + np.arange(size)], found)
        for a, total in enumerate(layout.totals.tolist(), factors.first_count):
            entries = slice(factors.offsets[a], factors.offsets[a] + total + 1)
            if np.isin(values[:, entries], (0, -np.inf)).all():
                continue
            found = beliefs.add_deferred(np.array([a]), beliefs.values[:, None, entries].copy())
            entropy -= _expected(values[:, None, entries], found)
        return np.maximum(entropy, 0) if beliefs.is_checked else entropy


def _expected(terms: Floats, beliefs: Floats) -> Floats:
    products = np.where(np.isfinite(terms), terms, 0.0) * beliefs
    return np.asarray(products.sum(axis=tuple(range(1, products.ndim))))
