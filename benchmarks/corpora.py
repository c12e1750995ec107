"""Word counts for the benchmarks on text."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.inputs import data_file
from rbm import datasets


class Corpus(NamedTuple):
    """Counts in float32, and labels if there are any."""

    train: sparse.csr_matrix
    test: sparse.csr_matrix
    train_labels: Any = None
    test_labels: Any = None
    vocabulary: Any = None


def newsgroups(n_words: int, left_out: Collection[str] = ()) -> Corpus:
    """The posts, over the words that most training posts hold."""
    data_file("20newsgroups.npz", "rbm-results.md")  # so that the fetcher downloads nothing
    data = datasets.fetch_20newsgroups()
    train, test = (sparse.csr_matrix(X, dtype=np.float32) for X in (data.X_train, data.X_test))
    uses = train.getnnz(axis=0) * ~np.isin(data.vocabulary, list(left_out))
    words = np.sort(np.argsort(-uses, kind="stable")[:n_words])
    return Corpus(
        train[:, words], test[:, words], data.y_train, data.y_test, data.vocabulary[words]
    )


def nips(n_words: int, n_test: int) -> Corpus:
    """The papers, over the commonest words, with some held out at random."""
    data_file("nips.npz", "rbm-results.md")
    X = sparse.csr_matrix(datasets.fetch_nips().X[:, :n_words], dtype=np.float32)
    order = np.random.default_rng(0).permutation(X.shape[0])
    return Corpus(X[order[:-n_test]], X[order[-n_test:]])
