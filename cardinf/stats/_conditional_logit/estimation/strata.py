"""The informative strata, sorted and cut into blocks of similar size."""

import itertools
from typing import NamedTuple

import numpy as np

from ...._distribution import Cardinality
from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ...._potentials import Bounds, exactly
from ..data.inputs import Data

ROUNDING = 1e-15  # of a column's values before centring
_CLASSES_PER_DOUBLING = 2  # so padding adds at most 41% to a stratum
_BLOCK_ROWS = 1 << 15  # which stay in the cache


class Strata(NamedTuple):
    """Rows in the order of their strata, which ascend in size and have cases and controls."""

    is_case: Flags
    X: Floats  # less each stratum's mean
    offset: Floats  # likewise
    sizes: Integers
    starts: Integers
    rows: Integers  # their places in the data
    raw_lengths: Floats  # of the weighted columns before centring
    weights: Floats  # of each stratum
    clusters: Integers  # likewise


class Block(NamedTuple):
    """Strata padded to one size with units that are fixed off."""

    is_case: Flags
    X: Floats  # (columns, strata, size)
    offset: Floats
    cases: Bounds
    weights: Floats
    clusters: Integers

    def distribution(self, beta: Floats) -> Cardinality:
        """The distribution of which rows are the cases."""
        return Cardinality(np.tensordot(beta, self.X, 1) + self.offset, self.cases)


def informative_strata(data: Data) -> Strata:
    """Leave out the strata that lack a case, a control or weight, whose likelihood is always 1."""
    sizes = np.bincount(data.strata)
    cases = np.bincount(data.strata[data.is_case & (data.weights > 0)], minlength=len(sizes))
    kept = np.flatnonzero((cases > 0) & (cases < sizes))
    kept = kept[np.argsort(sizes[kept], kind="stable")]
    firsts, sizes = (sizes.cumsum() - sizes)[kept], sizes[kept]
    starts = sizes.cumsum() - sizes
    places = np.repeat(firsts - starts, sizes) + np.arange(sizes.sum())
    rows = np.argsort(data.strata, kind="stable")[places]
    X, offset = data.X.T.take(rows, 1).T, data.offset[rows]
    weights, clusters = data.weights[rows], data.clusters[rows[starts]]
    raw_lengths = np.sqrt([weights @ column**2 for column in X.T])
    for column in (*X.T, offset):
        # About the first row, so that what is constant in a stratum, up to rounding, becomes 0.
        gaps = column - np.repeat(column[starts], sizes)
        gaps[np.abs(gaps) < ROUNDING * np.abs(column)] = 0
        column[:] = gaps - np.repeat(np.add.reduceat(gaps, starts) / sizes, sizes)
    by_row = data.is_case[rows], X, offset
    return Strata(*by_row, sizes, starts, rows, raw_lengths, weights[starts], clusters)


def cut_into_blocks(strata: Strata, basis: Floats) -> list[Block]:
    """The strata, with the covariates ``X @ basis``."""
    if not strata.sizes.size:
        return []
    classes = np.ceil(_CLASSES_PER_DOUBLING * np.log2(strata.sizes))
    cuts = np.flatnonzero(np.diff(classes + strata.starts // _BLOCK_ROWS)) + 1
    blocks = []
    for first, last in itertools.pairwise([0, *cuts, len(classes)]):
        sizes, start = strata.sizes[first:last], strata.starts[first]
        rows, is_real = slice(start, start + sizes.sum()), np.arange(sizes[-1]) < sizes[:, None]
        is_case, offset = np.zeros_like(is_real), np.full(is_real.shape, -np.inf)
        X = np.zeros((basis.shape[1], *is_real.shape))
        is_case[is_real], offset[is_real] = strata.is_case[rows], strata.offset[rows]
        for padded, column in zip(X, basis.T @ strata.X[rows].T, strict=True):
            padded[is_real] = column
        own = strata.weights[first:last], strata.clusters[first:last]
        blocks.append(Block(is_case, X, offset, exactly(is_case.sum(axis=1)), *own))
    return blocks
