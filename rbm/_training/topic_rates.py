"""From the topics that a machine gives whole documents to word rates, by EM.

Documents are seldom about one thing, so the first counts are blurred. Sharing each document's words
among the topics removes the blur, and lets the topics take their true sizes.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import rel_entr
from sklearn.preprocessing import normalize

from cardinf._runtime.dispatch import repeating

from .._linalg.arrays import Array
from .._model.topics import Mixture, as_csr

# EM converges more slowly on long documents. Its passes are the median length, within this range.
_PASSES = 80, 250
_PLAIN_SHARE = 0.3  # of the passes have no discount, so that a document can still gain a topic
_PSEUDO_DOCUMENTS = 2.0  # that hold each word, spread over the topics by size
_LEAST_INFORMATION = 1e-4


def refine(
    documents: sparse.csr_array, weights: Array, codes: Array, allowed: NDArray[np.bool_]
) -> tuple[Array, Array]:
    """Each topic's rates of the words that it is allowed to write, and the documents' shares.

    Words count by how much they tell of the topic, and no document for more than the median one.
    That changes no true rate, but common words and long documents cannot claim a topic.
    """
    uses, emphasis = weights @ documents, _emphasis(documents, weights, codes)
    emphasis *= uses.sum() / (uses @ emphasis)
    documents = documents @ sparse.diags_array(emphasis)
    sizes, table = documents.sum(axis=1), as_csr(documents)
    weights = weights * np.minimum(1, np.median(sizes) / sizes)
    counts = (documents.T @ (codes * weights[:, None]) * allowed).astype(np.float32)
    lengths = Mixture.of(counts).blank(len(codes))
    lengths[:, : codes.shape[1]] = codes * sizes[:, None]
    with repeating(n_passes := int(np.clip(np.median(sizes), *_PASSES))):
        for number in range(n_passes):
            mixture = Mixture.of(counts)
            if number < _PLAIN_SHARE * n_passes:
                mixture = mixture._replace(discount=0.0)
            counts = mixture.improve(table, lengths, 1, weights) * allowed
    rates = normalize(counts / emphasis[:, None], "l1", axis=0)
    return rates, Mixture.of(counts).as_shares(lengths)


def _emphasis(documents: sparse.csr_array, weights: Array, codes: Array) -> Array:
    """How much each word tells of the topic: the root of KL(topic given the word ‖ topic)."""
    holders = (documents > 0).T @ (codes * weights[:, None])
    sizes = holders.sum(axis=0) / holders.sum()
    chances = (holders + _PSEUDO_DOCUMENTS * sizes) / (
        holders.sum(axis=1, keepdims=True) + _PSEUDO_DOCUMENTS
    )
    roots: Array = np.sqrt(rel_entr(chances, sizes).sum(axis=1).clip(_LEAST_INFORMATION))
    return roots
