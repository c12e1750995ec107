"""The machine that finds a topic model's topics: how it reads documents, starts and trains."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax

from ..._data.documents import as_counts
from ..._data.rows import Rows
from ..._linalg.arrays import Array, Indices
from ..._model.units import Bounds
from ..._training.topic_start import first_weights
from ..machines.layer import Layer
from ..machines.presets import CaRBM

_DAMPING = 0.25  # the power to which counts are raised
_LONGEST_DOCUMENT = 40.0  # after damping
_MOST_WORDS = 4096  # that are trained, since each step takes time for every one of them
# The most sparsity cost, and the most that it may be times a topic's distance from the mean size.
_MOST_COST, _PUSH = 3.0, 0.2


def template(n_topics: int, k: int, n_iter: int, l2: float) -> CaRBM:
    """A replicated softmax with exactly `k` units on. Without noise, seeds agree better."""
    options: dict[str, Any] = {"n_iter": n_iter, "l2": l2, "hidden_noise": 0.0}
    return CaRBM(n_topics, potential=Bounds(k, k), visible="multinomial", **options)


def damped(block: Any) -> sparse.csr_array:
    """The counts' fourth roots, scaled down where there are many.

    A word that has come once tends to come again. And a long document would make its hidden units
    certain, so that they could not learn to compete.
    """
    roots = as_counts(block).power(_DAMPING)
    factors = _LONGEST_DOCUMENT / np.maximum(roots.sum(axis=1), _LONGEST_DOCUMENT)
    roots.data *= np.repeat(factors, np.diff(roots.indptr))
    return roots


def train(layer: Layer, documents: sparse.csr_array, weights: Array, members: Array) -> Array:
    """Train on damped documents, and return their `responsibilities`.

    `members` holds their topics so far, from which a new machine starts.
    """
    rows, counts = _rows(documents, weights), documents.T @ (members * weights[:, None])
    if not layer.is_started:
        layer.start(rows, lambda _: first_weights(counts))
    # A push towards equal sizes dissolves cliques, such as one author's posts, into themes. It
    # grows with the gap between the sizes, which is real in a skewed corpus, so it is bounded.
    sizes = weights @ members / (weights @ members).sum()
    cost = _PUSH / max(np.abs(sizes - sizes.mean()).max(), _PUSH / _MOST_COST)
    layer.model.set_params(sparsity_cost=float(cost))
    if documents.shape[1] <= _MOST_WORDS:
        return _train(layer, rows)
    return _train_narrow(layer, documents, weights, _commonest(counts))


def _train_narrow(
    layer: Layer, documents: sparse.csr_array, weights: Array, words: Indices
) -> Array:
    """Train on these words alone. The others' weights follow the documents that each unit wins."""
    whole = layer.model
    part = Layer.following(whole, None, len(words), None, 0, 0)
    part.start(rows := _rows(documents[:, words], weights), lambda _: np.zeros(()))
    part.set_weights(whole.components_.T[words], whole.intercept_hidden_)
    part.model.intercept_visible_ = whole.intercept_visible_[words]
    codes = _train(part, rows)
    learned = first_weights(documents.T @ (codes * weights[:, None])).astype(rows.dtype)
    learned[words], hidden_bias, whole.intercept_visible_[words] = part.machine().parameters
    layer.set_weights(learned, hidden_bias)
    whole.n_iter_ += part.model.n_iter_
    for name, values in part.model.history_.items():
        whole.history_[name] += values
    return codes


def responsibilities(layer: Layer, documents: sparse.csr_array) -> Array:
    """Each damped document's chances of the units, if it could turn on only one.

    The others of its `k` are arbitrary if it has one theme, and would blur their topics.
    """
    rows = Rows(documents, documents.dtype.type)
    inputs = rows.map(layer.machine(rows).hidden_input, (layer.width,))
    chances: Array = softmax(inputs.astype(np.float64), axis=1)
    return chances


def _train(layer: Layer, rows: Rows) -> Array:
    layer.train(rows, None, "TopicModel", warns=False)
    return responsibilities(layer, rows.source)


def _rows(documents: sparse.csr_array, weights: Array) -> Rows:
    return Rows(documents, documents.dtype.type).weighted(weights)


def _commonest(counts: Array) -> Indices:
    """The commonest words of every topic, so that a small one keeps its own."""
    ranks = np.argsort(-counts, axis=0, kind="stable").argsort(axis=0)
    best = np.where(counts > 0, ranks, len(ranks)).min(axis=1)
    return np.sort(np.argsort(best, kind="stable")[:_MOST_WORDS])
