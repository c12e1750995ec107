"""The topic model beside LDA and NMF, on the same words and by the same measures."""

import copy
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import corpora
from benchmarks.corpora import Corpus
from benchmarks.pages import DOCS
from benchmarks.topic_peers import GibbsLDA, KullbackLeiblerNMF, Peer, TfidfNMF, VariationalLDA
from rbm import TopicModel
from rbm._experiments.runner.tables import table
from rbm.inspection import coherence, top_words
from rbm.plots import plot_topics

# Each model's class, and its seeds on the large corpora.
_MODELS = {
    "`TopicModel`": (TopicModel, 3),
    "NMF on tf-idf": (TfidfNMF, 2),
    "KL-NMF": (KullbackLeiblerNMF, 1),
    "Gibbs LDA": (GibbsLDA, 2),
    "LDA": (VariationalLDA, 1),
}
_SHARING = "`TopicModel`", "KL-NMF", "Gibbs LDA"  # whose shares are meant to be proportions
_COLUMNS = {
    "NPMI": "{:.3f}",
    "NPMI by correlation": "{:.3f}",
    "Diversity": "{:.0%}",
    "Accuracy": "{:.1%}",
    "Perplexity": "{:,.0f}",
    "Training": "{:.1f} s",
    "Agreement": "{:.2f}",
}
_PLANTED = {
    "One topic a document; the largest has 70%": {"largest": 0.7, "concentration": 0},
    "The same, with half the words from a background": {
        "largest": 0.7,
        "concentration": 0,
        "background": 0.5,
    },
    "Mixed": {"concentration": 1},
    "Well mixed": {"concentration": 5},
    "Mixed; the largest has 70%": {"largest": 0.7},
    "Mixed, 30 topics": {"n_topics": 30},
    "8 words a document": {"largest": 0.4, "concentration": 0.5, "length": 8, "n_documents": 5000},
    "1,000 words a document": {"largest": 0.4, "length": 1000, "n_documents": 300},
}
_SKEWED = {  # the numbers of the large group and of the small ones
    "Cars, and four other groups": (7, [0, 4, 12, 17]),
    "Space, and four": (14, [2, 9, 13, 16]),
    "Middle East, and four": (17, [1, 6, 8, 11]),
    "Graphics, and seven": (1, [7, 10, 11, 13, 14, 15, 16]),
}


def _posts(n_words: int = 3000) -> Corpus:
    return corpora.newsgroups(n_words, ENGLISH_STOP_WORDS)


def _seconds(job: Callable[..., Any], *arguments: Any) -> float:
    start = time.process_time()
    job(*arguments)
    return time.process_time() - start


def _ranked_by_correlation(shares: np.ndarray, counts: sparse.csr_matrix) -> Peer:
    """A model whose top words are those whose presence goes best with each topic's share."""
    holds, ranked = (counts > 0).astype(np.float64), TfidfNMF(shares.shape[1], 0)
    rates = np.ravel(holds.mean(axis=0))
    ranked.components_ = (holds.T @ (shares - shares.mean(axis=0))).T
    ranked.components_ /= np.sqrt(rates * (1 - rates) + 1e-12)
    return ranked


def _accuracy(model: Any, shares: np.ndarray, corpus: Corpus) -> float:
    if corpus.train_labels is None:
        return np.nan
    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
    classifier.fit(shares, corpus.train_labels)
    return classifier.score(model.transform(corpus.test), corpus.test_labels)


def _measure(model: Any, corpus: Corpus, reference: Any) -> tuple[list[float], np.ndarray]:
    """The figures, and each training document's largest topic."""
    seconds, shares = _seconds(model.fit, corpus.train), model.transform(corpus.train)
    words = np.ravel(top_words(model, range(corpus.train.shape[1])))
    rankings = model, _ranked_by_correlation(shares, corpus.train)
    figures = [coherence(each, reference).mean() for each in rankings]
    figures += [len(set(words)) / len(words), _accuracy(model, shares, corpus)]
    return [*figures, model.perplexity(corpus.test), seconds], shares.argmax(axis=1)


def _compare(title: str, corpus: Corpus, n_topics: int, reference: Any = None) -> list[str]:
    """Coherence is measured on the reference, by default the held-out documents."""
    reference = corpus.test if reference is None else reference
    TopicModel(n_topics, n_iter=1).fit(corpus.train[:1000])  # compile first
    rows = []
    for name, (cls, n_seeds) in _MODELS.items():
        runs = [
            _measure(cls(n_topics, random_state=seed), corpus, reference) for seed in range(n_seeds)
        ]
        figures, labels = zip(*runs, strict=True)
        agreement = adjusted_rand_score(*labels[:2]) if n_seeds > 1 else np.nan
        cells = zip(_COLUMNS.values(), [*np.mean(figures, axis=0), agreement], strict=True)
        rows.append((name, *("" if np.isnan(x) else form.format(x) for form, x in cells)))
    return [table((title, *_COLUMNS), rows)]


