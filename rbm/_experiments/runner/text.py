"""Choosing words, and corrupting documents."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import rel_entr

from ..._linalg.arrays import Array, Indices


def presence(counts: Any) -> Any:
    """Word counts as a float32 CSR matrix of 0 and 1."""
    return sparse.csr_matrix(counts > 0, dtype=np.float32)


def information_gain(documents: Any, labels: Indices) -> Array:
    """The mutual information of each word's presence and the label, in nats.

    scikit-learn's `mutual_info_classif` gives the same, but takes minutes on 60,000 words.
    """
    membership = labels == np.unique(labels)[:, None]
    classes = membership.mean(axis=1, keepdims=True)
    counts = membership.astype(np.float64) @ documents
    present, absent = counts, membership.sum(axis=1, keepdims=True) - counts
    joints = present / len(labels), absent / len(labels)
    gains: Array = np.sum([rel_entr(p, classes * p.sum(axis=0)) for p in joints], axis=(0, 1))
    return gains


def delete_words(documents: Any, share: float, rng: np.random.Generator) -> Any:
    """Delete each word of each document with this chance."""
    kept = documents.copy()
    kept.data[rng.random(kept.nnz) < share] = 0
    return presence(kept)
