"""The topic model, on generated documents whose topics are known."""

import itertools
import pickle
from copy import copy

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln, logsumexp, psi
from sklearn.base import clone
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import rbm
from rbm import TopicModel
from rbm._data import documents
from rbm._data.rows import Rows
from rbm._estimators.topics import training
from rbm._model.topics import Mixture, as_csr
from rbm._training.cd import Trainer
from rbm.inspection import coherence, top_words

R = np.random.default_rng(0)
THEMES = R.integers(4, size=400)
CHANCES = np.kron(np.eye(4), np.ones(15)) + 0.05
COUNTS = R.poisson(CHANCES[THEMES] * R.lognormal(0, 0.8, (400, 1)))
SIZES = np.array([0.6, 0.1, 0.1, 0.1, 0.1])
OWNERS = np.repeat(np.arange(5), (2000 * SIZES).astype(int))
SKEWED = R.multinomial(60, np.kron(np.eye(5), np.full(40, 1 / 40))[OWNERS])


@pytest.fixture(scope="module")
def model():
    return TopicModel(4, random_state=0).fit(COUNTS)


@pytest.fixture(scope="module")
def skewed():
    return TopicModel(5, random_state=0).fit(SKEWED)


def themes_found(model):
    return sorted(sorted({int(w) // 15 for w in words}) for words in top_words(model, range(60)))


def planted(sizes, concentration, n_documents, length, n_words=400):
    """Counts, and each document's true shares."""
    rng = np.random.default_rng(1)
    rates = rng.dirichlet(np.full(n_words, 0.05), len(sizes))
    shares = rng.dirichlet(concentration * np.asarray(sizes), n_documents)
    return rng.multinomial(length, shares @ rates), shares, rates


def matched(found, true):
    return found[:, linear_sum_assignment(np.abs(true[..., None] - found[:, None]).sum(axis=0))[1]]


def test_it_finds_the_themes(model):
    assert themes_found(model) == [[0], [1], [2], [3]]
    theme_of_topic = model.components_.argmax(axis=1) // 15
    assert np.mean(theme_of_topic[model.transform(COUNTS).argmax(axis=1)] == THEMES) > 0.95


def test_a_large_topic_has_its_size_and_all_its_documents(skewed):
    shares = matched(skewed.transform(SKEWED), np.eye(5)[OWNERS])
    assert_allclose(shares.mean(axis=0), SIZES, atol=0.002)
    assert_array_equal(shares.argmax(axis=1), OWNERS)
    assert_allclose(np.sort(skewed.components_.sum(axis=1)), 120_000 * SIZES[::-1], rtol=0.01)


@pytest.mark.parametrize("length", [10, 100, 10**8])
@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 0), (2, 3)])
def test_a_mixed_document_of_any_length_gets_its_proportions(skewed, length, first, second):
    X = np.zeros((1, 200))
    X[0, 40 * first : 40 * first + 7] = X[0, 40 * second : 40 * second + 3] = length / 10
    topics = skewed.components_[:, [40 * first, 40 * second]].argmax(axis=0)
    assert_allclose(skewed.transform(X)[0, topics], [0.7, 0.3], atol=0.003)


@pytest.mark.parametrize(
    ("sizes", "concentration", "n_documents", "length"),
    [
        ([0.7, 0.1, 0.1, 0.1], 1, 1000, 80),
        ([0.2] * 5, 3, 1000, 80),
        ([0.4, 0.3, 0.2, 0.1], 1, 300, 2000),
        ([0.4, 0.3, 0.2, 0.1], 0.2, 3000, 8),
    ],
)
def test_mixed_corpora_beside_the_true_posterior(sizes, concentration, n_documents, length):
    """The oracle knows the rates and the prior, and averages over draws from it."""
    X, true, rates = planted(sizes, concentration, n_documents, length)
    shares = matched(TopicModel(len(sizes), random_state=0).fit_transform(X), true)
    draws = np.random.default_rng(2).dirichlet(concentration * np.asarray(sizes), 4000)
    logs = X @ np.log(draws @ rates + 1e-300).T
    best = np.exp(logs - logsumexp(logs, axis=1, keepdims=True)) @ draws
    errors = [np.abs(each - true).sum(axis=1).mean() / 2 for each in (shares, best)]
    assert errors[0] < errors[1] + 0.02
    assert_allclose(shares.mean(axis=0), true.mean(axis=0), atol=0.03)


def test_shares_sum_to_one_and_are_equal_without_words(model):
    shares = model.transform(np.vstack([np.zeros(60), COUNTS]))
    assert_allclose(shares.sum(axis=1), 1)
    assert_allclose(shares[0], 0.25)


