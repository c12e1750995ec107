"""The topic model beside LDA and NMF, on the same words and by the same measures."""

import copy
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.decomposition import NMF, LatentDirichletAllocation
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from benchmarks.corpora import Corpus, newsgroups, nips
from benchmarks.measure import timed
from benchmarks.pages import DOCS
from rbm import TopicModel
from rbm._experiments.runner.tables import table
from rbm.inspection import coherence, top_words
from rbm.plots import plot_topics

_COLUMNS = {
    "NPMI": "{:.3f}",
    "NPMI, own ranking": "{:.3f}",
    "Diversity": "{:.0%}",
    "Accuracy": "{:.1%}",
    "Perplexity": "{:,.0f}",
    "Training": "{:.1f} s",
}


def _correlations(codes: np.ndarray, counts: sparse.csr_matrix) -> np.ndarray:
    """Up to a factor for each topic: `TopicModel`'s ranking of words, for any model's codes."""
    shares, holds = normalize(codes, "l1"), (counts > 0).astype(np.float64)
    rates = np.ravel(holds.mean(axis=0))
    return (holds.T @ (shares - shares.mean(axis=0))).T / np.sqrt(rates * (1 - rates) + 1e-12)


def _perplexity(model: Any, test: sparse.csr_matrix) -> float:
    """For LDA it is the documents' part of its bound, without the term for its topics' prior."""
    if isinstance(model, LatentDirichletAllocation):
        return float(np.exp((model.score(0 * test[:1]) - model.score(test)) / test.sum()))
    return model.perplexity(test) if isinstance(model, TopicModel) else np.nan


def _measure(model: Any, corpus: Corpus) -> list[float]:
    train, test = corpus[:2]
    if isinstance(model, NMF):
        train, test = map(TfidfTransformer().fit(train).transform, (train, test))
    seconds = timed(model.fit, train)[1]
    codes, ranked, accuracy = model.transform(train), copy.copy(model), np.nan
    ranked.components_ = _correlations(codes, corpus.train)
    words = np.ravel(top_words(ranked, range(train.shape[1])))
    if corpus.train_labels is not None:
        classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=200))
        classifier.fit(codes, corpus.train_labels)
        accuracy = classifier.score(model.transform(test), corpus.test_labels)
    scores = [coherence(each, corpus.test).mean() for each in (ranked, model)]
    return [*scores, len(set(words)) / len(words), accuracy, _perplexity(model, test), seconds]


def _save_plot(posts: Corpus) -> None:
    model = TopicModel(20, random_state=0).fit(posts.train)
    axes = plot_topics(model, posts.vocabulary, n_words=5, topics=slice(10))
    axes.figure.savefig(DOCS / "topics.png", dpi=100)


def topics() -> list[str]:
    """Each model's means over its seeds."""
    posts, tables = newsgroups(3000, ENGLISH_STOP_WORDS), []
    for title, corpus, n in [
        ("Newsgroups, 20 topics", posts, 20),
        ("Newsgroups, 50 topics", posts, 50),
        ("NIPS, 50 topics", nips(4000, 340), 50),
    ]:
        runs = {
            "`TopicModel`": [TopicModel(n, random_state=seed) for seed in range(3)],
            "NMF on tf-idf": [NMF(n, random_state=seed) for seed in range(3)],
            "LDA": [LatentDirichletAllocation(n, random_state=0)],
        }
        rows = []
        for name, models in runs.items():
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                means = np.mean([_measure(model, corpus) for model in models], axis=0)
            cells = zip(_COLUMNS.values(), means, strict=True)
            rows.append((name, *("" if np.isnan(x) else form.format(x) for form, x in cells)))
        tables.append(table((title, *_COLUMNS), rows))
    _save_plot(posts)
    return tables
