"""The topic model: a cardinality RBM on word counts, read the way that topic models are."""

from collections.abc import Mapping
from functools import partial, reduce
from numbers import Integral, Real
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval

from cardinf._runtime.floats import ignoring_float_errors

from ..._data.documents import MOST_DOCUMENTS, Sample, Survey, as_counts, count_blocks
from ..._data.rows import Rows
from ..._distributed.cluster import sharded
from ..._io import topic_file
from ..._io.codec import Saveable
from ..._io.topic_file import Topics
from ..._linalg.arrays import Array, check_size
from ..._model import topic_words
from ..._model.topic_words import Tally
from ..._model.topics import Mixture, as_csr
from ..._training import topic_start
from ..._training.topic_rates import refine
from .. import checks
from ..checks import Seed, check_new_rows, make_generator
from ..features import FeatureMixin
from ..machines.layer import Layer
from ..machines.presets import CaRBM
from . import training
from .seed_words import seed_lists, seed_table

Seeds: TypeAlias = NDArray[np.bool_]  # (words, topics)

_TOPICS_PER_K = 25
# Below both of these on average, rows hold frequencies, which the pseudo-counts would drown.
_LEAST_COUNT, _LEAST_LENGTH = 0.1, 2
_KEPT_START = 0.05  # so that a unit which has lost its documents can still become their topic
_GROWTH = 1.25  # of a stream, after which its topics are learned again


