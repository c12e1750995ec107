"""What a trained model has learned: how sparse its codes are, and its units' topics."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from cardinf._runtime.floats import ignoring_float_errors

from ._data.tables import is_missing
from ._estimators.checks import check_count, check_new_rows, refuse_gaps
from ._estimators.machines.rbm import RBM
from ._estimators.networks.stack import Stack, first_layer, hidden_rows
from ._estimators.topics.model import TopicModel
from ._linalg.arrays import Array, Indices, check_size

__all__ = ["Activity", "activity", "coherence", "top_words"]

_DEAD_UNIT, _DEAD_EXAMPLE = 1e-3, 0.5


@dataclass(frozen=True, eq=False)
class Activity:
    """How often hidden units are on, for some data.

    Attributes
    ----------
    population : ndarray of shape (n_samples,)
        The expected number of units on for each example.
    lifetime : ndarray of shape (n_components,)
        Each unit's mean activity over the examples.
    """

    population: Array
    lifetime: Array

    @property
    def dead_units(self) -> Indices:
        """The units whose mean activity is below 0.001."""
        return np.flatnonzero(self.lifetime < _DEAD_UNIT)

    @property
    def dead_examples(self) -> Indices:
        """The rows with fewer than 0.5 units on."""
        return np.flatnonzero(self.population < _DEAD_EXAMPLE)

    def __repr__(self) -> str:
        population, lifetime = self.population, self.lifetime
        return (
            f"Activity({population.mean():.1f} of {len(lifetime)} units on, from "
            f"{population.min():.1f} to {population.max():.1f}; lifetime from "
            f"{lifetime.min():.3f} to {lifetime.max():.3f}; {len(self.dead_units)} dead units; "
            f"{len(self.dead_examples)} dead examples)"
        )


@ignoring_float_errors
def activity(model: RBM | Stack, X: Any) -> Activity:
    """Population and lifetime sparsity, without holding all the features at once.

    Parameters
    ----------
    model : fitted estimator
        Of a deep belief network, the top layer is measured.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The examples.

    Returns
    -------
    Activity

    Examples
    --------
    >>> model = RBM.from_parameters([[20, 0], [0, 0]], [-10, -10], [0, 0])
    >>> result = activity(model, [[1, 0], [0, 1], [1, 1]])
    >>> result.dead_units, result.dead_examples
    (array([1]), array([1]))
    """
    if not isinstance(model, RBM | Stack):
        raise TypeError(f"model must be a machine or a network, not a {type(model).__name__}")
    features = hidden_rows(model, X)
    population, totals = [], np.zeros(features.shape[1])
    for means in features.chunks():
        population.append(means.sum(axis=1, dtype=np.float64))
        totals += means.sum(axis=0, dtype=np.float64)
    return Activity(np.concatenate(population), totals / len(features))


def top_words(
    model: Any, vocabulary: Any = None, n_words: int = 10, *, weights: bool = False
) -> list[list[Any]]:
    """For each topic or hidden unit, the words that name it best, in order.

    Those of a `TopicModel` are ranked by its `relevance_`, and any other's by its `components_`.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        Of a deep belief network, the first layer is read. Of a pipeline, the first step that has
        topics or hidden units is, and the steps before it name the words.
    vocabulary : sequence of str, or mapping between words and columns, optional
        A name for each feature; by default from the pipeline, or the model's `feature_names_in_`.
        A pandas Series of columns, indexed by word, is a mapping too.
    n_words : int, default=10
        The most words to list for a unit.
    weights : bool, default=False
        Give each word together with the number that ranks it.

    Returns
    -------
    list of list of str, or of (str, float)

    Examples
    --------
    >>> model = RBM.from_parameters([[1, 3, -5], [2, 0, 1]], [0, 0], [0, 0, 0])
    >>> top_words(model, ["spike", "neuron", "pixel"], n_words=2)
    [['neuron', 'spike'], ['spike', 'pixel']]
    >>> top_words(model, ["spike", "neuron", "pixel"], n_words=1, weights=True)
    [[('neuron', 3.0)], [('spike', 2.0)]]
    """
    before, model = _split_pipeline(model)
    components, n_words = _word_weights(model), check_count(n_words, "n_words", 1)
    if vocabulary is None and before is not None:
        vocabulary = before.get_feature_names_out()
    if vocabulary is None and (vocabulary := getattr(model, "feature_names_in_", None)) is None:
        raise ValueError("the model was fitted without feature names; pass vocabulary=")
    words = _list_words(vocabulary)
    if len(words) != components.shape[1]:
        raise ValueError(
            f"vocabulary has {len(words)} words; give one for each of the "
            f"{components.shape[1]} features"
        )
    return [
        [(words[i], float(row[i])) if weights else words[i] for i in _largest(row, n_words)]
        for row in components
    ]


def coherence(model: Any, X: Any, n_words: int = 10) -> Array:
    """For each topic or hidden unit, the mean NPMI over the pairs of its top words.

    Normalised pointwise mutual information is 1 for words that always share a document, 0 for
    independent words, and -1 for words that never meet.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        As for `top_words`.
    X : array-like or sparse matrix of shape (n_documents, n_features), or a pipeline's input
        A document holds the words whose entries are positive.
    n_words : int, default=10
        The most words to take for a unit, as in `top_words`.

    Returns
    -------
    ndarray of shape (n_components,)

    Examples
    --------
    >>> model = RBM.from_parameters([[2, 1, 0], [2, 0, 1]], [0, 0], [0, 0, 0])
    >>> coherence(model, [[1, 1, 0], [0, 0, 1]], n_words=2)
    array([ 1., -1.])
    """
    before, model = _split_pipeline(model)
    X = X if before is None else before.transform(X)
    components = _word_weights(model)
    n_words = min(check_count(n_words, "n_words", 2), components.shape[1])
    if n_words < 2:
        raise ValueError(
            "coherence compares pairs of words; give a model with two features or more"
        )
    check_size("the pairs of words", (len(components), n_words, n_words), "lower n_words")
    documents = check_new_rows(model, X).read_as(0, np.float64).then(refuse_gaps)
    topics = [_largest(row, n_words) for row in components]
    together = np.zeros((len(topics), n_words, n_words))
    for chunk in documents.chunks():
        for counts, words in zip(together, topics, strict=True):
            counts += chunk[:, words].T @ chunk[:, words]
    return np.array([_mean_npmi(counts / len(documents)) for counts in together])


def _split_pipeline(model: Any) -> tuple[Any, Any]:
    """The steps before the first that has hidden units, if there are any, and that step."""
    if not isinstance(model, Pipeline):
        return None, model
    check_is_fitted(model)
    for i, (_, step) in enumerate(model.steps):
        if hasattr(step, "components_") or isinstance(step, Stack):
            return model[:i] if i else None, step
    raise ValueError("no step of the pipeline has topics or hidden units; add a TopicModel")


def _word_weights(model: Any) -> Array:
    """A topic model's counts would put the words that are common everywhere first."""
    layer = first_layer(model)
    weights: Array = layer.relevance_ if isinstance(layer, TopicModel) else layer.components_
    return weights


