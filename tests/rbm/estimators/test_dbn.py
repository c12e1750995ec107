"""Greedy stacks, and their fine-tuning."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer

import cardinf as ci
from rbm import DBN, MSRRBM, RBM, CaRBM, DBNClassifier, SpRBM
from rbm._model.units import BernoulliUnits, CardinalityUnits
from rbm._training import finetune
from rbm._training.network import Network
from rbm._training.optimizers import Adam, Momentum
from tests.checks import assert_follows
from tests.rbm.machines import DIGITS, FEW, LABELS, parameters_of
from tests.rbm.oracle import Joint, all_states, numerical_gradient, state_numbers

X, Y = DIGITS[:600], LABELS[:600]


def classifier(**options):
    layers = [RBM(30, n_iter=10, batch_size=20), CaRBM(20, k=5, n_iter=10, batch_size=20)]
    return DBNClassifier(layers, **{"random_state": 0} | options)


def test_a_stack_is_its_layers_trained_in_turn():
    layers = [cls(9 - i, n_iter=2, random_state=i) for i, cls in enumerate([SpRBM, CaRBM, MSRRBM])]
    layers[2].binarize = 0.1
    network, features = DBN(layers).fit(sparse.csr_array(FEW)), FEW
    assert not any(hasattr(layer, "components_") for layer in layers)
    for layer, trained in zip(layers, network.layers_, strict=True):
        features = layer.fit_transform(features)
        assert_allclose(trained.components_, layer.components_, rtol=0, atol=1e-12)
    assert_allclose(network.transform(FEW), features, rtol=0, atol=1e-12)


def test_samples_follow_the_top_layer_and_then_the_directed_one():
    layers = [CaRBM(3, k=2, n_iter=0, init_scale=2), RBM(2, n_iter=0, init_scale=1.5)]
    network = DBN(layers, random_state=0).fit(FEW[:, 20:23])
    lower, top = (Joint(*parameters_of(layer)) for layer in network.layers_)
    on = lower.visible_means()[:, None]
    down = np.where(all_states(3), on, 1 - on).prod(axis=2)
    law = np.exp(top.log_likelihood(top.visibles)) @ down
    assert_follows(state_numbers(network.sample(20_000, n_steps=30)), law)


def test_nested_arguments():
    shared = CaRBM(8)
    network = DBN([shared, shared]).set_params(layers__0__k=5, layers__1=RBM(3), layers__1__l1=0.5)
    params = clone(network).get_params()
    assert (params["layers__0__k"], params["layers__1__l1"], shared.k) == (5, 0.5, None)
    with pytest.raises(ValueError, match="layers__2__k names no layer"):
        network.set_params(layers__2__k=1)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "non-empty list"),
        ([500, 200], r"such as \[RBM\(500\)"),
        (RBM(), "non-empty list"),
        ([RBM(n_iter=10**9), CaRBM(k=-1)], "'k' parameter"),
        ([RBM(30_000, n_iter=10**9), MSRRBM()], "at most 20,000"),
    ],
)
def test_bad_layers_are_refused_before_any_training(layers, message):
    with pytest.raises(ValueError, match=message):
        DBN(layers).fit(FEW)


@pytest.mark.parametrize("cls", [DBN, DBNClassifier])
def test_trained_layers_outlive_a_later_failure(cls):
    network = cls([RBM(8, n_iter=2, random_state=0), RBM(4, learning_rate=1e9), RBM(3)])
    with pytest.raises(ValueError, match="diverged"):
        network.fit(X, Y)
    assert [layer.n_iter_ for layer in network.layers_] == [2, 0]
    before = network.transform(X)
    with pytest.raises(ValueError, match="need \\[0, 1\\]"):
        network.fit(X[:, :5] * 16, Y)
    assert_array_equal(network.transform(X), before)


@settings(max_examples=20)
@given(
    st.lists(st.sampled_from([None, ci.at_most(2), ci.exactly(1), np.cos]), min_size=1, max_size=3),
    st.sampled_from(["analytic", "finite_difference"]),
    st.integers(0, 2**32),
)
def test_backpropagation_against_numerical_gradients(potentials, scheme, seed):
    r, tables = np.random.default_rng(seed), [p and ci.potential_table(p, 4) for p in potentials]
    layers = [(r.normal(size=(4, n)), r.normal(size=n)) for n in [4] * len(tables) + [3]]
    batch, labels = r.random((5, 4)), r.integers(3, size=5)

    def loss():
        features = batch
        for (weights, bias), table in zip(layers, tables, strict=False):
            features = Joint(weights.T, bias, np.zeros(4), table).hidden_means(features)
        return -log_softmax(features @ layers[-1][0] + layers[-1][1], axis=1)[
            range(5), labels
        ].mean()

    hidden = [BernoulliUnits() if table is None else CardinalityUnits(table) for table in tables]
    units = [(BernoulliUnits(), each) for each in hidden]
    network = Network(layers, units, scheme)
    want = np.concatenate([numerical_gradient(loss, a).ravel() for layer in layers for a in layer])
    value, gradient = network.loss_and_gradient(network.initial, batch, labels)
    assert value == pytest.approx(loss(), rel=1e-9)
    assert_allclose(gradient, want, rtol=0, atol=1e-8)
    _, top = network.loss_and_gradient(network.initial, batch, labels, softmax_only=True)
    assert_array_equal(top, gradient[-15:])


def test_adam_against_scikit_learn():
    ours, theirs = np.array([1.0, -2.0]), np.array([1.0, -2.0])
    optimizer, peer = Adam(ours, 1e-4), AdamOptimizer([theirs], 0.1, epsilon=0)
    for _ in range(20):
        optimizer.step(lambda: (0.0, 1e8 * ours**3), 0.1)  # so large that ε is nothing
        peer.update_params([theirs], [theirs**3])
    assert_allclose(ours, theirs, rtol=1e-6)


def test_momentum_against_scikit_learn():
    ours, theirs = np.array([1.0, -2.0]), np.array([1.0, -2.0])
    optimizer, peer = Momentum(ours), SGDOptimizer([theirs], 0.01, nesterov=False)
    for _ in range(20):
        optimizer.step(lambda: (0.0, ours**3), 0.01)
        peer.update_params([theirs], [theirs**3])
    assert_allclose(ours, theirs, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": "sgd", "stopping": "validation"},
        {"optimizer": "cg", "n_iter": 25},
        {"gradient": "finite_difference", "stopping": None, "n_iter": 60},
    ],
)
def test_fine_tuning_moves_every_layer_and_learns(options):
    model = classifier(**options).fit(X.astype(np.float32), Y)
    frozen = classifier(n_iter=20, n_softmax_iter=20, stopping=None).fit(X.astype(np.float32), Y)
    greedy = DBN(model.layers, random_state=0).fit(X.astype(np.float32))
    for tuned, still, start in zip(model.layers_, frozen.layers_, greedy.layers_, strict=True):
        assert_array_equal(still.components_, start.components_)
        assert np.abs(tuned.components_ - start.components_).max() > 0.01
    assert model.coef_.dtype == np.float32
    test = DIGITS[600:], LABELS[600:]
    assert model.score(*test) > max(0.85, frozen.score(*test))


def test_even_one_epoch_moves_the_layers():
    before, after = (classifier(n_iter=n_iter).fit(X, Y).layers_[0] for n_iter in (0, 1))
    assert (before.components_ != after.components_).any()


def test_early_stopping_keeps_the_best_epoch():
    noisy = np.where(np.arange(600) % 2, Y, np.roll(Y, 7))
    options = {
        "stopping": "validation",
        "n_softmax_iter": 5,
        "n_iter_no_change": 4,
        "learning_rate": 0.05,
    }
    model = classifier(n_iter=500, **options).fit(X, noisy)
    scores = list(
        zip(*map(model.history_.get, ["validation_error", "validation_loss"]), strict=True)
    )
    assert model.n_iter_ == scores.index(min(scores)) + 1 < len(scores) < 500
    assert_array_equal(model.coef_, classifier(n_iter=model.n_iter_, **options).fit(X, noisy).coef_)


@pytest.mark.slow
def test_the_cross_entropy_rule_retrains_on_all_rows_to_the_noted_loss(monkeypatch):
    train = np.arange(600) < 500
    monkeypatch.setattr(
        finetune, "hold_out", lambda data, *_: (data.weighted(train), data.weighted(~train))
    )
    first = classifier(stopping="validation").fit(X, Y)
    target = log_loss(Y[train], first.predict_proba(X[train]))
    model = classifier(stopping="cross_entropy").fit(X, Y)
    assert model.n_iter_ == len(model.history_["refit_loss"]) < 100
    assert target / 1.5 < log_loss(Y, model.predict_proba(X)) <= target
    assert model.history_["refit_loss"][0] > 2  # it began again, with an empty softmax


@pytest.mark.parametrize(
    "names", [np.array([2, 0, 1]), np.array(["two", "$zero$", "one"]), np.array([-1.0, 7.0, 3.0])]
)
@pytest.mark.parametrize("form", [np.asarray, pd.Series, pd.Categorical, list])
def test_classes_are_sorted_and_the_columns_follow_them(names, form):
    rows, y = X[Y < 3], names[Y[Y < 3]]
    model = DBNClassifier([RBM(16, n_iter=20)], n_iter=30, random_state=0).fit(rows, form(y))
    assert list(model.classes_) == sorted(names)
    probabilities = model.predict_proba(rows)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(rows))
    assert np.mean(model.predict(rows) == y) > 0.9


def test_sparse_input_and_thresholds():
    layers = [RBM(16, n_iter=3, binarize=8), RBM(16, n_iter=3, binarize=0.5)]
    model = DBNClassifier(layers, n_iter=8, random_state=0)
    want = clone(model).set_params(layers__0__binarize=None).fit(X > 0.5, Y).predict_proba(X > 0.5)
    counts = sparse.csr_array(X * 16)
    assert_array_equal(model.set_params(verbose=1).fit(counts, Y).predict_proba(counts), want)


def test_divergence_in_fine_tuning_keeps_the_last_epoch():
    options = {"stopping": None, "n_softmax_iter": 0, "learning_rate": [0.1, 0.1, 1e30]}
    model = classifier(**options)
    with pytest.raises(ValueError, match=r"diverged at learning_rate=1e\+30.*epoch 2"):
        model.fit(X, Y)
    assert_array_equal(
        model.predict_proba(X), classifier(n_iter=2, **options).fit(X, Y).predict_proba(X)
    )


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", None, "b"], "missing labels"),
        ([1, 1, 1], "only one class"),
        ([0.5, 1.5, 0.1], "continuous"),
        ([0, 1], "inconsistent numbers"),
    ],
)
def test_bad_labels_are_refused_before_any_training(y, message):
    with pytest.raises(ValueError, match=message):
        DBNClassifier([RBM(n_iter=10**9)]).fit(X[:3], y)


def test_ctrl_c_in_the_second_run_keeps_the_first(monkeypatch):
    record = finetune.FineTuner._record

    def interrupted(tuner, **values):
        if "refit_loss" in values and "refit_loss" in tuner.history:
            raise KeyboardInterrupt
        record(tuner, **values)

    monkeypatch.setattr(finetune.FineTuner, "_record", interrupted)
    model = classifier(n_iter=12)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    assert_array_equal(model.coef_, classifier(n_iter=12, stopping="validation").fit(X, Y).coef_)


def test_adam_moves_rare_inputs_only_under_a_small_epsilon():
    X, y = np.array([[1, 1e-5], [0, 0]]), [0, 1]
    options = {"n_softmax_iter": 0, "stopping": None, "random_state": 0}

    def rare_weights(**changes):
        model = DBNClassifier([RBM(4, n_iter=0)], **options, **changes).fit(X, y)
        return model.layers_[0].components_[:, 1]

    start = rare_weights(n_iter=0)
    assert np.abs(rare_weights(n_iter=5) - start).max() < 1e-4
    assert np.abs(rare_weights(n_iter=5, epsilon=1e-16) - start).min() > 1e-3
