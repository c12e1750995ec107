"""The topic model, on generated documents whose topics are known."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import log_softmax, logsumexp
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import rbm
from rbm import TopicModel
from rbm._model import topics
from rbm.inspection import coherence, top_words

R = np.random.default_rng(0)
THEMES = R.integers(4, size=400)
CHANCES = np.kron(np.eye(4), np.ones(15)) + 0.05
COUNTS = R.poisson(CHANCES[THEMES] * R.lognormal(0, 0.8, (400, 1)))


@pytest.fixture(scope="module")
def model():
    return TopicModel(4, random_state=0).fit(COUNTS)


def themes_found(model):
    return sorted({int(word) // 15 for word in words} for words in top_words(model, range(60)))


def test_it_finds_the_themes(model):
    assert sorted(map(list, themes_found(model))) == [[0], [1], [2], [3]]
    theme_of_topic = model.components_.argmax(axis=1) // 15
    assert np.mean(theme_of_topic[model.transform(COUNTS).argmax(axis=1)] == THEMES) > 0.95


def test_partial_fit_finds_them_too():
    model = TopicModel(4, random_state=0)
    for rows in np.split(np.tile(COUNTS, (5, 1)), 20):
        model.partial_fit(rows)
    assert sorted(map(list, themes_found(model))) == [[0], [1], [2], [3]]


def test_shares_are_graded_and_sum_to_one(model):
    shares = model.transform(np.vstack([np.zeros(60), 3 * np.arange(60) < 90, COUNTS]))
    assert_allclose(shares.sum(axis=1), 1)
    assert_allclose(shares[0], 0.25)
    assert np.sort(shares[1])[-2] > 0.2


def test_components_are_correlations(model):
    want = np.corrcoef(model.transform(COUNTS).T, COUNTS.T > 0)[:4, 4:]
    assert_allclose(model.components_, np.maximum(want, 0), atol=1e-9)
    assert model.components_.min() > 0


@pytest.mark.parametrize("k", [1, 2])
def test_perplexity_against_enumeration(k, monkeypatch):
    model = TopicModel(4, k=k, n_iter=3, random_state=0).fit(COUNTS)
    sets, use = (
        list(map(list, itertools.combinations(range(4), k))),
        model.transform(COUNTS).mean(0),
    )
    prior = log_softmax([np.log(use[units]).sum() for units in sets])
    W, a = model.machine_.components_, model.machine_.intercept_visible_
    words = log_softmax([a + W[units].sum(axis=0) for units in sets], axis=1)
    want = np.exp(-logsumexp(prior + COUNTS @ words.T, axis=1).sum() / COUNTS.sum())
    assert model.perplexity(sparse.csr_array(COUNTS)) == pytest.approx(want, rel=1e-9)
    assert want < 60 / (1.5 if k == 1 else 1.2)  # the words are equally common
    monkeypatch.setattr(topics, "_MOST_LISTED_SETS", 0)
    assert want <= model.perplexity(COUNTS) < 1.2 * want


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix, np.asfortranarray])
def test_the_container_does_not_matter(model, form):
    other = TopicModel(4, random_state=0).fit(form(COUNTS))
    assert_allclose(other.components_, model.components_, atol=1e-8)


def test_it_is_saved_whole(model, tmp_path):
    model.save(tmp_path / "topics.npz")
    twin = rbm.load(tmp_path / "topics.npz")
    assert_array_equal(twin.transform(COUNTS), model.transform(COUNTS))
    assert_array_equal(twin.components_, model.components_)
    assert twin.perplexity(COUNTS) == model.perplexity(COUNTS)


def test_words_come_through_a_pipeline():
    texts = [" ".join(f"w{i}" for i in np.repeat(np.arange(60), row)) for row in COUNTS]
    steps = CountVectorizer(), TopicModel(4, random_state=0), LogisticRegression()
    pipeline = make_pipeline(*steps).fit(texts, THEMES)
    for topic in top_words(pipeline, weights=True):
        words, weights = zip(*topic, strict=True)
        assert len({int(word[1:]) // 15 for word in words}) == 1
        assert list(weights) == sorted(weights, reverse=True)
    assert coherence(pipeline, texts).min() > 0.3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.transform(-COUNTS), "must hold counts"),
        (lambda model: model.perplexity(-COUNTS), "must hold counts"),
        (lambda model: model.perplexity(0 * COUNTS), "holds no words"),
        (lambda _: TopicModel().fit(-COUNTS), "must hold counts"),
        (lambda _: TopicModel(3, k=3).fit(COUNTS), "leaves no choice"),
    ],
)
def test_refusals(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)


@pytest.mark.parametrize("seed", range(4))
def test_a_small_corpus_gets_its_planted_topics(seed):
    rng, planted = np.random.default_rng(seed), np.arange(40) % 4
    counts = rng.poisson(0.05 + 1.5 * (planted[:, None] == np.arange(32) // 8))
    found = TopicModel(4, random_state=seed).fit_transform(counts).argmax(axis=1)
    assert len(set(found)) == len(set(zip(found, planted, strict=True))) == 4
