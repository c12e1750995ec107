"""The start of a topic model: one cluster of documents for each topic.

Units that compete for documents keep the groups that they first win, so from random weights topics
end up merged or split, and differ from seed to seed. No step here leaves anything to chance.
"""

import warnings

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array, Indices

_RARITY = 3.0  # is added to each word's total, so that a rare word makes no direction of its own
_MOST_DIRECTIONS, _SPARE_DIRECTIONS, _POWER_STEPS = 200, 12, 12
_ROTATIONS, _LLOYD_STEPS = 30, 50
_GAIN = 0.5  # first weights over log(1 + lift), where lift is a word's rate over its usual one
_UNSEEN = 0.1  # a pseudo-count for each word
_SIZE_COST = 0.1  # beside 1 for a cluster that holds all of a topic's seed words
# Documents with seed words are weighted up to so many average topics, by at most this factor.
_SEEDED_TOPICS, _MOST_BOOST = 2.5, 50.0


@delaying_forks
def clusters(
    documents: sparse.csr_array, weights: Array, salience: Array, n_clusters: int
) -> Indices:
    """Spectral clustering: k-means on the documents' leading singular vectors.

    It starts from their varimax rotation, whose axes point at small groups as well as large ones
    (Rohe and Zeng 2023).
    """
    n_clusters = min(n_clusters, len(weights))
    left, sizes = _singular_vectors(documents, weights, salience, n_clusters)
    places = normalize(left * sizes)
    axes = _varimax(normalize(left) * weights[:, None] ** 0.25).argmax(axis=1)
    members = sparse.csr_array((weights, (axes, np.arange(len(axes)))), (n_clusters, len(axes)))
    centres, totals = members @ places, members.sum(axis=1)[:, None]
    spread = places[np.arange(n_clusters) * len(places) // n_clusters]
    centres = np.divide(centres, totals, out=spread, where=totals > 0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of duplicates
        means = KMeans(n_clusters, init=centres, max_iter=_LLOYD_STEPS, random_state=0)
        found = means.fit_predict(places, sample_weight=weights)
    # Numbered by their first members, or rounding would choose among runs that agree.
    _, firsts, labels = np.unique(found, return_index=True, return_inverse=True)
    renumbered: Indices = firsts.argsort().argsort()[labels]
    return renumbered


def seeded_weights(weights: Array, seeded: Array) -> Array:
    """Weights under which the documents that hold each topic's seed words are worth a topic.

    That changes no true rate, and a theme that was too small to get a topic now keeps one.
    """
    holds = seeded > 0
    shares = weights @ holds / weights.sum()
    boosts = _SEEDED_TOPICS / len(shares) / np.where(shares > 0, shares, np.inf)
    boosted: Array = weights * (holds * boosts).max(axis=1).clip(1, _MOST_BOOST)
    return boosted


def memberships(labels: Indices, wanted: Array, seeded: Array) -> Array:
    """A row of zeros and ones for each document, with the clusters numbered to suit `wanted`.

    Both arrays have a number for each document and topic. A topic whose seed words occur starts
    from the documents that hold them, in place of the cluster that has most of those.
    """
    members = np.eye(wanted.shape[1])[labels]
    has_seeds, hits = seeded.sum(axis=0) > 0, normalize(seeded, "l1", axis=0)
    # A seed outweighs all else, and where it has no cluster left it takes the smallest.
    scores = hits.T @ members - has_seeds[:, None] * members.mean(axis=0) * _SIZE_COST
    scores += wanted.T @ members * _SIZE_COST / len(labels)
    members = members[:, linear_sum_assignment(scores, maximize=True)[1]] * ~has_seeds
    result: Array = np.where(seeded.any(axis=1, keepdims=True), normalize(seeded, "l1"), members)
    return result


def first_weights(counts: Array) -> Array:
    """Weights that favour the words common in each topic, from counts by word and topic."""
    usual = normalize(counts.sum(axis=1)[:, None] + _UNSEEN, "l1", axis=0)
    lifts = np.log1p(normalize(counts, "l1", axis=0) / usual)
    weights: Array = _GAIN * (lifts - usual.T @ lifts)
    return weights


def _singular_vectors(
    documents: sparse.csr_array, weights: Array, salience: Array, count: int
) -> tuple[Array, Array]:
    """Counts are divided by the roots of their totals, so noise is as large in every direction.

    Otherwise the noise of a large topic's common words would outweigh a small topic.
    """
    lengths, uses = documents.sum(axis=1), weights @ documents
    by_row = np.sqrt(weights / (lengths + 1))
    by_column = salience / np.sqrt(uses + _RARITY)
    scaled = (sparse.diags_array(by_row) @ documents @ sparse.diags_array(by_column)).astype("f")
    left, sizes, _ = randomized_svd(
        scaled,
        min(count, _MOST_DIRECTIONS, *scaled.shape),
        n_oversamples=_SPARE_DIRECTIONS,
        n_iter=_POWER_STEPS,
        random_state=0,
    )
    return left, sizes


def _varimax(points: Array) -> Array:
    """The points, turned so that each is near few axes, and on their positive sides."""
    turned = points = points.astype(np.float32)
    for _ in range(_ROTATIONS):
        squares = turned * turned
        left, _, right = np.linalg.svd(points.T @ (turned * (squares - squares.mean(axis=0))))
        turned = points @ (left @ right)
    result: Array = turned * np.copysign(1, np.sum(turned * turned * turned, axis=0))
    return result