def test_among_many_topics_a_document_is_mostly_a_few():
    X, true, _ = planted(np.full(88, 1 / 88), 0.5, 2000, 50, 1500)
    model = TopicModel(88, random_state=0).fit(X)
    assert model.transform(X).max(axis=1).mean() == pytest.approx(true.max(axis=1).mean(), abs=0.1)
    assert_allclose(model.machine_.transform(X).sum(axis=1), 4)


def test_two_seeds_agree():
    X = planted([0.3, 0.2, 0.2, 0.1, 0.1, 0.05, 0.05], 2, 800, 40)[0]
    labels = (TopicModel(7, random_state=seed).fit_transform(X).argmax(axis=1) for seed in (0, 1))
    assert adjusted_rand_score(*labels) > 0.95


def test_components_are_expected_counts(model):
    assert_allclose(model.components_.sum(axis=0), COUNTS.sum(axis=0))
    lengths = COUNTS.sum(axis=1) @ model.transform(COUNTS)
    assert_allclose(model.components_.sum(axis=1), lengths, rtol=0.01)
    weights = 3.0 * (np.arange(400) % 3)
    weighted = clone(model).fit(COUNTS, sample_weight=weights)
    assert_allclose(weighted.components_.sum(axis=0), weights @ COUNTS)


def test_the_bound_against_enumeration():
    counts = np.random.default_rng(0).gamma(0.3, 300, (6, 3))
    mixture, words = Mixture.of(counts), [0, 0, 2, 3, 5]
    rates, prior = mixture.rates[:, :3], mixture.prior[:3] / mixture.prior.sum()
    terms = [
        np.log(rates[words, topics]).sum()
        + (gammaln(prior + np.bincount(topics, minlength=3)) - gammaln(prior)).sum()
        - gammaln(1 + len(words))
        for topics in itertools.product(range(3), repeat=len(words))
    ]
    [bound, empty] = mixture.log_likelihood(as_csr(np.array([[2, 0, 1, 1, 0, 1], [0] * 6])))
    assert max(terms) - 1e-5 <= bound <= logsumexp(terms)
    assert empty == 0


def test_perplexity_is_that_of_lda_with_the_same_topics():
    counts = 1e6 * CHANCES.T  # so that their own uncertainty, which LDA includes, is nothing
    lda = LatentDirichletAllocation(4, max_iter=1, mean_change_tol=1e-6).fit(COUNTS)
    lda.components_ = counts.T
    lda.exp_dirichlet_component_ = np.exp(psi(counts.T) - psi(counts.sum(axis=0))[:, None])
    want = lda.score(COUNTS) - lda.score(0 * COUNTS[:1])
    assert Mixture.of(counts).log_likelihood(as_csr(COUNTS)).sum() == pytest.approx(want, rel=1e-3)


def test_perplexity_is_smooth_and_chooses_the_number_of_topics():
    X = planted(np.full(10, 0.1), 1, 1500, 60)[0]
    found = {
        n: TopicModel(n, random_state=0).fit(X[:1200]).perplexity(sparse.csr_array(X[1200:]))
        for n in (6, 9, 10, 11, 20, 37, 38)
    }
    assert min(found, key=found.get) in (10, 11)
    assert found[6] > found[9] > found[10] < found[20] < found[37]
    assert found[38] == pytest.approx(found[37], rel=0.04)


def test_top_words_pass_over_common_words_and_signatures():
    """Words 60 to 64 are everywhere, and 65 to 74 are under most documents of one theme."""
    rng = np.random.default_rng(0)
    is_signed = (THEMES == 0) & (rng.random(400) < 0.6)
    X = np.c_[COUNTS, rng.poisson(4, (400, 5)), np.tile(is_signed[:, None], 10)]
    assert max(map(int, np.ravel(top_words(TopicModel(4, random_state=0).fit(X), range(75))))) < 60


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix, np.asfortranarray])
def test_the_container_does_not_matter(model, form):
    other = TopicModel(4, random_state=0).fit(form(COUNTS))
    assert_allclose(other.components_, model.components_, atol=1e-8)


