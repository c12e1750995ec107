"""Word counts for the benchmarks on text."""

from collections.abc import Collection, Sequence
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


def shortened(corpus: Corpus, n_words: int) -> Corpus:
    """Each document cut down to so many of its words, chosen at random."""
    rng, parts = np.random.default_rng(0), []
    for X in corpus[:2]:
        parts.append(short := X.copy())
        for row in np.split(short.data, short.indptr[1:-1]):
            if row.sum() > n_words:
                row[:] = rng.multivariate_hypergeometric(row.astype(int), n_words)
        short.eliminate_zeros()
    return corpus._replace(train=parts[0], test=parts[1])


def skewed(corpus: Corpus, large: int, small: Sequence[int]) -> tuple[sparse.csr_matrix, Any]:
    """One label's documents as 70% of a corpus, of which other labels share the rest equally."""
    X, labels = sparse.vstack(corpus[:2], "csr"), np.concatenate(corpus[2:4])
    rng, most = np.random.default_rng(0), np.flatnonzero(labels == large)
    size = round(len(most) * 3 / 7 / len(small))
    others = (rng.choice(np.flatnonzero(labels == each), size, replace=False) for each in small)
    rows = np.concatenate([most, *others])
    return X[rows], labels[rows]


def planted(
    n_topics: int = 10,
    largest: float | None = None,
    concentration: float = 2.0,
    length: int = 80,
    n_documents: int = 2000,
    background: float = 0.0,
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Generated documents over 1,000 words, and their true shares.

    A concentration of 0 gives each document one topic. All topics draw a share of their words from
    one background, whose frequencies follow Zipf's law.
    """
    rng, zipf = np.random.default_rng(7), 1 / np.arange(1, 1001)
    largest = largest or 1 / n_topics
    sizes = np.r_[largest, np.full(n_topics - 1, (1 - largest) / (n_topics - 1))]
    rates = rng.dirichlet(np.full(len(zipf), 0.05), n_topics)
    rates += background * (zipf / zipf.sum() - rates)
    if concentration:
        shares = rng.dirichlet(concentration * sizes, n_documents)
    else:
        shares = rng.multinomial(1, sizes, n_documents).astype(float)
    lengths = np.ceil(rng.lognormal(np.log(length), 0.5, n_documents)).astype(int)
    return sparse.csr_matrix(rng.multinomial(lengths, shares @ rates), dtype=np.float32), shares


def nips(n_words: int, n_test: int) -> Corpus:
    """The papers, over the commonest words, with some held out at random."""
    data_file("nips.npz", "rbm-results.md")
    X = sparse.csr_matrix(datasets.fetch_nips().X[:, :n_words], dtype=np.float32)
    order = np.random.default_rng(0).permutation(X.shape[0])
    return Corpus(X[order[:-n_test]], X[order[-n_test:]])