def topics() -> list[str]:
    """Twenty topics of the newsgroups, and their picture."""
    model = TopicModel(20, random_state=0).fit((posts := _posts()).train)
    axes = plot_topics(model, posts.vocabulary, n_words=5, topics=slice(10))
    axes.figure.savefig(DOCS / "topics.png", dpi=100)
    return _compare("Newsgroups, 20 topics", posts, 20)


def many_topics() -> list[str]:
    """Fifty topics of the newsgroups."""
    return _compare("Newsgroups, 50 topics", _posts(), 50)


def long_texts() -> list[str]:
    """The NIPS papers."""
    return _compare("NIPS, 50 topics", corpora.nips(4000, 340), 50)


def short_texts() -> list[str]:
    """The newsgroups, with eight words of each post."""
    posts = _posts()
    return _compare("Eight words a post, 20 topics", corpora.shortened(posts, 8), 20, posts.test)


def _shares(name: str, X: sparse.csr_matrix, n_topics: int, seed: int = 0) -> np.ndarray:
    return _MODELS[name][0](n_topics, random_state=seed).fit(X).transform(X)


def _errors(found: np.ndarray, true: np.ndarray) -> str:
    """The mean total variation and the worst size, under the best matching of the topics."""
    found = found[:, linear_sum_assignment(np.abs(true[..., None] - found[:, None]).sum(0))[1]]
    variation, sizes = np.abs(found - true).sum(axis=1).mean() / 2, (found - true).mean(axis=0)
    return f"{variation:.3f}; {np.abs(sizes).max():.3f}"


def proportions() -> list[str]:
    """Planted corpora, and real ones that are skewed."""
    planted, skewed, posts = [], [], _posts()
    for title, options in _PLANTED.items():
        X, true = corpora.planted(**options)
        planted.append([title, *(_errors(_shares(m, X, true.shape[1]), true) for m in _SHARING)])
    for title, (large, small) in _SKEWED.items():
        X, labels = corpora.skewed(posts, large, small)
        skewed.append([title, *(_information(name, X, labels) for name in _SHARING)])
    return [
        table(("Generated: error in the shares; in a topic's size", *_SHARING), planted),
        table(("70% of one newsgroup: mutual information", *_SHARING), skewed),
    ]


def _information(name: str, X: sparse.csr_matrix, labels: Sequence[int]) -> str:
    found = (_shares(name, X, len(set(labels)), seed).argmax(axis=1) for seed in range(3))
    return f"{np.mean([normalized_mutual_info_score(labels, each) for each in found]):.2f}"


def _stream(model: TopicModel, X: sparse.csr_matrix) -> None:
    for start in range(0, X.shape[0], 10):
        model.partial_fit(X[start : start + 10])


def _interrupted_stream(model: TopicModel, X: Any) -> None:
    """Halfway it loses its sample, as it does when it is saved and loaded."""
    _stream(model, X[: (half := X.shape[0] // 2)])
    vars(model).update(vars(copy.copy(model)))
    _stream(model, X[half:])


def growth() -> list[str]:
    """The newsgroups as a stream, and with ten times the vocabulary."""
    posts, rng, rows = _posts(), np.random.default_rng(0), []
    wide = []
    for X in posts[:2]:  # each use of a word in a post becomes one of ten variants
        columns = 10 * X.indices + rng.integers(10, size=X.nnz)
        wide.append(sparse.csr_matrix((X.data, columns, X.indptr), (X.shape[0], 10 * X.shape[1])))
    variants, more = posts._replace(train=wide[0], test=wide[1]), _posts(30_000)
    shuffled = posts.train[rng.permutation(posts.train.shape[0])]
    TopicModel(20, n_iter=1).fit(posts.train[:1000])  # compile first
    for title, corpus, train, X in [
        ("`fit`, 3,000 words", posts, TopicModel.fit, posts.train),
        ("`fit`, ten variants of each word", variants, TopicModel.fit, variants.train),
        ("`fit`, 30,000 words", more, TopicModel.fit, more.train),
        ("`partial_fit`, ten posts at a time", posts, _stream, shuffled),
        ("The same, saved and loaded halfway", posts, _interrupted_stream, shuffled),
        ("`partial_fit`, one group after another", posts, _stream, posts.train),
    ]:
        seconds = _seconds(train, model := TopicModel(20, random_state=0), X)
        accuracy = _accuracy(model, model.transform(corpus.train), corpus)
        rows.append((title, f"{accuracy:.1%}", f"{seconds:.1f} s"))
    return [table(("Newsgroups, 20 topics", "Accuracy", "Training"), rows)]
