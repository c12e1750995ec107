"""What a topic model keeps of a corpus of any size: its words' counts, and a sample of it."""

import functools
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._linalg.arrays import Array
from .._model.topic_words import Tally
from .._model.units import MultinomialUnits
from .rows import Rows

MOST_DOCUMENTS, _MOST_ENTRIES = 20_000, 1 << 22
_SPARSE_ROWS = 1024  # in a block, however wide
_OVERSAMPLING = 3  # generated documents for each real one, since they add noise of their own
_LONGEST_GENERATED = 1000  # words that are drawn for a document; a longer one is scaled up


class Sample(NamedTuple):
    """A priority sample (Duffield, Lund and Thorup 2007) of the documents that hold any words.

    A document's priority is its weight over a uniform number, and the highest are kept. So samples
    can be joined, and a heavy document is never missed.
    """

    documents: sparse.csr_array
    own_weights: Array
    priorities: Array
    threshold: float  # the highest priority that was left out

    @classmethod
    def generated(cls, tally: Tally, seed: int) -> "Sample":
        """Documents drawn from the topics, which stand in for those that were tallied."""
        length = tally.counts.sum() / tally.n_documents
        n_words = int(np.clip(length, 1, _LONGEST_GENERATED))
        most = min(MOST_DOCUMENTS, _MOST_ENTRIES // n_words)
        n_rows = int(np.clip(_OVERSAMPLING * tally.n_documents, 1, most))
        documents = tally.generate(n_rows, n_words, np.random.default_rng(seed)) * (
            length / n_words
        )
        return _survey(seed, Rows(documents, np.float64)).sample.times(tally.n_documents / n_rows)

    @property
    def weights(self) -> Array:
        """Those with which the sample stands for the whole."""
        return np.maximum(self.own_weights, self.threshold)

    def times(self, weight: float) -> "Sample":
        """The same documents, each counted so often."""
        return Sample(
            self.documents,
            weight * self.own_weights,
            weight * self.priorities,
            weight * self.threshold,
        )

    def join(self, other: "Sample") -> "Sample":
        """A sample of both sets of documents, in their order."""
        documents = sparse.vstack([self.documents, other.documents], "csr")
        weights = np.concatenate([self.own_weights, other.own_weights])
        priorities = np.concatenate([self.priorities, other.priorities])
        threshold = max(self.threshold, other.threshold)
        if len(weights) > MOST_DOCUMENTS or documents.nnz > _MOST_ENTRIES:
            order = np.argsort(-priorities)
            entries = np.diff(documents.indptr)[order].cumsum()
            n_kept = np.searchsorted(entries, _MOST_ENTRIES, "right").clip(1, MOST_DOCUMENTS)
            threshold = max(threshold, priorities[order[n_kept:]].max(initial=0))
        if (kept := priorities >= threshold).all():
            return Sample(documents, weights, priorities, threshold)
        return Sample(documents[kept], weights[kept], priorities[kept], threshold)


class Survey(NamedTuple):
    """What one pass over a corpus tells."""

    uses: Array  # of each word, with the documents' weights
    sample: Sample

    @classmethod
    def of(cls, data: Rows, seed: int) -> "Survey":
        """Read the rows, on their workers if they have any, and refuse what are not counts."""
        return functools.reduce(cls.join, data.each(functools.partial(_survey, seed)))

    def join(self, other: "Survey") -> "Survey":
        """The survey of both sets of documents."""
        return Survey(self.uses + other.uses, self.sample.join(other.sample))


def as_counts(block: Any) -> sparse.csr_array:
    """A dense or sparse block, once it is known to hold counts."""
    return sparse.csr_array(MultinomialUnits().in_range(block))


def count_blocks(data: Rows) -> Iterator[tuple[sparse.csr_array, Array]]:
    """The documents that have any weight, a block at a time, with their weights."""
    least = _SPARSE_ROWS if sparse.issparse(data.root) else 1
    for rows, weights in data.weighted_blocks(least=least):
        yield as_counts(data.block(rows)), weights


def _survey(seed: int, data: Rows) -> Survey:
    nothing = sparse.csr_array((0, data.shape[1]), dtype=data.dtype), np.zeros(0), np.zeros(0)
    survey = Survey(np.zeros(data.shape[1]), Sample(*nothing, 0.0))
    for number, (block, weights) in enumerate(count_blocks(data)):
        # Shards and the pieces of a stream share the seed, so their contents tell them apart.
        rng = np.random.default_rng([seed, number, zlib.crc32(block.indices.astype(np.int64))])
        priorities, has_words = weights / (1 - rng.random(len(weights))), np.diff(block.indptr) > 0
        sample = Sample(block[has_words], weights[has_words], priorities[has_words], 0.0)
        survey = survey.join(Survey(weights @ block, sample))
    return survey
