"""The topic model: a cardinality RBM on word counts, read the way that topic models are."""

from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval

from cardinf._runtime.floats import ignoring_float_errors

from .._data.rows import Rows
from .._distributed.cluster import sharded
from .._io.codec import Saveable, checked_array
from .._linalg.arrays import Array
from .._model import topics
from .._model.machine import Machine
from .._model.units import Bounds
from .._training.clusters import topic_weights
from . import checks
from .checks import Seed, check_new_rows, make_generator
from .features import FeatureMixin
from .layer import Layer
from .presets import CaRBM

_SPARSITY_COST, _TOPICS_PER_K = 3.0, 25


class TopicModel(FeatureMixin, Saveable):
    """Topics from word counts, in the manner of `LatentDirichletAllocation`.

    It is a replicated softmax in which each document turns on exactly `k` hidden units, one for
    each of its topics. Repeats of a word are damped and long documents scaled down, so that no
    word and no document dominates.

    Parameters
    ----------
    n_topics : int, default=20
        The number of topics, from 2.
    k : int, optional
        How many topics write each document together, which must be fewer than all. By default it is
        one for every 25 topics. More give a lower perplexity, and topics that overlap more.
    n_iter : int, default=15
        The number of epochs.
    l2 : float, default=1e-4
        The weight of Σw² in the loss. More gives broader topics of commoner words.
    warm_start : bool, default=False
        Let `fit` run `n_iter` more epochs from the current topics.
    verbose : int, default=0
        Show a progress bar if positive.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the start, the shuffling and the samples.

    Attributes
    ----------
    components_ : ndarray of shape (n_topics, n_features)
        How strongly each word goes with each topic: the correlation, over the training documents,
        between holding the word and the topic's share. It is just above 0 where that is negative.
    machine_ : CaRBM
        The trained machine, whose own `components_` are the weights.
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
    _together: Array  # as `topics.tally` gives
    _reads_gaps = False

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_topics": [Interval(Integral, 2, None, closed="left")],
        "k": [Interval(Integral, 1, None, closed="left"), None],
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
        n_iter: int = 15,
        l2: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: Seed = None,
    ) -> None:
        self.n_topics = n_topics
        self.k = k
        self.n_iter = n_iter
        self.l2 = l2
        self.warm_start = warm_start
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None, *, client: Any = None
    ) -> Self:
        """Learn the topics. After Ctrl-C the model keeps every step taken.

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
        layer, data = self._prepare(X, sample_weight, is_more=is_warm)
        with sharded(replace(data, prepare=topics.for_training), client) as rows:
            self._start(layer, rows)
            try:
                layer.train(rows, None, type(self).__name__)
            finally:
                self._adopt(layer, replace(rows, prepare=None), 0.0)
                checks.check_features(self, X, reset=True)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Pass once over more documents, carrying on from the current topics.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        self
        """
        is_more = self.__sklearn_is_fitted__()
        layer, data = self._prepare(X, sample_weight, is_more=is_more)
        self._start(layer, rows := replace(data, prepare=topics.for_training))
        share = layer.train_once(rows)
        # The shares that earlier topics gave count for less and less.
        kept = 1 - share * 3 / (self.n_iter_ + 3) if is_more else 0.0
        self._adopt(layer, data.thinned(share), kept * self._together if kept else 0.0)
        checks.check_features(self, X, reset=not is_more)
        return self

    def transform(self, X: Any) -> Any:
        """Each document's shares of the topics.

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
        return self._features(data, partial(topics.shares, Layer(self.machine_).machine(data)))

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
        data = replace(check_new_rows(self, X), dtype=np.float64)
        machine = Layer(self.machine_).machine(data)
        mixture = topics.Mixture.of(machine, self._together[:, 0])
        log_likelihood = data.mean_of(mixture.log_likelihood)
        if not (n_words := float(data.lengths(machine.visible).mean())):
            raise ValueError("X holds no words, so there is nothing to predict; pass documents")
        return log_likelihood / n_words

    def perplexity(self, X: Any) -> float:
        """exp(-log p(documents) / words): as uncertain as a fair choice among so many words.

        Each document is taken to choose a set of `k` topics, and to draw all its words from that
        set's softmax. The sum over sets is exact if there are at most 65,536 of them, and otherwise
        a bound that errs on the high side, as that of `LatentDirichletAllocation` does.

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _prepare(self, X: Any, sample_weight: Any, *, is_more: bool) -> tuple[Layer, Rows]:
        self._validate_params()
        data = checks.check_training_rows(self, X, sample_weight, is_more)
        k = self.k or max(1, round(self.n_topics / _TOPICS_PER_K))
        if k >= self.n_topics:
            raise ValueError(f"k={k} leaves no choice among {self.n_topics} topics; lower it")
        template = CaRBM(
            self.n_topics,
            potential=Bounds(k, k),
            visible="multinomial",
            n_iter=self.n_iter,
            l2=self.l2,
            sparsity_cost=_SPARSITY_COST,
        )
        seed = int(make_generator(self.random_state).integers(2**31))
        earlier = self.machine_ if is_more else None
        return Layer.following(template, earlier, data.shape[1], None, seed, self.verbose), data

    @ignoring_float_errors
    def _start(self, layer: Layer, rows: Rows) -> None:
        if not layer.is_started:
            layer.start(rows, partial(topic_weights, rows, self.n_topics))

    @ignoring_float_errors
    def _adopt(self, layer: Layer, data: Rows, earlier: Array | float) -> None:
        tallies = data.each(partial(_tally, layer.machine()))
        self._publish(layer.model, sum(tallies, np.asarray(earlier)))

    def _publish(self, machine: CaRBM, together: Array) -> None:
        self.machine_, self._together = machine, together
        self.components_ = topics.correlations(together).astype(machine.components_.dtype)
        self.n_features_in_ = machine.n_features_in_

    def _export(self) -> dict[str, Any]:
        return {"machine": self.machine_, "together": self._together, "ranks": self.components_}

    def _restore(self, stored: dict[str, Any]) -> None:
        if not isinstance(machine := stored["machine"], CaRBM):
            raise ValueError("the machine is missing")
        n_topics, n_words = shape = machine.components_.shape
        self._publish(machine, checked_array(stored, "together", (n_topics, n_words + 2)))
        self.components_ = checked_array(stored, "ranks", shape)


def _tally(machine: Machine, data: Rows) -> Array:
    n_words, n_topics = machine.parameters.weights.shape
    parts = (topics.tally(machine, data.block(rows), w) for rows, w in data.weighted_blocks())
    return sum(parts, np.zeros((n_topics, n_words + 2)))
