"""The trainer's steps against their equations, and what survives when it stops."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from sklearn.preprocessing import scale

import cardinf as ci
from rbm import MSRRBM, RBM, CaRBM, SpRBM
from rbm._data.rows import shuffled_batches
from rbm._linalg import kernels
from rbm._training import mixing
from rbm.inspection import activity
from tests.rbm.machines import (
    DIGITS,
    FEW,
    TEXTBOOK,
    assert_same_parameters,
    joints,
    model_of,
    parameters_of,
    random_joint,
)
from tests.rbm.oracle import all_states

ONE_STEP = TEXTBOOK | {"learning_rate": 1, "batch_size": 10**6, "l2": 0, "sparsity_target": None}


def step_of(joint, X, **options):
    after = parameters_of(model_of(joint, **ONE_STEP | options).partial_fit(X))
    return [new - old for new, old in zip(after, (joint.W, joint.b, joint.a), strict=True)]


@pytest.mark.parametrize("gaussian", [False, True])
@pytest.mark.parametrize("table", [None, ci.potential_table(ci.at_most(2), 4)])
def test_one_step_is_the_expected_contrastive_divergence(table, gaussian):
    joint, row = random_joint(4, 3, 0.7, table, gaussian), np.array([[1.0, 0.0, 1.0]])
    options = {"l2": 0.1, "sparsity_target": 0.2, "sparsity_cost": 0.5}
    steps = step_of(joint, np.tile(row, (200_000, 1)), **options)

    chances, means = joint.posterior(row)[0], joint.hidden_means(row)[0]
    visibles = joint.visible_means()
    hiddens = joint.hidden_means(visibles)
    weights = np.outer(means, row) - (hiddens.T * chances) @ visibles - 0.2 * joint.W
    assert_allclose(steps[0], weights, atol=0.004)
    assert_allclose(steps[1], means - chances @ hiddens + 0.5 * (0.2 - means), atol=0.004)
    assert_allclose(steps[2], row[0] - chances @ visibles, atol=0.004)


@settings(max_examples=12, derandomize=True)
@given(joints(largest=0.75))
def test_mixed_chains_give_the_likelihoods_gradient(joint):
    X = joint.visibles[[0, -1, -1, 1]]
    steps = step_of(joint, np.tile(X, (10_000, 1)), persistent=True, gibbs_steps=15)
    for step, want in zip(steps, joint.likelihood_gradient(X), strict=True):
        assert_allclose(step, want, atol=0.03 if joint.gaussian else 0.012)


def test_a_centred_step_is_the_plain_step_on_centred_data():
    """Gaussian units can be shifted: v - μ has visible bias a - μ and hidden bias b + Wμ."""
    joint, X = random_joint(4, 3, 0.7, gaussian=True), 3 + FEW[:, 20:23]
    options, means = {"learning_rate": 0.02, "batch_size": 30, "l1": 0.01}, X.mean(axis=0)
    centred = model_of(joint, center=True, **options).partial_fit(X)
    joint.a, joint.b = joint.a - means, joint.b + joint.W @ means
    W, b, a = parameters_of(model_of(joint, center=False, **options).partial_fit(X - means))
    for part, want in zip(parameters_of(centred), (W, b - W @ means, a + means), strict=True):
        assert_allclose(part, want, rtol=0, atol=1e-12)


def test_the_automatic_step_keeps_units_alive_on_dense_data():
    def n_dead(**options):
        X = np.tile(1 - DIGITS[:500], 30).astype(np.float32)
        return len(activity(RBM(100, n_iter=20, random_state=0, **options).fit(X), X).dead_units)

    assert n_dead() == 0 < n_dead(center=False)


def test_persistent_chains_carry_on_between_calls(monkeypatch):
    monkeypatch.setattr(mixing, "jump", lambda _, __, states, *rest: (states, 0))  # it mixes them
    joint, X = random_joint(3, 4, 1.5, seed=3), np.zeros((40_000, 4))
    errors = []
    for persistent in True, False:
        options = {"persistent": persistent, "learning_rate": [0] * 25 + [1], "momentum": 0}
        model = model_of(joint, **ONE_STEP | options)
        for _ in range(26):
            model.partial_fit(X)
        errors.append(
            np.abs(model.components_ - joint.W - joint.likelihood_gradient(X[:1])[0]).max()
        )
    assert errors[0] < 0.012 < errors[1] / 3


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"gibbs_steps": 3}, {"persistent": True, "n_iter": 50}])
def test_training_raises_the_exact_likelihood(options):
    """The data are three patterns with noise, which four competing units can model exactly."""
    r, patterns = np.random.default_rng(0), 0.1 + 0.8 * np.repeat(np.eye(3), 2, axis=1)
    X = r.random((1500, 6)) < patterns[r.integers(3, size=1500)]
    model, states = CaRBM(4, k=1, random_state=0, **options).fit(X), all_states(6)
    truth = np.where(states[:, None], patterns, 1 - patterns).prod(axis=2).mean(axis=1)
    independent = np.where(states, patterns.mean(), 1 - patterns.mean()).prod(axis=1)
    assert entropy(truth, np.exp(model.log_likelihood(states))) < entropy(truth, independent) / 4


@pytest.mark.parametrize(("l1", "l1_step"), [(0.05, "sign"), (0.05, "prox"), (0, "sign")])
@pytest.mark.parametrize("mask_alpha", [None, 0.5])
def test_penalties_and_schedules_follow_their_equations(l1, l1_step, mask_alpha):
    """The hidden units are held off, so that the penalty alone moves the weights."""
    W = np.random.default_rng(0).normal(0, 0.2, (5, 64))
    rates, momenta, l2 = [0.3, 0.1, 0.2], [0.5, 0.8], 0.2
    options = {"learning_rate": rates, "momentum": momenta, "batch_size": len(FEW)}
    options |= {"l1": l1, "l2": l2, "center": False, "l1_step": l1_step, "mask_alpha": mask_alpha}
    model, velocity = RBM.from_parameters(W, np.full(5, -500), np.zeros(64), **options), 0
    for rate, momentum in zip([*rates, 0.2], [*momenta, 0.8, 0.8], strict=True):
        model.partial_fit(FEW)
        inside = model.masks_[model.mask_index_] if mask_alpha else 1
        outside = ~inside if mask_alpha else 1
        gradient = -2 * l2 * W * inside - (l1 * np.sign(W * outside) if l1_step == "sign" else 0)
        velocity = momentum * velocity + rate * gradient
        W = W + velocity
        if l1_step == "prox":
            W = np.sign(W) * np.maximum(np.abs(W) - outside * rate * l1 / (1 - momentum), 0)
        assert_allclose(model.components_, W, rtol=0, atol=1e-14)
    assert (model.components_ == 0).any() == (l1_step == "prox")


def test_a_callable_is_asked_for_each_epoch_from_zero():
    options = {"n_components": 5, "n_iter": 3, "random_state": 0}
    by_function = RBM(learning_rate=lambda e: 0.1 / 2**e, momentum=lambda e: e / 4, **options)
    by_list = RBM(learning_rate=[0.1, 0.05, 0.025], momentum=np.array([0, 0.25, 0.5]), **options)
    assert_same_parameters(by_function.fit(FEW).partial_fit(FEW), by_list.fit(FEW).partial_fit(FEW))


@pytest.mark.parametrize("persistent", [False, True])
def test_each_partial_fit_is_an_epoch_of_minibatches(persistent):
    options = {"batch_size": 10, "n_iter": 2, "persistent": persistent, "random_state": 0}
    options["learning_rate"] = 0.05 if persistent else "auto"  # which would fall during a fit
    options["l2"] = 1e-4  # "auto" falls as a stream brings more rows
    stream = SpRBM(8, **options)
    assert stream.partial_fit(DIGITS) is stream
    stream.gibbs(FEW)  # questions leave the training's stream alone
    whole = SpRBM(8, **options).fit(DIGITS)
    assert_same_parameters(stream.partial_fit(DIGITS), whole)
    assert stream.history_ == whole.history_


@given(st.integers(1, 60_000), st.integers(1, 40_000))
def test_batches_hold_every_row_once(n_rows, size):
    batches = list(shuffled_batches(n_rows, max(size, n_rows // 500), np.random.default_rng(0)))
    assert_array_equal(np.sort(np.concatenate(batches)), np.arange(n_rows))
    sizes = {len(batch) for batch in batches}
    assert max(sizes) <= min(max(size, n_rows // 500), min(sizes) + 1)


@pytest.mark.parametrize("classes", [np.arange(200_000) // 20_000, np.arange(200_000) % 10])
def test_batches_mix_sorted_and_periodic_data(classes):
    batches = itertools.islice(shuffled_batches(200_000, 200, np.random.default_rng(0)), 50)
    assert all(len(set(classes[batch])) == 10 for batch in batches)


@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("persistent", [False, True])
def test_everything_combines(visible, persistent):
    options = {"variance": 1, "mask_alpha": 0.5, "gibbs_steps": 2, "batch_size": 10, "n_iter": 60}
    X = FEW if visible == "bernoulli" else (FEW - FEW.mean(axis=0)) * 4
    options["l1"] = 2e-3 if visible == "bernoulli" else 2e-2  # in step with the gradient's noise
    model = CaRBM(20, k=4, visible=visible, persistent=persistent, random_state=0, **options).fit(X)
    history = model.history_
    assert {name: len(values) for name, values in history.items()} == dict.fromkeys(
        ["reconstruction_error", "active_units", "mask_changes"], 60
    )
    assert history["reconstruction_error"][-1] < 0.8 * history["reconstruction_error"][0]
    assert max(history["active_units"]) <= 4
    assert (model.components_ == 0).any()


def test_lifetime_sparsity_reaches_its_target():
    model = SpRBM(30, sparsity_target=0.07, random_state=0).fit(DIGITS)
    lifetime = activity(model, DIGITS).lifetime
    assert np.sqrt(np.mean((lifetime - 0.07) ** 2)) < 0.02


def test_the_default_pull_keeps_units_alive():
    def n_dead(**options):
        model = CaRBM(60, k=2, batch_size=10, learning_rate=0.05, random_state=0, **options)
        model.fit(DIGITS[:300])
        return len(activity(model, DIGITS[:300]).dead_units)

    assert n_dead() == 0 < n_dead(sparsity_target=None)


def test_the_callback_sees_each_epoch_and_can_stop():
    seen = []

    def watch(model):
        seen.append(model.components_)
        return len(seen) == 3

    model = RBM(8, random_state=0).fit(FEW, callback=watch)
    assert model.n_iter_ == len(model.history_["active_units"]) == 3
    assert_array_equal(seen[0], RBM(8, n_iter=1, random_state=0).fit(FEW).components_)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("model", "rate"),
    [
        (RBM(300, visible="gaussian", variance=1), 1.0),
        (CaRBM(300, k=200, visible="gaussian", variance=1, persistent=True), 5.0),
        (CaRBM(8, l2=1), 1e6),
        (MSRRBM(8), 1e300),
    ],
)
def test_divergence_names_the_rate_and_keeps_the_last_epoch(model, rate, dtype):
    X = (DIGITS if model.visible == "bernoulli" else DIGITS * 8).astype(dtype)
    model.set_params(learning_rate=[1e-3, rate], random_state=0, batch_size=10, n_iter=2)
    with pytest.raises(ValueError, match=rf"diverged at learning_rate={str(rate)[:2]}"):
        model.fit(X)
    kept = parameters_of(model)
    assert model.n_iter_ == 1
    assert_array_equal(kept[0], model.set_params(n_iter=1).fit(X).components_)


def test_gaussian_units_diverge_at_the_usual_bernoulli_rate():
    model = RBM(visible="gaussian", variance=1, learning_rate=0.1, **TEXTBOOK, random_state=0)
    with pytest.raises(ValueError, match=r"diverged at learning_rate=0\.1; lower it"):
        model.fit(scale(DIGITS))
    assert np.isfinite(model.free_energy(scale(DIGITS))).all()


def test_ctrl_c_keeps_the_last_minibatch(monkeypatch):
    update, seen = kernels.update_weights, []

    def interrupted(weights, *rest):
        if len(seen) == 3:
            raise KeyboardInterrupt
        is_bounded = update(weights, *rest)
        seen.append(weights.copy())
        return is_bounded

    model = RBM(8, batch_size=10)
    with monkeypatch.context() as patch:
        patch.setattr(kernels, "update_weights", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.fit(FEW)
    assert_array_equal(model.components_.T, seen[-1])
    assert model.partial_fit(FEW).n_iter_ == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 2, "potential": ci.exactly(2)}, "pass one"),
        ({"potential": ci.at_most([1, 2])}, "batch shape"),
        ({"potential": ci.exactly(9)}, "forbids every count"),
        ({"k": 1.5}, "'k' parameter"),
        ({"binarize": True}, "threshold, not a switch"),
        ({"momentum": 1}, "'momentum' parameter"),
        ({"momentum": [0.5, 1]}, r"momentum is 1.0 at epoch 1; keep it in the range \[0, 1\)"),
        ({"learning_rate": lambda epoch: 1 - epoch}, "learning_rate is -1 at epoch 2"),
        ({"learning_rate": lambda epoch: None}, "function from the epoch to a number"),
        ({"learning_rate": []}, "non-empty list"),
        ({"mask_alpha": 1}, "'mask_alpha' parameter"),
        ({"n_components": 10**7}, "the weights would have.*lower n_components"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        CaRBM(**{"n_components": 8} | options).fit(FEW)


def test_partial_fit_refuses_another_shape():
    model = RBM(8, n_iter=1).fit(FEW)
    with pytest.raises(ValueError, match=r"n_components is 9.*began with \(8, 64\)"):
        model.set_params(n_components=9).partial_fit(FEW)
    model.components_, model.intercept_hidden_ = np.zeros((9, 64)), np.zeros(9)
    with pytest.raises(ValueError, match="from_parameters"):
        model.partial_fit(FEW)


@pytest.mark.parametrize("mask_alpha", [None, 0.5])
def test_weights_count_across_the_pieces_of_a_stream(mask_alpha):
    def after(*weights):
        model = RBM(8, mask_alpha=mask_alpha, random_state=0)
        for piece, weight in zip([FEW, 1 - FEW], weights, strict=False):
            model.partial_fit(piece, sample_weight=np.full(len(piece), weight))
        return model

    first, light, even, heavy = after(1), after(1, 1e-9), after(1, 1), after(1e-9, 1)
    assert_same_parameters(light, first)
    assert_same_parameters(after(1000, 1000), even)
    assert_allclose(light._state.seen.means, FEW.mean(axis=0), atol=1e-8)
    assert_allclose(heavy._state.seen.means, 1 - FEW.mean(axis=0), atol=1e-8)
    assert_allclose(after(3, 1)._state.seen.means, 0.25 + FEW.mean(axis=0) / 2, atol=1e-8)
    if mask_alpha:
        assert_allclose(
            light._state.topology.moments.sums, first._state.topology.moments.sums, atol=1e-5
        )


def test_hidden_biases_start_where_they_are_told():
    model = RBM(3, n_iter=0, init_hidden_bias=-4).fit(np.eye(5))
    assert model.intercept_hidden_.tolist() == [-4, -4, -4]
    with pytest.raises(ValueError, match="init_hidden_bias"):
        RBM(init_hidden_bias=np.nan).fit(np.eye(5))