class TopicModel(FeatureMixin, Saveable):
    """Topics from word counts, in the manner of `LatentDirichletAllocation`.

    A cardinality RBM, in which each document turns on exactly `k` hidden units, finds the topics.
    EM then gives each its rates of words and its size, so that a document's shares are proportions.

    Parameters
    ----------
    n_topics : int, default=20
        The number of topics, from 2.
    k : int, optional
        How many of the machine's units a document turns on, which must be fewer than all. By
        default it is one for every 25 topics. It does not limit a document's shares.
    seed_words : list of lists, or dict from topic to list, optional
        For each of some topics, columns that it starts from and keeps: no other topic writes them.
        They are numbers, or the names of a DataFrame's columns.
    n_iter : int, default=6
        The number of the machine's epochs.
    l2 : float, default=1e-4
        The weight of Σw² in the machine's loss.
    warm_start : bool, default=False
        Let `fit` run `n_iter` more epochs from the current topics.
    verbose : int, default=0
        Show a progress bar if positive.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the machine's training, and the sample of a large corpus.

    Attributes
    ----------
    components_ : ndarray of shape (n_topics, n_features)
        How often each topic wrote each word of the training documents, in expectation. A column
        sums to the word's count, and a row to the topic's size in words.
    relevance_ : ndarray of shape (n_topics, n_features)
        How well each word names each topic, by which `rbm.inspection.top_words` ranks them.
    machine_ : CaRBM
        The trained machine. Its `transform` gives sparse codes, which sum to `k`.
    n_iter_ : int
        The number of whole epochs so far.
    n_features_in_ : int
        The number of words seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if the data had any.

    See Also
    --------
    rbm.inspection.top_words, rbm.plots.plot_topics

    References
    ----------
    R. Salakhutdinov and G. Hinton, "Replicated softmax: an undirected topic model", 2009.
    K. Swersky et al., "Cardinality restricted Boltzmann machines", 2012.

    Examples
    --------
    >>> from sklearn.feature_extraction.text import CountVectorizer
    >>> from sklearn.pipeline import make_pipeline
    >>> from rbm.inspection import top_words
    >>> texts = ["cats chase mice", "mice fear cats", "stocks and bonds", "bonds beat stocks"] * 50
    >>> model = make_pipeline(CountVectorizer(), TopicModel(2, random_state=0)).fit(texts)
    >>> sorted(sorted(words) for words in top_words(model, n_words=2))
    [['bonds', 'stocks'], ['cats', 'mice']]
    """

    machine_: CaRBM
    components_: Array
    relevance_: Array
    _topics: Topics
    _mixture: Mixture
    _reads_gaps = False

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_topics": [Interval(Integral, 2, None, closed="left")],
        "k": [Interval(Integral, 1, None, closed="left"), None],
        "seed_words": ["array-like", Mapping, None],
        "n_iter": [Interval(Integral, 0, None, closed="left")],
        "l2": [Interval(Real, 0, None, closed="left")],
        "warm_start": ["boolean"],
        "verbose": ["verbose"],
        "random_state": ["random_state", np.random.Generator],
    }

    def __init__(
        self,
        n_topics: int = 20,
        *,
        k: int | None = None,
        seed_words: Any = None,
        n_iter: int = 6,
        l2: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.n_topics = n_topics
        self.k = k
        self.seed_words = seed_words
        self.n_iter = n_iter
        self.l2 = l2
        self.warm_start = warm_start
        self.verbose = verbose
        self.random_state = random_state

    @ignoring_float_errors
    def fit(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None, *, client: Any = None
    ) -> Self:
        """Learn the topics. After Ctrl-C the model keeps those that it had reached.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_documents, n_features)
            Word counts, as `CountVectorizer` gives.
        y, sample_weight, client
            As for `RBM.fit`.

        Returns
        -------
        self
        """
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        data, seeds, seed = self._check(X, sample_weight, is_more=is_warm)
        layer = self._layer(data, seed, self.machine_ if is_warm else None)
        with sharded(data, client) as rows:
            survey = Survey.of(rows, seed)
            _check_words(survey, seeds)
            self._learn(X, layer, survey, seeds, rows, is_stream=False)
        return self

    @ignoring_float_errors
    def partial_fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Add more documents, in pieces of any size.

        A model that begins this way keeps a sample of the stream, and learns its topics from that
        again each time the stream has grown by a quarter. One from `fit` adjusts those it has. The
        sample is never saved or pickled: a loaded model draws documents from its topics instead.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        self
        """
        is_more = self.__sklearn_is_fitted__()
        data, seeds, seed = self._check(X, sample_weight, is_more=is_more)
        if not is_more:
            layer = self._layer(data, seed, None)
            _check_words(survey := Survey.of(data, seed), None)
            self._learn(X, layer, survey, seeds, data, is_stream=True)
            return self
        # Weights count beside those of the heaviest piece so far.
        topics = self._topics.in_units_of(max(self._topics.unit, data.mean_weight))
        piece = Survey.of(rows := data.thinned(data.mean_weight / topics.unit), seed)
        uses = topics.tally.counts.sum(axis=1) + piece.uses
        tally = topics.tally.join(_tally(self._mixture, rows))
        sample = None
        if topics.is_stream:
            sample = (topics.sample or Sample.generated(topics.tally, seed)).join(piece.sample)
        topics = topics._replace(tally=_exact(tally, uses, seeds), sample=sample)
        if sample is None:
            layer = self._layer(data, seed, self.machine_)
            layer.train_once(data.then(training.damped))
            self._publish(layer.model, topics)
        elif tally.n_documents < _GROWTH * topics.n_learned:
            self._publish(self.machine_, topics)
        else:
            layer, survey = self._layer(data, seed, None), Survey(uses, sample)
            rows = Rows(
                sample.documents, data.dtype, weights=sample.weights, mean_weight=topics.unit
            )
            self._learn(X, layer, survey, seeds, rows, is_stream=True)
        return self

    def transform(self, X: Any) -> Any:
        """The share of each document's words that each topic wrote, in expectation.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_documents, n_features)
            Word counts.

        Returns
        -------
        ndarray of shape (n_documents, n_topics)
            Rows sum to 1, and an empty document has equal shares.
        """
        data = check_new_rows(self, X)
        return self._features(data, partial(_shares, self._mixture))

    @ignoring_float_errors
    def score(self, X: Any, y: Any = None) -> float:
        """Minus the log of `perplexity`; higher is better.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Word counts.
        y : None
            Ignored.

        Returns
        -------
        float
        """
        log_likelihood = n_words = 0.0
        for block, _ in count_blocks(check_new_rows(self, X)):
            log_likelihood += self._mixture.log_likelihood(as_csr(block)).sum()
            n_words += block.data.sum(dtype=np.float64)
        if not n_words:
            raise ValueError("X holds no words, so there is nothing to predict; pass documents")
        return float(log_likelihood / n_words)

    def perplexity(self, X: Any) -> float:
        """exp(-log p(documents) / words): as uncertain as a fair choice among so many words.

        It is the variational bound of `LatentDirichletAllocation`, which errs on the high side,
        without that class's term for the topics' own prior.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_documents, n_features)
            Word counts.

        Returns
        -------
        float
        """
        return float(np.exp(-self.score(X)))

    @property
    def n_iter_(self) -> int:
        """The number of whole epochs so far."""
        return self.machine_.n_iter_

    def __getstate__(self) -> dict[str, Any]:
        """Like a saved file, a pickle holds no documents."""
        state = dict(super().__getstate__())
        if "_topics" in state:
            state["_topics"] = self._topics._replace(sample=None)
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _check(self, X: Any, sample_weight: Any, *, is_more: bool) -> tuple[Rows, Seeds, int]:
        """The rows, the table of seed words, and a random seed."""
        self._validate_params()
        data = checks.check_training_rows(self, X, sample_weight, is_more)
        if is_more and self.n_topics != len(self.components_):
            raise ValueError(
                f"n_topics is {self.n_topics}, but the model has {len(self.components_)}; to "
                f"change it, start again with fit and warm_start=False"
            )
        shape = data.shape[1], self.n_topics
        n_rows = max(*shape, min(len(data), MOST_DOCUMENTS))
        check_size("a table of the topics", (n_rows, self.n_topics), "lower n_topics")
        names = getattr(X, "columns", getattr(self, "feature_names_in_", None) if is_more else None)
        seed = int(make_generator(self.random_state).integers(2**31))
        return data, seed_table(self.seed_words, shape, names), seed

    def _layer(self, data: Rows, seed: int, earlier: CaRBM | None) -> Layer:
        k = self.k or max(1, round(self.n_topics / _TOPICS_PER_K))
        if k >= self.n_topics:
            raise ValueError(f"k={k} leaves no choice among {self.n_topics} topics; lower it")
        template = training.template(self.n_topics, k, self.n_iter, self.l2)
        if earlier is not None:
            template.set_params(sparsity_cost=earlier.sparsity_cost)
        return Layer.following(template, earlier, data.shape[1], None, seed, self.verbose)

    def _learn(
        self, X: Any, layer: Layer, survey: Survey, seeds: Seeds, data: Rows, *, is_stream: bool
    ) -> None:
        """Learn from the sample, and then count the words of all the data."""
        documents, weights = (sample := survey.sample).documents, sample.weights
        damped, salience = training.damped(documents), topic_words.salience(documents)
        boosted = topic_start.seeded_weights(weights, seeded := damped @ seeds.astype(np.float64))
        is_more = is_stream and self.__sklearn_is_fitted__()
        if layer.is_started:
            members = training.responsibilities(layer, damped)
        else:
            labels = topic_start.clusters(damped, boosted, salience, self.n_topics)
            earlier = _shares(self._mixture, documents) if is_more else 0 * seeded
            members = topic_start.memberships(labels, earlier, seeded)
        tally = Tally.given(members, documents, weights, documents.T @ (members * weights[:, None]))
        try:
            codes = training.train(layer, damped, boosted, members)
            codes += _KEPT_START * (members - codes)
            rates, shares = refine(documents, boosted, codes, _allowed(seeds))
            mixture = Mixture.of(rates * (weights * documents.sum(axis=1) @ shares))
            tally = reduce(Tally.join, data.each(partial(_tally, mixture)))
        finally:
            if layer.is_started:
                aptness = topic_words.aptness(documents, salience, tally.correlations())
                state = _exact(tally, survey.uses, seeds), np.maximum(aptness, seeds)
                topics = Topics(*state, data.mean_weight, tally.n_documents, is_stream)
                self._publish(layer.model, topics._replace(sample=sample) if is_stream else topics)
                checks.check_features(self, X, reset=not is_more)

    def _publish(self, machine: CaRBM, topics: Topics) -> None:
        tally, dtype = topics.tally, machine.components_.dtype
        self.machine_, self._topics = machine, topics
        self._mixture = Mixture.of(tally.counts)
        self.components_ = (topics.unit * tally.counts.T).astype(dtype, "C")
        self.relevance_ = (tally.correlations() * topics.aptness).T.astype(dtype, "C")
        self.n_features_in_ = machine.n_features_in_

    def _storable_params(self) -> dict[str, Any]:
        params = super()._storable_params()
        if self.seed_words is not None:
            params["seed_words"] = seed_lists(self.seed_words, self.n_topics)
        return params

    def _export(self) -> dict[str, Any]:
        return {"machine": self.machine_, **topic_file.pack(self._topics)}

    def _restore(self, stored: dict[str, Any]) -> None:
        if not isinstance(machine := stored["machine"], CaRBM):
            raise ValueError("the machine is missing")
        self._publish(machine, topic_file.unpack(stored, *machine.components_.T.shape))


def _check_words(survey: Survey, seeds: Seeds | None) -> None:
    if not len(survey.sample.weights):
        raise ValueError("X holds no words, so there is nothing to learn; pass documents")
    documents = survey.sample.documents
    if documents.data.mean() < _LEAST_COUNT and documents.sum(axis=1).mean() < _LEAST_LENGTH:
        raise ValueError(
            f"X holds values of about {documents.data.mean():.2g}, which are not counts; pass how "
            f"often each word occurs, as CountVectorizer gives"
        )
    if seeds is not None and (lost := seeds.any(axis=0) & (survey.uses @ seeds == 0)).any():
        raise ValueError(
            f"no document holds a seed word of topic {lost.argmax()}; choose words that occur"
        )


def _allowed(seeds: Seeds) -> Seeds:
    """Whether each topic may write each word."""
    allowed: Seeds = seeds | ~seeds.any(axis=1, keepdims=True)
    return allowed


def _exact(tally: Tally, uses: Array, seeds: Seeds) -> Tally:
    """The same with counts that sum to each word's uses, from the topics that may write it."""
    counts, allowed = tally.counts.astype(np.float64), _allowed(seeds)
    has_count = (counts * allowed).any(axis=1, keepdims=True)
    counts = np.where(has_count, counts, counts.sum(axis=0) + 1) * allowed
    return tally._replace(counts=counts / counts.sum(axis=1, keepdims=True) * uses[:, None])


def _shares(mixture: Mixture, block: Any) -> Array:
    return mixture.as_shares(mixture.lengths(as_csr(as_counts(block))))


def _tally(mixture: Mixture, data: Rows) -> Tally:
    zeros = np.zeros((data.shape[1], mixture.n_topics))
    nothing = Tally(zeros, zeros, np.zeros((2, mixture.n_topics)))
    return reduce(Tally.join, (Tally.of(mixture, *part) for part in count_blocks(data)), nothing)
