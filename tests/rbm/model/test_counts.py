"""The replicated softmax, against a list of every sequence of words and every hidden state."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import cardinf as ci
from rbm import DBN, RBM, CaRBM, DBNClassifier
from rbm._model.partition import LogPartition, interpolate_convex
from tests.checks import assert_follows
from tests.rbm.machines import parameters_of
from tests.rbm.oracle import Documents, numerical_gradient

TABLES = [None, ci.potential_table(ci.at_most(1), 3), np.array([-1.0, 0.5, -np.inf, 0.3])]
X = np.array([[2.0, 0, 1, 0], [0, 0, 0, 0], [1, 1, 1, 1], [0, 3, 0, 0], [0, 0, 0, 1]])


def pair(table, scale=0.8, **options):
    r = np.random.default_rng(0)
    parts = [r.normal(0, scale, shape) for shape in [(3, 4), 3, 4]]
    options |= {"visible": "multinomial", "random_state": 0}
    if table is None:
        return Documents(*parts), RBM.from_parameters(*parts, **options)
    return Documents(*parts, table), CaRBM.from_parameters(*parts, potential=table, **options)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csr_matrix])
@pytest.mark.parametrize("table", TABLES)
def test_queries(table, form):
    oracle, model = pair(table)
    assert_allclose(model.transform(form(X)), oracle.hidden_means(X), atol=1e-12)
    assert_allclose(model.log_likelihood(form(X)), oracle.log_likelihood(X), atol=1e-12)
    assert model.log_partition(n_words=3).value == pytest.approx(oracle.log_partition(3))
    logs = -model.free_energy(form(X[[0, 3]])) - oracle.log_partition(3)
    assert_allclose(logs, oracle.log_likelihood(X[[0, 3]]))
    assert_allclose(model.inverse_transform(oracle.hiddens), oracle.word_chances(oracle.hiddens))


@pytest.mark.parametrize("table", TABLES)
def test_annealing_in_both_directions(table):
    oracle, model = pair(table)
    for method in "ais", "reverse_ais":
        logs = model.log_likelihood(X, method=method, n_chains=500, n_temperatures=60)
        assert_allclose(logs, oracle.log_likelihood(X), atol=0.06)


def test_many_lengths_lie_on_a_curve():
    model, counts = pair(TABLES[1], scale=0.3)[1], np.outer(np.arange(40), [1, 0, 1, 0])
    logs = model.log_likelihood(counts, method="ais", n_temperatures=100)
    assert_allclose(logs, model.log_likelihood(counts), atol=0.3)


@pytest.mark.parametrize("seed", range(5))
def test_interpolation_follows_every_bend_of_log_z(seed):
    """Each of 60 independent hidden units switches on at a length of its own."""
    r, asked = np.random.default_rng(seed), []
    slopes, switches = r.uniform(0, 1, 60), r.lognormal(3, 1, 60)
    lengths = np.unique(np.rint(r.lognormal(5, 1.5, 2000)))

    def log_z(n):
        return np.logaddexp(0, slopes * (np.asarray(n)[..., None] - switches)).sum(axis=-1)

    def estimate(n):
        asked.append(n)
        return LogPartition(float(log_z(n)), 0.0, False, 100.0)

    assert_allclose(interpolate_convex(estimate, lengths), log_z(lengths), rtol=0, atol=0.05)
    assert len(set(asked)) == len(asked) < len(lengths) / 4


@pytest.mark.parametrize("table", TABLES)
def test_draws(table):
    oracle, model = pair(table)
    bags, digits = oracle.bags(3), 4 ** np.arange(4)
    law = np.bincount((bags @ digits).astype(int), np.exp(oracle.log_likelihood(bags)))
    assert_follows(model.sample(10_000, n_steps=40, n_words=3) @ digits, law)

    start, clamp = np.tile([1.0, 2, 0, 0], (10_000, 1)), [True, False, False, False]
    law *= np.arange(len(law)) % 4 == 1
    assert_follows(model.gibbs(start, n_steps=40, clamp=clamp) @ digits, law / law.sum())
    assert_array_equal(model.gibbs(X, n_steps=3).sum(axis=1), X.sum(axis=1))


@pytest.mark.parametrize("table", TABLES)
def test_mixed_chains_give_the_likelihoods_gradient(table):
    options = {"learning_rate": 1, "batch_size": 10**6, "l2": 0, "sparsity_target": None}
    oracle, model = pair(table, scale=0.4, center=False, persistent=True, gibbs_steps=15, **options)
    after = parameters_of(model.partial_fit(np.tile(X, (10_000, 1))))
    for new, part in zip(after, (oracle.W, oracle.b, oracle.a), strict=True):
        want = numerical_gradient(lambda: oracle.log_likelihood(X).mean(), part)
        assert_allclose(new - part, want, atol=0.02)


@pytest.mark.parametrize("table", TABLES)
def test_each_word_is_scored_given_the_others(table):
    oracle, model = pair(table)
    want = [
        sum(
            row[i] * np.log(oracle.word_chances(oracle.hidden_means(row - np.eye(4)[[i]]))[0, i])
            for i in np.flatnonzero(row)
        )
        for row in X
    ]
    assert_allclose(model.score_samples(X), want, atol=1e-12)
    many = np.random.default_rng(0).poisson(3, (3000, 4))
    estimate = model.score_samples(many, n_terms=2).mean()
    assert estimate == pytest.approx(model.score(many), rel=0.03)


def corpus(n_documents, seed):
    r = np.random.default_rng(seed)
    chances, labels = np.kron(np.eye(3), np.ones(10)) + 0.1, r.integers(3, size=n_documents)
    return r.poisson(chances[labels] * r.uniform(0.5, 6, (n_documents, 1))), labels


@pytest.mark.parametrize(
    "model",
    [
        RBM(8),
        RBM(8, persistent=True),
        CaRBM(8, k=2, mask_alpha=0.5, l1=1e-4),
        CaRBM(8, k=1, gibbs_steps=2),
    ],
)
def test_training_beats_the_words_frequencies(model):
    (train, _), (test, _) = corpus(300, 0), corpus(100, 1)
    model.set_params(visible="multinomial", n_iter=10, random_state=0).fit(train)
    unigram = (test @ np.log(train.sum(axis=0) / train.sum())).mean()
    assert model.score(test) > unigram + 0.3 * test.sum(axis=1).mean()


def test_networks_read_counts():
    (train, y), (test, labels) = corpus(300, 0), corpus(100, 1)
    layers = [RBM(8, visible="multinomial", n_iter=3, persistent=True), RBM(6, n_iter=3)]
    model = DBNClassifier(layers, n_iter=20, random_state=0).fit(sparse.csr_array(train), y)
    assert model.score(test, labels) > 0.95
    draws = DBN(layers, random_state=0).fit(train).sample(5, n_steps=5, n_words=40)
    assert draws.sum(axis=1).tolist() == [40] * 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.fit(-X), "must hold counts"),
        (lambda model: model.log_likelihood(X / 2), "not counts"),
        (lambda model: model.log_likelihood(X, 3.0), "one length only"),
        (lambda model: model.log_partition(), "pass n_words"),
        (lambda model: model.impute(X), "cannot read or impute"),
        (lambda _: RBM(2, n_iter=0).fit(X > 0).sample(n_words=3), "pass n_words for them alone"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(pair(None)[1])
