"""Defaults on small tables and deep stacks, and the warnings when training fails."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, minmax_scale, scale

from rbm import DBN, MSRRBM, RBM, CaRBM, DBNClassifier, SpRBM
from rbm._data.rows import Rows
from tests.rbm.machines import DIGITS, FEW, LABELS, TEXTBOOK, assert_same_parameters

pytestmark = pytest.mark.filterwarnings("error:.* has learned next to nothing")

WINE, GRAPES = datasets.load_wine(return_X_y=True)
TUMOURS, IS_BENIGN = datasets.load_breast_cancer(return_X_y=True)
BITS = np.round(DIGITS).astype(np.float32)


def accuracy(*steps):
    return cross_val_score(make_pipeline(*steps), WINE, GRAPES, cv=3).mean()


@pytest.mark.parametrize("cls", [RBM, CaRBM, SpRBM, MSRRBM])
def test_features_of_a_small_table_are_as_good_as_the_table(cls):
    plain = accuracy(MinMaxScaler(), LogisticRegression())
    assert accuracy(MinMaxScaler(), cls(random_state=0), LogisticRegression()) > plain - 0.02


def test_a_deep_stack_keeps_what_its_input_had():
    stack = DBN([RBM(64)] * 5, random_state=0)
    plain = accuracy(MinMaxScaler(), LogisticRegression())
    assert accuracy(MinMaxScaler(), stack, LogisticRegression()) > plain - 0.02


@pytest.mark.parametrize("layers", [[RBM(64), RBM(64)], None])
def test_three_clear_clusters(layers):
    X, y = datasets.make_blobs(150, 4, random_state=0)
    assert DBNClassifier(layers, random_state=0).fit(X := minmax_scale(X), y).score(X, y) == 1


@pytest.mark.slow
def test_the_default_classifier_takes_any_range():
    model = DBNClassifier(random_state=0)
    raw = model.fit(WINE, GRAPES).predict_proba(WINE)
    scaled = minmax_scale(WINE).clip(0, 1)
    np.testing.assert_allclose(model.fit(scaled, GRAPES).predict_proba(scaled), raw, atol=1e-6)
    assert accuracy(model) > 0.94


@pytest.mark.parametrize("n_components", [4, 2000])
@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
def test_narrow_and_wide_layers_reconstruct(visible, n_components):
    X = minmax_scale(WINE) if visible == "bernoulli" else scale(WINE)
    model = RBM(n_components, visible=visible, variance=1, random_state=0).fit(X)
    assert np.mean((model.inverse_transform(model.transform(X)) - X) ** 2) < 0.7 * X.var(0).mean()


def test_a_default_machine_is_not_too_sure_of_noisy_bits():
    r = np.random.default_rng(0)
    chances = r.beta(1, 3, (8, 60))[r.integers(8, size=4300)]
    rows, is_hidden = r.random(chances.shape) < chances, r.random((300, 60)) < 0.2
    model = RBM(32, n_iter=20, random_state=0).fit(rows[300:])
    filled = model.impute(np.where(is_hidden, np.nan, rows[:300]), n_steps=100)
    errors = [np.mean((guess - chances[:300])[is_hidden] ** 2) for guess in (filled, rows.mean(0))]
    assert errors[0] < errors[1] / 2


def test_large_initial_weights_are_left_as_they_are():
    options = {"n_components": 20, "init_scale": 3, "random_state": 0}
    start = RBM(n_iter=0, **options).fit(FEW).components_
    assert np.abs(RBM(n_iter=1, **options).fit(FEW).components_ - start).max() < 0.1


def test_a_random_start_on_a_small_table_warns():
    with pytest.warns(ConvergenceWarning, match='next to nothing.*init="auto"') as caught:
        model = CaRBM(random_state=0, **TEXTBOOK).fit(minmax_scale(WINE))
    assert caught[0].filename == __file__
    assert model.components_.std() < 0.02


def test_giving_the_rate_that_auto_chose_changes_nothing_else():
    machines = (RBM(8, n_iter=3, learning_rate=rate, random_state=0) for rate in ("auto", 0.05))
    assert_same_parameters(*(model.fit(FEW) for model in machines))
    X, y = FEW / 50, LABELS[:200]
    classifiers = (DBNClassifier(n_iter=3, learning_rate=r, random_state=0) for r in ("auto", 0.01))
    assert_array_equal(*(model.fit(X, y).coef_ for model in classifiers))


def test_given_sizes_are_used_as_given(monkeypatch):
    sizes, batches = [], Rows.batches
    monkeypatch.setattr(Rows, "batches", lambda *given: sizes.append(given[1]) or batches(*given))
    model = RBM(
        4, n_iter=1, persistent=True, batch_size=50, n_chains=7, init="random", init_scale=1
    ).fit(FEW)
    assert (sizes[0], len(model._state.chains)) == (50, 7)


def _xor(n_rows, random_state):
    X = np.random.default_rng(random_state).normal(size=(n_rows, 10))
    return X, X[:, 0] * X[:, 1] > 0


@pytest.mark.parametrize(
    ("table", "least"),
    [
        (datasets.make_circles(1200, noise=0.1, factor=0.5, random_state=0), 0.97),
        (_xor(2400, 0), 0.93),
        (datasets.make_hastie_10_2(3000, random_state=0), 0.91),
        ((STRIPES := _xor(2400, 0)[0][:, :2], np.sin(STRIPES @ [3, 1]) > 0), 0.88),
        ((1e-5 * TUMOURS, IS_BENIGN), 0.94),
    ],
    ids=["circles", "xor", "hastie", "stripes", "tiny values"],
)
def test_the_default_classifier_learns_what_no_line_can(table, least):
    X, y = table
    assert DBNClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > least


def test_few_wide_rows_are_not_learned_by_heart():
    r = np.random.default_rng(0)
    train, test = np.split((r.random((300, 200)) < r.uniform(0.2, 0.8, 200)).astype(np.float32), 2)
    plain, model = (RBM(64, n_iter=n, random_state=0).fit(train) for n in (0, 50))
    loose = RBM(64, l2=1e-4, random_state=0).fit(train)
    assert plain.score(test) - model.score(test) < (plain.score(test) - loose.score(test)) / 2


def test_fine_tuning_that_learns_nothing_warns():
    with pytest.warns(ConvergenceWarning, match="fine-tuning has learned next to nothing"):
        DBNClassifier(learning_rate=1e-7, n_iter=3, random_state=0).fit(FEW, LABELS[:200])


@pytest.mark.parametrize("X", [np.ones((30, 4)), np.full((30, 4), 0.3), [[0, 1, 0.5]]])
@pytest.mark.parametrize("persistent", [False, True])
def test_rows_that_are_all_alike_train_quietly(X, persistent):
    assert np.isfinite(CaRBM(8, persistent=persistent, n_iter=3).fit(X).transform(X)).all()


def test_persistent_chains_alone_give_a_good_density():
    train, test = BITS[:1500:2], BITS[1:1500:2]
    model = RBM(16, persistent=True, random_state=0).fit(train)
    independent = RBM(1, n_iter=0, init_scale=0).fit(train)
    assert model.log_likelihood(test).mean() > independent.log_likelihood(test).mean() + 5
    assert np.abs(model.sample(500, n_steps=200).mean(axis=0) - train.mean(axis=0)).max() < 0.15


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("n_samples", [1, 100])
def test_draws_unlike_the_data_warn(n_samples, stack):
    model = DBN([RBM(16, n_iter=2)] * 2).fit(BITS) if stack else RBM(16, n_iter=2).fit(BITS)
    getattr(model, "layers_", [model])[0].intercept_visible_ -= 8
    with pytest.warns(ConvergenceWarning, match="plainly unlike.*persistent=True"):
        assert len(model.sample(n_samples, n_steps=20)) == n_samples


def test_a_scalers_rounding_is_no_error():
    X = MinMaxScaler().fit_transform(np.array([[36.2], [38.0]], np.float32))
    assert X.max() > 1 + 1e-6
    assert_array_equal(np.isfinite(RBM(4, n_iter=2).fit(X).transform(X)), True)
