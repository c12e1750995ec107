"""The start of a topic model: one cluster of documents for each topic.

Units that compete for documents keep the groups that they first win, so from random weights a
small corpus ends with topics that are merged or split.
"""

import warnings

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from .._data.rows import Rows
from .._linalg.arrays import Array, Indices, blocks

_MOST_DOCUMENTS, _MOST_CLUSTERS = 4000, 200
_GAIN = 0.5


def topic_weights(data: Rows, n_topics: int, rng: np.random.Generator) -> Array:
    """Weights of shape (n_words, n_topics) that favour the words common in each cluster."""
    chosen = np.sort(next(data.batches(_MOST_DOCUMENTS, rng)))
    parts = [sparse.csr_array(data.block(chosen[at])) for at in blocks(len(chosen), data.width)]
    documents = sparse.vstack(parts, "csr", np.float64)
    labels = _cluster(documents, min(n_topics, len(chosen), _MOST_CLUSTERS), rng)
    members = sparse.csr_array(labels == np.arange(n_topics)[:, None], dtype=np.float64)
    counts = (members @ documents).toarray()
    usual = normalize(counts.sum(axis=0, keepdims=True) + 0.1, "l1")
    lifts = np.log1p(normalize(counts, "l1") / usual)
    weights: Array = _GAIN * (lifts - lifts @ usual.T).T
    return weights


def _cluster(documents: sparse.csr_array, n_clusters: int, rng: np.random.Generator) -> Indices:
    """k-means on the directions of the documents in their leading singular vectors."""
    seed, weighted = int(rng.integers(2**31)), TfidfTransformer().fit_transform(documents)
    left, sizes, _ = randomized_svd(weighted, n_clusters, n_iter=3, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of duplicates
        clusters = KMeans(n_clusters, n_init=3, max_iter=30, random_state=seed)
        found = clusters.fit_predict(normalize(left * sizes))
    # Numbered by their first members, or rounding would choose among runs that agree.
    _, firsts, labels = np.unique(found, return_index=True, return_inverse=True)
    renumbered: Indices = firsts.argsort().argsort()[labels]
    return renumbered
