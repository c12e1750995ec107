"""The sums over a corpus that describe its topics, and the words that name each topic best."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array
from .topics import Mixture, as_csr

# MinHash: two words share a band's bucket with chance (their Jaccard index) ** _BAND_WIDTH.
_BANDS, _BAND_WIDTH = 40, 2
_LONGEST_FORMULA = 10  # words in a signature; more that always come together are a theme
_REPEATS = 0.05  # is added to the share of a word's documents that repeat it
_LEADERS = 20  # a topic's top words, with which the others' association is measured
_UNSEEN = 0.1  # a pseudo-count of documents
_ASSOCIATIONS = 0.01, 0.5  # the range of NPMI that counts; only boilerplate is above it
_LEAST_VARIANCE, _LEAST_CONCENTRATION = 1e-12, 1e-3


class Tally(NamedTuple):
    """Weighted sums over documents."""

    counts: Array  # (words, topics): how often each topic wrote each word
    holders: Array  # the same shape: each topic's shares of the documents that hold each word
    moments: Array  # (2, topics): the shares, and their squares

    @classmethod
    def of(cls, mixture: Mixture, documents: sparse.csr_array, weights: Array) -> "Tally":
        """Share out the words of some documents."""
        lengths = mixture.lengths(table := as_csr(documents))
        shares = mixture.as_shares(lengths)
        counts = mixture.improve(table, lengths, 1, weights).astype(np.float64)
        return cls.given(shares, documents, weights, counts)

    @classmethod
    @delaying_forks
    def given(cls, shares: Array, documents: Any, weights: Array, counts: Array) -> "Tally":
        """For documents whose shares are known. Empty ones are left out."""
        weights = weights * (np.diff(documents.indptr) > 0)
        holders = (documents > 0).T @ (shares * weights[:, None])
        return cls(counts, holders, weights @ np.stack([shares, shares**2]))

    @property
    def n_documents(self) -> float:
        """Their total weight."""
        return float(self.moments[0].sum())

    def times(self, weight: float) -> "Tally":
        """The same documents, each counted so often."""
        return Tally(*(weight * part for part in self))

    def join(self, other: "Tally") -> "Tally":
        """The sums over both sets of documents."""
        return Tally(*map(np.add, self, other))

    def generate(self, n_rows: int, n_words: int, rng: np.random.Generator) -> sparse.csr_array:
        """Documents whose shares are Dirichlet, with the tallied mean and the tallied purity."""
        sizes = self.counts.sum(axis=0) / self.counts.sum()
        means, squares = self.moments / self.n_documents
        variance = max(squares.sum() - means @ means, _LEAST_VARIANCE)
        concentration = max((1 - squares.sum()) / variance, _LEAST_CONCENTRATION)
        lengths = rng.multinomial(n_words, rng.dirichlet(concentration * sizes, n_rows))
        rows, words = [], []
        for counts, own in zip(self.counts.T, lengths.T, strict=True):
            if own.any():
                rows.append(np.repeat(np.arange(n_rows), own))
                words.append(rng.choice(len(counts), own.sum(), p=counts / counts.sum()))
        places = np.concatenate(rows), np.concatenate(words)
        return sparse.csr_array((np.ones(n_rows * n_words), places), (n_rows, len(self.counts)))

    def correlations(self) -> Array:
        """Between whether a document holds each word and its share of each topic."""
        joint, (means, squares) = self.holders / self.n_documents, self.moments / self.n_documents
        rates = joint.sum(axis=1, keepdims=True)
        variances = np.maximum((squares - means**2) * rates * (1 - rates), _LEAST_VARIANCE)
        result: Array = (joint - means * rates) / np.sqrt(variances)
        return result


def salience(documents: sparse.csr_array) -> Array:
    """How fit each word is to name a theme, up to 1.

    A document repeats the words of its subject, but not its greeting or its author's name.
    """
    n_holders, n_repeaters = ((documents > least).sum(axis=0) for least in (0, 1))
    repeats = (n_repeaters / (n_holders + 1) + _REPEATS) / (1 + _REPEATS)
    result: Array = np.sqrt(repeats * _originality(documents))
    return result


def aptness(documents: sparse.csr_array, salience: Array, correlations: Array) -> Array:
    """The factor that turns each correlation of a word and a topic into its relevance.

    Beside salience it is the word's association with the topic's leading words, so that a list
    reads as one theme. That is their mean normalised pointwise mutual information, within bounds.
    The cube root of the word's frequency keeps out names that a few documents share.
    """
    holds, factors = (documents > 0).astype(np.float32), np.sqrt(salience)[:, None]
    by_word, n_documents = holds.T.tocsr(), holds.shape[0] + 1
    rates = (holds.sum(axis=0) + _UNSEEN) / n_documents
    associations = np.empty_like(correlations)
    for topic, column in enumerate((correlations * factors).T):
        leaders = np.argsort(-column, kind="stable")[:_LEADERS]
        both = ((by_word[leaders] @ holds).toarray() + _UNSEEN) / n_documents
        pairs = (np.log(rates[leaders, None] * rates) / np.log(both) - 1).clip(*_ASSOCIATIONS)
        pairs[both * n_documents < 1] = _ASSOCIATIONS[0]
        associations[:, topic] = pairs.mean(axis=0)
    result: Array = factors * associations * np.cbrt(rates)[:, None]
    return result


def _originality(documents: sparse.csr_array) -> Array:
    """For each word, one over the number of words that are in nearly the same documents.

    The words of a signature or a licence then weigh as much as one word together.
    """
    by_word, rng = documents.tocsc(), np.random.default_rng(0)  # it only picks hash functions
    is_used = np.diff(by_word.indptr) > 0
    starts, rows = by_word.indptr[:-1][is_used], by_word.indices.astype(np.intp)
    result, sums = np.ones(len(is_used)), np.zeros(len(starts))
    for band in rng.integers(2**32, size=(_BANDS, _BAND_WIDTH, by_word.shape[0]), dtype=np.uint32):
        keys = np.zeros(len(starts), np.uint64)
        for hashes in band:
            keys = (keys << np.uint64(64 // _BAND_WIDTH)) ^ np.minimum.reduceat(
                hashes[rows], starts
            )
        _, buckets, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        sums += 1 / sizes[buckets]
    result[is_used] = np.maximum(sums / _BANDS, 1 / _LONGEST_FORMULA)
    return result