@pytest.mark.parametrize("has_client", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_large_corpus_is_sampled_from_all_its_chunks(has_client, request, monkeypatch):
    monkeypatch.setattr(documents, "MOST_DOCUMENTS", 500)
    X = da.from_array(np.repeat(SKEWED, 3, axis=0), (2048, -1))  # sorted by topic
    model = TopicModel(5, random_state=0).fit(
        X, client=request.getfixturevalue("client") if has_client else None
    )
    assert_allclose(model.components_.sum(axis=0), 3 * SKEWED.sum(axis=0))
    shares = matched(model.transform(X).compute(scheduler="sync")[::3], np.eye(5)[OWNERS])
    assert_allclose(shares.mean(axis=0), SIZES, atol=0.002)


@pytest.mark.parametrize("limit", [("MOST_DOCUMENTS", 300), ("_MOST_ENTRIES", 10_000)])
def test_a_sample_stands_for_weighted_documents(limit, monkeypatch):
    monkeypatch.setattr(documents, *limit)
    weights = np.where(np.arange(2000) == 1999, 500.0, 1.0)
    data = Rows(SKEWED, np.float64, weights=weights)
    samples = [documents.Survey.of(data, seed).sample for seed in range(30)]
    assert all(250 < len(each.weights) < 340 and each.weights[-1] == 500 for each in samples)
    uses = np.mean([each.weights @ each.documents for each in samples], axis=0)
    assert_allclose(*(x.reshape(5, 40).sum(axis=1) for x in (uses, weights @ SKEWED)), rtol=0.1)


def test_a_wide_vocabulary_keeps_its_small_topics(monkeypatch):
    monkeypatch.setattr(training, "_MOST_WORDS", 30)  # fewer than the large topic has
    shares = TopicModel(5, random_state=0).fit_transform(SKEWED)
    assert adjusted_rand_score(shares.argmax(axis=1), OWNERS) == 1


def test_the_machine_of_a_wide_vocabulary_reads_all_of_it(monkeypatch, tmp_path):
    monkeypatch.setattr(training, "_MOST_WORDS", 120)
    model = TopicModel(5, n_iter=2, warm_start=True, random_state=0).fit(SKEWED).fit(SKEWED)
    assert model.n_iter_ == len(model.machine_.history_["active_units"]) == 4
    model.save(tmp_path / "topics.npz")
    machine = rbm.load(tmp_path / "topics.npz").machine_
    assert adjusted_rand_score(machine.transform(SKEWED).argmax(axis=1), OWNERS) == 1
    assert adjusted_rand_score(machine.components_.argmax(axis=0), np.arange(200) // 40) == 1


@pytest.mark.parametrize("order", [np.arange(400), np.argsort(THEMES)], ids=["mixed", "sorted"])
def test_a_stream_in_small_pieces_finds_the_themes(order):
    model = TopicModel(4, random_state=0)
    for rows in np.split(COUNTS[order], 80):
        model.partial_fit(rows)
    assert themes_found(model) == [[0], [1], [2], [3]]
    assert_allclose(model.components_.sum(axis=0), COUNTS.sum(axis=0))


def test_a_stream_keeps_the_numbers_of_its_topics(monkeypatch):
    monkeypatch.setattr(documents, "MOST_DOCUMENTS", 100)
    model = TopicModel(4, random_state=0).partial_fit(COUNTS[:100])
    before = model.components_.argmax(axis=1) // 15
    for rows in np.split(COUNTS[100:], 3):
        assert_array_equal(model.partial_fit(rows).components_.argmax(axis=1) // 15, before)


@pytest.mark.parametrize("begin", [TopicModel.fit, TopicModel.partial_fit])
def test_pieces_count_by_their_weights(begin):
    model = begin(TopicModel(4, random_state=0), COUNTS)
    before = model.components_
    model.partial_fit(COUNTS[:, ::-1], sample_weight=1e-9).partial_fit(0 * COUNTS)
    assert_allclose(model.components_, before, atol=1e-5)
    model.partial_fit(COUNTS[THEMES == 0], sample_weight=4)
    want = (1 + 4 * (THEMES == 0)) @ COUNTS
    assert_allclose(model.components_.sum(axis=0), want, rtol=1e-6)
    assert themes_found(model) == [[0], [1], [2], [3]]


@pytest.mark.parametrize("seed_words", [[[50], [], [3, 4]], {2: {3, 4}, 0: np.array([50])}])
def test_seed_words_choose_the_topics_and_stay_in_them(seed_words, tmp_path):
    TopicModel(4, seed_words=seed_words, random_state=0).fit(COUNTS).save(tmp_path / "topics.npz")
    model = rbm.load(tmp_path / "topics.npz").partial_fit(COUNTS)
    assert_array_equal(model.components_[[0, 2]].argmax(axis=1) // 15, [3, 0])
    assert_allclose(model.components_[[0, 2, 2], [50, 3, 4]], 2 * COUNTS.sum(axis=0)[[50, 3, 4]])
    assert themes_found(model) == [[0], [1], [2], [3]]


def test_a_seed_wins_a_topic_for_a_theme_that_would_get_none():
    X = pd.DataFrame(SKEWED[:1830]).add_prefix("w")  # the last theme has 30 documents
    model = TopicModel(4, seed_words=[["w170"]], random_state=0).fit(X)
    assert top_words(model)[0][0] == "w170"
    assert {int(word[1:]) // 40 for word in top_words(model)[0]} == {4}
    assert model.transform(X)[1800:, 0].min() > 0.99


@pytest.mark.parametrize("begin", [TopicModel.fit, TopicModel.partial_fit])
def test_it_is_saved_whole(begin, tmp_path):
    """A copy of a stream, like its file, lacks the sample."""
    (model := copy(begin(TopicModel(4, random_state=0), COUNTS))).save(tmp_path / "topics.npz")
    twin = rbm.load(tmp_path / "topics.npz")
    for rows in COUNTS[:10], COUNTS:
        assert_array_equal(twin.transform(COUNTS), model.transform(COUNTS))
        assert_array_equal(twin.relevance_, model.relevance_)
        assert twin.perplexity(COUNTS) == model.perplexity(COUNTS)
        assert_array_equal(twin.partial_fit(rows).components_, model.partial_fit(rows).components_)


def test_no_file_or_pickle_of_a_stream_holds_its_documents(tmp_path):
    X = COUNTS.astype(float)
    X[7, 3] = secret = 3.0123456789
    (model := TopicModel(4, random_state=0).partial_fit(X)).save(tmp_path / "topics.npz")
    for content in (tmp_path / "topics.npz").read_bytes(), pickle.dumps(model):
        assert np.float64(secret).tobytes() not in content
    assert secret in model._topics.sample.documents.data


@pytest.mark.parametrize("scale", [1, 0.3, 1e4])
def test_a_loaded_stream_keeps_its_themes_and_finds_late_ones(scale, tmp_path):
    model, path = TopicModel(4, random_state=0), tmp_path / "topics.npz"
    for theme in range(4):
        model.partial_fit(scale * COUNTS[theme == THEMES]).save(path)
        model = rbm.load(path)
    assert sorted(model.components_.argmax(axis=1) // 15) == [0, 1, 2, 3]
    assert_allclose(model.components_.sum(axis=0), scale * COUNTS.sum(axis=0))


def test_an_interrupted_fit_keeps_its_topics(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "run_epoch", interrupt)
    with pytest.raises(KeyboardInterrupt):
        (model := TopicModel(4, random_state=0)).fit(COUNTS)
    assert themes_found(model) == [[0], [1], [2], [3]]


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
    "X", [[[3]], [[1, 2]] * 9, np.eye(3), 0.3 * COUNTS[:9], 1e9 * np.eye(9, dtype=np.float32)]
)
def test_awkward_corpora_give_finite_answers(X):
    model = TopicModel(6, random_state=0).fit(X)
    assert_allclose(model.transform(X).sum(axis=1), 1, rtol=1e-6)
    assert_allclose(model.components_.sum(axis=0), np.sum(X, axis=0), rtol=1e-6)
    assert np.isfinite([model.score(X), *model.relevance_.flat]).all()


def seeded(seed_words, X=COUNTS):
    return lambda _: TopicModel(4, seed_words=seed_words).fit(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.transform(-COUNTS), "must hold counts"),
        (lambda model: model.perplexity(-COUNTS), "must hold counts"),
        (lambda model: model.perplexity(0 * COUNTS), "holds no words"),
        (lambda _: TopicModel().fit(-COUNTS), "must hold counts"),
        (lambda _: TopicModel().fit(0 * COUNTS), "holds no words"),
        (lambda _: TopicModel().fit(1e-6 * COUNTS), "not counts"),
        (lambda _: TopicModel().partial_fit(SKEWED / 60), "not counts"),
        (lambda _: TopicModel(3, k=3).fit(COUNTS), "leaves no choice"),
        (lambda _: TopicModel(10**8).fit(COUNTS), "lower n_topics"),
        (lambda model: copy(model).set_params(n_topics=5).partial_fit(COUNTS), "start again"),
        (seeded([[1]] * 5), "run from 0 to 3"),
        (seeded({"sport": [1]}), "run from 0 to 3"),
        (seeded([1, 2]), "a list of words for each"),
        (seeded([[60]]), "numbers from 0 to 59"),
        (seeded([[-1]]), "numbers from 0 to 59"),
        (seeded([["goal"]]), "vocabulary_"),
        (seeded([[0]], COUNTS * (np.arange(60) > 0)), "choose words that occur"),
    ],
)
def test_refusals(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)


@pytest.mark.parametrize("seed", range(4))
def test_a_small_corpus_gets_its_planted_topics(seed):
    rng, themes = np.random.default_rng(seed), np.arange(40) % 4
    counts = rng.poisson(0.05 + 1.5 * (themes[:, None] == np.arange(32) // 8))
    found = TopicModel(4, random_state=seed).fit_transform(counts).argmax(axis=1)
    assert len(set(found)) == len(set(zip(found, themes, strict=True))) == 4
