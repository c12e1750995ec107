"""Other topic models, behind `TopicModel`'s methods: `transform` gives shares."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.decomposition import NMF, LatentDirichletAllocation
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from benchmarks.inputs import require
from rbm._model.topics import Mixture, as_csr

_SWEEPS, _INFERENCE_SWEEPS = 300, 50


class Peer(BaseEstimator):
    """Its `components_` are counts of words, unless it says otherwise."""

    components_: np.ndarray

    def __init__(self, n_topics: int, random_state: int) -> None:
        self.n_topics, self.random_state = n_topics, random_state

    def perplexity(self, X: sparse.csr_matrix) -> float:
        """By the bound that `TopicModel` uses."""
        logs = Mixture.of(self.components_.T).log_likelihood(as_csr(X))
        return float(np.exp(-logs.sum() / X.sum()))


class KullbackLeiblerNMF(Peer):
    """NMF of the counts under a Poisson likelihood."""

    def fit(self, X: sparse.csr_matrix) -> Self:
        """Factorise."""
        options = {"solver": "mu", "beta_loss": "kullback-leibler"}
        self.model_ = NMF(self.n_topics, random_state=self.random_state, **options)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            amounts = self.model_.fit_transform(X)
        self.components_ = amounts.sum(axis=0)[:, None] * self.model_.components_
        return self

    def transform(self, X: sparse.csr_matrix) -> np.ndarray:
        """Each component's share of the reconstruction."""
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return normalize(self.model_.transform(X) * self.model_.components_.sum(axis=1), "l1")


class TfidfNMF(KullbackLeiblerNMF):
    """NMF of tf-idf weights by least squares, as scikit-learn's own example has it."""

    def fit(self, X: sparse.csr_matrix) -> Self:
        """Factorise."""
        self.weights_ = TfidfTransformer().fit(X)
        self.model_ = NMF(self.n_topics, random_state=self.random_state)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.components_ = self.model_.fit(self.weights_.transform(X)).components_
        return self

    def transform(self, X: sparse.csr_matrix) -> np.ndarray:
        """Each component's share of the reconstruction."""
        return super().transform(self.weights_.transform(X))

    def perplexity(self, X: sparse.csr_matrix) -> float:
        """It has no model of counts."""
        return np.nan


class GibbsLDA(Peer):
    """tomotopy's collapsed Gibbs sampler, which also learns the topics' sizes."""

    def fit(self, X: sparse.csr_matrix) -> Self:
        """Sample on one thread."""
        self.model_ = model = require("tomotopy").LDAModel(k=self.n_topics, seed=self.random_state)
        for words in filter(None, _word_lists(X)):
            model.add_doc(words)
        model.train(_SWEEPS, workers=1)
        rates = np.array([model.get_topic_word_dist(topic) for topic in range(self.n_topics)])
        self.components_ = np.zeros((self.n_topics, X.shape[1]))
        columns = [int(word) for word in model.used_vocabs]
        self.components_[:, columns] = rates * model.get_count_by_topics()[:, None]
        return self

    def transform(self, X: sparse.csr_matrix) -> np.ndarray:
        """Equal shares for a document with no known word."""
        known = set(self.model_.used_vocabs)
        lists = [[word for word in words if word in known] for words in _word_lists(X)]
        documents = [self.model_.make_doc(words) for words in lists if words]
        shares = np.full((len(lists), self.n_topics), 1 / self.n_topics)
        shares[[*map(bool, lists)]] = self.model_.infer(documents, _INFERENCE_SWEEPS, workers=1)[0]
        return shares


class VariationalLDA(Peer):
    """scikit-learn's `LatentDirichletAllocation`."""

    def fit(self, X: sparse.csr_matrix) -> Self:
        """With its defaults."""
        self.model_ = LatentDirichletAllocation(self.n_topics, random_state=self.random_state)
        self.components_ = self.model_.fit(X).components_
        return self

    def transform(self, X: sparse.csr_matrix) -> Any:
        """Its posterior means."""
        return self.model_.transform(X)


def _word_lists(X: sparse.csr_matrix) -> list[list[str]]:
    words = np.repeat(X.indices, X.data.astype(int)).astype(str)
    ends = np.ravel(X.sum(axis=1)).astype(int).cumsum()
    return [part.tolist() for part in np.split(words, ends[:-1])]