def _list_words(vocabulary: Any) -> list[str]:
    """The words in the order of their columns."""
    if hasattr(vocabulary, "iat") and vocabulary.ndim == 1:  # a pandas Series
        index = vocabulary.index.tolist()
        is_plain = index == list(range(len(index)))
        if not is_plain and all(isinstance(value, Real) for value in vocabulary):
            vocabulary = _by_column(index, vocabulary.tolist())
        elif not is_plain and _are_columns(index):
            raise ValueError(
                "vocabulary is a Series whose index and order give different columns; pass "
                ".to_dict() to go by its index, or .tolist() to go by its order"
            )
    elif isinstance(vocabulary, Mapping):
        vocabulary = _by_column(list(vocabulary), list(vocabulary.values()))
    elif isinstance(vocabulary, str | bytes | Set) or getattr(vocabulary, "ndim", 1) != 1:
        raise ValueError(
            f"vocabulary is a {type(vocabulary).__name__} that gives no column for each word; "
            f"pass a flat list in the columns' order, or a mapping from word to column"
        )
    words = list(vocabulary)
    if gaps := [i for i, word in enumerate(words) if is_missing(word)]:
        raise ValueError(
            f'vocabulary lacks the word of column {gaps[0]}; to read words such as "null" with '
            f"pandas, pass keep_default_na=False"
        )
    return [word.decode() if isinstance(word, bytes) else str(word) for word in words]


def _by_column(keys: list[Any], values: list[Any]) -> list[Any]:
    for words, columns in (keys, values), (values, keys):
        if _are_columns(columns):
            return [words[i] for i in np.argsort(columns)]
    raise ValueError("a vocabulary mapping must take each word to its own column, from 0")


def _are_columns(values: list[Any]) -> bool:
    return all(isinstance(x, Real) for x in values) and sorted(values) == list(range(len(values)))


def _largest(weights: Array, count: int) -> Indices:
    return np.argsort(-weights, kind="stable")[:count]


def _mean_npmi(shares: Array) -> float:
    """`shares` holds the share of documents with both words, and so on its diagonal with each."""
    first, second = np.triu_indices(len(shares), 1)
    both, independent = shares[first, second], shares[first, first] * shares[second, second]
    # Words that are in every document are independent, though the formula gives 0 / 0.
    scores, is_regular = np.where(both > 0, 0.0, -1.0), (both > 0) & (both < 1)
    scores[is_regular] = np.log(independent[is_regular]) / np.log(both[is_regular]) - 1
    return float(scores.mean())
