"""Weights, warm starts, validation rows, callbacks and frozen layers."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

import rbm
from rbm import DBN, MSRRBM, RBM, CaRBM, DBNClassifier, TopicModel
from rbm._training.cd import Trainer
from tests.rbm.machines import DIGITS, FEW, LABELS, assert_same_parameters, parameters_of

Y = LABELS[:200]
LAYERS = [RBM(12, n_iter=3), CaRBM(10, k=3, n_iter=4)]
ESTIMATORS = [
    MSRRBM(8, n_iter=3, random_state=0),
    RBM(8, n_iter=3, persistent=True, early_stopping=True, random_state=0),
    DBN(LAYERS, random_state=0),
    DBNClassifier(LAYERS, n_iter=5, class_weight="balanced", random_state=0),
    DBNClassifier(n_iter=3, random_state=0),
    TopicModel(4, n_iter=2, random_state=0),
]


@pytest.mark.parametrize("model", ESTIMATORS)
def test_equal_weights_change_nothing_and_zero_leaves_a_row_out(model):
    want = clone(model).fit(FEW, Y).transform(FEW)
    assert_array_equal(clone(model).fit(FEW, Y, np.full(200, 0.3)).transform(FEW), want)
    X, y = np.insert(FEW, [0, 50, 50], 7.0, axis=0), np.insert(Y, [0, 50, 50], 3)
    weights = np.insert(np.full(200, 2), [0, 50, 50], 0)
    assert_allclose(clone(model).fit(X, y, weights).transform(FEW), want, atol=1e-6)


def test_weights_act_as_repeats():
    X, weights = np.tile([[1.0, 0], [0, 1]], (500, 1)), np.tile([4, 1], 500)
    model = RBM(4, persistent=True, random_state=0).fit(X, sample_weight=weights)
    chances = np.exp(model.log_likelihood(X[:2]))
    assert chances[0] / chances.sum() == pytest.approx(0.8, abs=0.05)
    rows, counts = FEW[:40], np.arange(40) % 4
    masks = MSRRBM(2, n_iter=0).fit(rows.repeat(counts, axis=0)).masks_
    assert_array_equal(MSRRBM(2, n_iter=0).fit(rows, sample_weight=counts).masks_, masks)


@pytest.mark.parametrize(
    ("options", "weights", "want"),
    [
        ({}, None, 0.1),
        ({"class_weight": "balanced"}, None, 0.5),
        ({"class_weight": "balanced"}, np.tile([1] * 9 + [30], 40), 0.5),
        ({"class_weight": {"rare": 27}}, None, 0.75),
        ({}, np.tile([1] * 9 + [3], 40), 0.25),
    ],
)
def test_weights_set_the_prior(options, weights, want):
    X, y = np.zeros((400, 2)), np.tile(["common"] * 9 + ["rare"], 40)
    model = DBNClassifier(stopping=None, n_iter=20, random_state=0, **options).fit(X, y, weights)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(want, abs=0.07)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 1], "one for each of 200"), (-Y, "negative"), (0 * Y, "zero"), (Y + np.nan, "NaN")],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        RBM().fit(FEW, sample_weight=weights)


def test_a_warm_start_carries_on():
    model = CaRBM(8, n_iter=2, warm_start=True, random_state=0).fit(FEW).fit(FEW)
    assert_same_parameters(model, CaRBM(8, n_iter=4, random_state=0).fit(FEW))
    network = DBN(LAYERS, warm_start=True).fit(FEW).fit(FEW)
    assert [layer.n_iter_ for layer in network.layers_] == [6, 8]
    network.set_params(layers=[*LAYERS, RBM(5, n_iter=2)]).fit(FEW)
    assert [layer.n_iter_ for layer in network.layers_] == [6, 8, 2]
    for layers in LAYERS, [RBM(13), *network.layers[1:]]:
        with pytest.raises(ValueError, match="set warm_start=False"):
            clone(network).fit(FEW).set_params(layers=layers).fit(FEW)
    assert TopicModel(3, n_iter=2, warm_start=True).fit(FEW).fit(FEW).n_iter_ == 4


@pytest.mark.parametrize("layers", [LAYERS, None])
def test_a_warm_classifier_fine_tunes_further(layers):
    X = FEW if layers else 16 * FEW - 3
    model = DBNClassifier(layers, n_iter=3, stopping=None, warm_start=True, random_state=0)
    first = log_loss(Y, model.fit(X, Y).predict_proba(X))
    assert log_loss(Y, model.fit(X, Y).predict_proba(X)) < first
    assert model.history_["loss"][3] < model.history_["loss"][2]
    assert (model.n_iter_, model.layers_[0].n_iter_) == (6, 3 if layers else 5)
    with pytest.raises(ValueError, match="the classes"):
        model.fit(X, Y % 2)


def interrupt_at(monkeypatch, n_epochs):
    run, calls = Trainer.run_epoch, iter(range(10**6))

    def interrupted(*arguments):
        if next(calls) == n_epochs:
            raise KeyboardInterrupt
        return run(*arguments)

    monkeypatch.setattr(Trainer, "run_epoch", interrupted)


@pytest.mark.parametrize("n_epochs", [0, 2, 3, 5])
@pytest.mark.parametrize("model", ESTIMATORS[2:4])
def test_an_interrupted_network_resumes(model, n_epochs, monkeypatch, tmp_path):
    whole = clone(model).fit(FEW, Y)
    interrupt_at(monkeypatch, n_epochs)
    with pytest.raises(KeyboardInterrupt):
        (model := clone(model)).fit(FEW, Y)
    model.save(tmp_path / "model.npz")
    resumed = rbm.load(tmp_path / "model.npz").set_params(warm_start=True).fit(FEW, Y)
    assert_array_equal(resumed.transform(FEW), whole.transform(FEW))


def test_an_interrupted_classifier_does_not_predict(monkeypatch):
    model = DBNClassifier(LAYERS, n_iter=3, random_state=0).fit(FEW, Y)
    interrupt_at(monkeypatch, 4)
    with pytest.raises(KeyboardInterrupt):
        model.fit(FEW, Y)
    with pytest.raises(NotFittedError, match="warm_start=True"):
        model.predict(FEW)


def test_a_machine_stops_at_its_best_epoch():
    X = np.round(DIGITS)
    options = {"n_components": 64, "batch_size": 5, "random_state": 0}
    model = RBM(early_stopping=True, n_iter=500, **options).fit(X[:40], X_val=X[100:200])
    scores = model.history_["validation_score"]
    assert model.n_iter_ == np.argmax(scores) + 1 == len(scores) - 5
    assert model.score(X[100:200]) == pytest.approx(max(scores))
    watched = RBM(n_iter=model.n_iter_, **options).fit(X[:40], X_val=X[100:200])
    assert_same_parameters(model, watched)
    assert RBM(early_stopping=True, n_iter=500, **options).fit(X[:60]).n_iter_ < 400


def test_ones_own_validation_set():
    held = {"X_val": DIGITS[200:400], "y_val": LABELS[200:400]}
    model = DBNClassifier(n_iter=15, random_state=0).fit(FEW, Y, **held)
    assert 1 - model.score(*held.values()) == pytest.approx(min(model.history_["validation_error"]))
    assert "refit_loss" not in model.history_
    model.set_params(stopping=None).fit(FEW, Y, **held)
    assert model.n_iter_ == len(model.history_["validation_loss"]) == 15


@pytest.mark.parametrize(
    ("held", "message"),
    [
        ({"X_val": FEW}, "y_val"),
        ({"y_val": Y}, "X_val"),
        ({"X_val": FEW[:, :5], "y_val": Y}, "the 64 features of X"),
        ({"X_val": pd.DataFrame(FEW).iloc[:, ::-1], "y_val": Y}, "in the same order"),
        ({"X_val": FEW, "y_val": Y + 1}, "label 10, which y lacks"),
    ],
)
def test_bad_validation_sets(held, message):
    with pytest.raises(ValueError, match=message):
        DBNClassifier([RBM(n_iter=10**9)]).fit(pd.DataFrame(FEW), Y, **held)


def test_the_classifiers_callback_sees_each_epoch_and_can_stop():
    seen = []

    def watch(model):
        seen.append((model.n_iter_, model.predict_proba(FEW)))
        return model.n_iter_ == 4

    options = {"stopping": None, "n_softmax_iter": 1, "random_state": 0}
    model = DBNClassifier(**options).fit(FEW, Y, callback=watch)
    assert [epoch for epoch, _ in seen] == [1, 2, 3, 4] == list(range(1, model.n_iter_ + 1))
    assert_array_equal(
        seen[1][1], DBNClassifier(n_iter=2, **options).fit(FEW, Y).predict_proba(FEW)
    )


def test_bars_name_their_phase(capsys):
    DBNClassifier(LAYERS, n_iter=3, verbose=1, random_state=0).fit(FEW, Y)
    shown = capsys.readouterr().err
    for text in "Pre-training layer 2 of 2", "Fine-tuning", "validation error=", "Refitting":
        assert text in shown


def test_frozen_layers_are_copied_and_not_trained_again(monkeypatch, tmp_path):
    model = DBNClassifier(LAYERS, n_iter=4, random_state=0)
    want, trained = model.fit(FEW, Y).predict_proba(FEW), DBN(LAYERS, random_state=0).fit(FEW)
    before = [part.copy() for layer in trained.layers_ for part in parameters_of(layer)]
    interrupt_at(monkeypatch, 0)
    model.set_params(layers=[FrozenEstimator(layer) for layer in trained.layers_])
    assert_array_equal(model.fit(FEW, Y).predict_proba(FEW), want)
    GridSearchCV(model, {"n_iter": [2, 3]}, cv=2, error_score="raise").fit(FEW, Y)
    after = [part for layer in trained.layers_ for part in parameters_of(layer)]
    assert all(map(np.array_equal, before, after))
    model.save(tmp_path / "model.npz")
    assert_array_equal(rbm.load(tmp_path / "model.npz").fit(FEW, Y).predict_proba(FEW), want)
    with pytest.raises(ValueError, match="trained on 64 features, but would be fed 9"):
        clone(model).fit(FEW[:, :9], Y)
    with pytest.raises(NotFittedError):
        DBN([FrozenEstimator(RBM())]).fit(FEW)


def test_a_huge_layer_is_refused_before_anything_is_allocated():
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="lower n_components"):
            CaRBM(10**8).fit(FEW[:, :20])
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_a_frozen_layer_is_replaced_in_a_copy():
    first, second = (RBM(n, n_iter=1).fit(FEW) for n in (3, 5))
    network = DBN(layers := [FrozenEstimator(first)]).set_params(layers__0__estimator=second)
    assert (layers[0].estimator, network.layers[0].estimator) == (first, second)
    assert_same_parameters(network.fit(FEW).layers_[0], second)
    with pytest.raises(ValueError, match="frozen estimator"):
        network.set_params(layers__0__estimator__n_iter=2)
