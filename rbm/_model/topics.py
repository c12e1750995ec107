"""Documents as mixtures of topics: each word has a topic, which draws it from its own rates.

That is the model of latent Dirichlet allocation. A document's proportions have a Dirichlet prior
whose mean is the topics' sizes. docs/topics.md explains how a machine's units become topics.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import digamma, gammaln, xlogy

from cardinf._runtime import simd
from cardinf._runtime.compiler import kernel
from cardinf._runtime.simd import WIDTH, load_native, multiply_add, store

from .._linalg.arrays import Array, blocks
from .._linalg.kernels import Csr

# A topic's weight in a document is its words there, plus its part of a prior of so many words,
# less a discount. Chance gives any topic a few words of a document, which would inflate small ones.
_PRIOR_WORDS, _DISCOUNT = 5.0, 0.8
_PRIOR_USES = 0.02  # a pseudo-count for each word in each topic
_MOST_STEPS, _TOLERANCE = 500, 1e-4  # for a document; the change in its shares at one step
_BOUND_STEPS, _LEAST_LOG = 25, -30.0  # the second keeps products within single precision


class Mixture(NamedTuple):
    """The topics, in single precision and with zeros that fill the last vector of each row."""

    rates: Array  # (words, topics): each topic's chance of each word
    prior: Array  # in words
    n_topics: int
    discount: float = _DISCOUNT

    @classmethod
    def of(cls, counts: Array) -> Self:
        """From how often each topic wrote each word, with a row for each word."""
        n_words, n_topics = counts.shape
        totals = counts.sum(axis=0, dtype=np.float64) + n_words * _PRIOR_USES
        rates = np.zeros((n_words, simd.padded(n_topics)), np.float32)
        prior = np.zeros_like(rates[0])
        np.divide(counts + _PRIOR_USES, totals.astype(counts.dtype), out=rates[:, :n_topics])
        prior[:n_topics] = _PRIOR_WORDS * totals / totals.sum()
        return cls(rates, prior, n_topics)

    def lengths(self, documents: Csr) -> Array:
        """The expected number of each document's words that each topic wrote.

        Without a discount there is one fixed point, so that comes first.
        """
        lengths = self.blank(documents.shape[0])
        for discount in 0.0, self.discount:
            self._replace(discount=discount).improve(documents, lengths, _MOST_STEPS)
        return lengths

    def as_shares(self, lengths: Array) -> Array:
        """Lengths as shares of their document, which are equal if it is empty."""
        own = lengths[:, : self.n_topics].astype(np.float64)
        own[~own.any(axis=1)] = 1
        shares: Array = own / own.sum(axis=1, keepdims=True)
        return shares

    def blank(self, n_rows: int) -> Array:
        """Zeros for each topic, in the form that the kernel takes."""
        return np.zeros((n_rows, len(self.prior)), np.float32)

    def improve(
        self, documents: Csr, lengths: Array, n_steps: int, weights: Array | None = None
    ) -> Array:
        """Take steps of EM on `lengths`, in place. With weights, return the words' counts."""
        counts = self.blank(0 if weights is None else len(self.rates))
        factors = np.asarray(() if weights is None else weights, np.float32)
        model = self.rates, self.prior, np.float32(self.discount)
        _attribute(documents, *model, n_steps, factors, self.blank(2), lengths, counts)
        return counts[:, : self.n_topics]

    def _log_chances(self, documents: Csr, proportions: Array) -> Array:
        """log p of each document's sequence of words, up to the scale of its proportions."""
        rows = np.repeat(np.arange(len(proportions)), np.diff(documents.starts))
        logs = np.zeros(len(rows))
        for at in blocks(len(rows), self.n_topics):
            rates = self.rates[documents.columns[at]]
            logs[at] = np.log(np.vecdot(proportions[rows[at]], rates, dtype=np.float64))
        sums: Array = np.bincount(rows, documents.values * logs, len(proportions)).astype(float)
        return sums

    def log_likelihood(self, documents: Csr) -> Array:
        """The variational lower bound on log p of each document's sequence of words.

        It is that of Blei, Ng and Jordan (2003), which `LatentDirichletAllocation` also uses, and
        under a prior that weighs one word as that class's does.
        """
        own, lengths = slice(self.n_topics), self.lengths(documents)
        prior = self.prior[own].astype(np.float64) / _PRIOR_WORDS
        odds, plain = self.blank(len(lengths)), self._replace(prior=0 * self.prior, discount=0.0)
        for _ in range(_BOUND_STEPS):
            logs = digamma(lengths[:, own] + prior)
            odds[:, own] = np.exp((logs - logs.max(axis=1, keepdims=True)).clip(_LEAST_LOG))
            plain.improve(documents, lengths := odds.copy(), 1)
        # The bound holds for any odds, here with the best Dirichlet for the lengths that they give.
        bounds: Array = self._log_chances(documents, odds) - xlogy(lengths, odds, dtype=float).sum(
            axis=1
        )
        bounds += _log_beta(lengths[:, own] + prior) - _log_beta(prior)
        return bounds


def as_csr(documents: Any) -> Csr:
    """Dense or sparse counts in the one form for which the kernel is compiled."""
    matrix = sparse.csr_array(documents)
    positions = matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp)
    return Csr(*positions, matrix.data.astype(np.float32), matrix.shape[1])


def _log_beta(parameters: Array) -> Array:
    logs: Array = gammaln(parameters).sum(axis=-1) - gammaln(parameters.sum(axis=-1))
    return logs


@kernel
def _attribute(
    documents: Csr,
    rates: Array,
    prior: Array,
    discount: np.float32,
    n_steps: int,
    weights: Array,
    room: Array,
    lengths: Array,
    counts: Array,
) -> None:
    """A word goes to the topics in proportion to rate × (length + prior), until that settles.

    The second factor x is first discounted, to x² / (x + discount).
    """
    starts, columns, values, _ = documents
    width, odds, slopes, zeros = len(prior), room[0], room[1], simd.full_like(rates, 0.0)
    for row in range(starts.size - 1):
        own, is_settled = lengths[row], False
        for step in range(n_steps):
            is_last = is_settled or step == n_steps - 1
            is_counted = is_last and len(weights) > 0
            for j in range(0, width, WIDTH):
                terms = load_native(own, j) + load_native(prior, j)
                store(odds, j, terms * simd.where(terms > zeros, terms / (terms + discount), zeros))
                store(slopes, j, zeros)
            for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                at, terms = columns[k] * width, zeros
                for j in range(0, width, WIDTH):
                    terms = multiply_add(load_native(rates, at + j), load_native(odds, j), terms)
                factor = values[k] / simd.total(terms)
                for j in range(0, width, WIDTH):
                    terms = factor * load_native(rates, at + j)
                    store(slopes, j, load_native(slopes, j) + terms)
                    if is_counted:
                        terms *= weights[row] * load_native(odds, j)
                        store(counts, at + j, load_native(counts, at + j) + terms)
            changes = sums = zeros
            for j in range(0, width, WIDTH):
                terms = load_native(odds, j) * load_native(slopes, j)
                changes += simd.absolute(terms - load_native(own, j))
                sums += terms
                store(own, j, terms)
            if is_last:
                break
            is_settled = simd.total(changes) <= _TOLERANCE * simd.total(sums)
