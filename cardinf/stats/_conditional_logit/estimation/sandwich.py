"""The covariance of the estimates if only the clusters are independent (Liang and Zeger, 1986)."""

import numpy as np

from ...._kernels.numerics.arrays import Flags, Floats
from .strata import Block, Strata


def sandwich(blocks: list[Block], beta: Floats, bread: Floats) -> Floats:
    """The sandwich estimator, without small-sample correction. `bread` inverts the information."""
    scores = np.zeros((max((block.clusters.max() + 1 for block in blocks), default=0), len(beta)))
    for block in blocks:
        residuals = block.is_case - block.distribution(beta).marginals()
        own = np.einsum("jsr,sr->js", block.X, residuals) * block.weights
        for total, column in zip(scores.T, own, strict=True):
            np.add.at(total, block.clusters, column)
    influences = scores @ bread
    return influences.T @ influences


def varies_in_one_cluster(strata: Strata) -> Flags:
    """Flag the columns that vary in one cluster only. The fit makes all their scores 0."""
    clusters = np.repeat(strata.clusters, strata.sizes)
    owners = (clusters[column != 0] for column in strata.X.T)
    return np.array([own.size and own.min() == own.max() for own in owners], np.bool_)
