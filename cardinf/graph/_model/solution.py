"""A problem with its beliefs, and what follows from the two."""

from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Floats
from .beliefs import Beliefs
from .problem import Problem

_ENTRIES_AT_ONCE = 1 << 20


class Solution(NamedTuple):
    """The problem and its log Z are as they were solved, without huge terms."""

    problem: Problem
    beliefs: Beliefs
    log_partition: Floats

    def entropy(self) -> Floats:
        """log Z less the expected score, which is the sum of each term times its belief."""
        problem, beliefs, log_z = self
        layout, (logits, values, *_) = problem.layout, problem.parameters
        factors, entropy = layout.factors, log_z - _expected(logits, beliefs.logits)
        sizes, end = layout.table_sizes(), layout.n_table_values
        entropy -= _expected(values[:, :end], beliefs.values[:, :end])
        for size in np.unique(sizes).tolist() if beliefs.deferred else ():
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
        return np.maximum(entropy, 0) if beliefs.is_exact else entropy


def _expected(terms: Floats, beliefs: Floats) -> Floats:
    products = np.where(np.isfinite(terms), terms, 0.0) * beliefs
    return np.asarray(products.sum(axis=tuple(range(1, products.ndim))))
