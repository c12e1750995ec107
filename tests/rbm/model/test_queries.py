"""Every query of a machine, against enumeration."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import BernoulliRBM

import cardinf as ci
from rbm import RBM, CaRBM
from tests.checks import assert_follows
from tests.rbm.machines import DIGITS, FEW, joints, model_of, parameters_of, random_joint
from tests.rbm.oracle import all_states, state_numbers

AT_MOST_2 = ci.potential_table(ci.at_most(2), 5)


def rows_for(joint):
    return 2.5 * joint.visibles - 0.7 if joint.gaussian else joint.visibles


@given(joints(largest=40))
def test_conditionals_energies_and_likelihoods(joint):
    model, V = model_of(joint), rows_for(joint)
    assert_allclose(model.transform(V), joint.hidden_means(V), rtol=0, atol=1e-10)
    assert_allclose(model.inverse_transform(joint.hiddens), joint.visible_means(), atol=1e-10)
    assert_allclose(model.free_energy(V), joint.free_energy(V), rtol=1e-12, atol=1e-9)
    assert_allclose(model.log_likelihood(V), joint.log_likelihood(V), rtol=1e-12, atol=1e-9)
    log_z = model.log_partition()
    assert (log_z.exact, log_z.stderr, log_z.ess) == (True, 0, np.inf)
    assert_allclose(log_z.value, joint.log_partition(), rtol=1e-12, atol=1e-9)


@given(joints())
def test_pseudo_likelihood(joint):
    V = np.vstack([rows_for(joint)[:3], np.full(len(joint.a), 0.3)])
    want = [joint.pseudo_likelihood(v) for v in V]
    assert_allclose(model_of(joint).score_samples(V), want, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("scale", [0.3, 30, 300])
@pytest.mark.parametrize("model", [RBM, CaRBM])
def test_a_wide_rows_score_sums_every_term(model, scale):
    """Against the free energies of the row's neighbours. Large weights overflow a plain product."""
    r = np.random.default_rng(0)
    model = model.from_parameters(*(r.normal(0, scale, s) for s in [(700, 90), 700, 90]))
    X = np.clip(r.random((100, 90)) * 4 - 2, 0, 1)
    for row, score in zip(X[::33], model.score_samples(X)[::33], strict=True):
        off, on = (model.free_energy(np.where(np.eye(90), v, row)) for v in (0, 1))
        want = -np.sum(np.logaddexp(-off, -on) + model.free_energy([row]))
        assert score == pytest.approx(want, rel=1e-10)


@settings(max_examples=25, derandomize=True)
@given(joints(largest=2, binary=True))
def test_a_gibbs_sweep_has_the_exact_kernel_and_keeps_the_models_law(joint):
    model, law = model_of(joint), np.exp(joint.log_likelihood(joint.visibles))
    start = np.tile(joint.visibles[-1], (10_000, 1))
    assert_follows(state_numbers(model.gibbs(start)), joint.transition()[-1])
    start = np.random.default_rng(1).choice(joint.visibles, 10_000, p=law)
    assert_follows(state_numbers(model.gibbs(start, n_steps=2)), law)


@pytest.mark.parametrize("table", [None, AT_MOST_2])
def test_samples_follow_the_model(table):
    joint = random_joint(5, 4, 1, table)
    draws = model_of(joint).sample(10_000, n_steps=30)
    assert_follows(state_numbers(draws), np.exp(joint.log_likelihood(joint.visibles)))


@pytest.mark.parametrize("table", [None, AT_MOST_2])
def test_gaussian_samples_follow_the_mixture(table):
    joint = random_joint(5, 2, 0.6, table, gaussian=True)
    draws = model_of(joint).sample(5000, n_steps=40)[:, 0]
    shares, centres = softmax(joint.log_hidden_weights()), joint.visible_means()[:, 0]
    assert (
        stats.kstest(draws, lambda x: stats.norm.cdf(x[:, None] - centres) @ shares).pvalue > 1e-3
    )


def test_clamped_units_stay_and_the_rest_follow_the_conditional():
    joint = random_joint(5, 4, 1, AT_MOST_2)
    start, clamp = np.tile([1.0, 0, 0, 0], (10_000, 1)), [True, True, False, False]
    draws = model_of(joint).gibbs(start, n_steps=30, clamp=clamp)
    agrees = (joint.visibles[:, :2] == [1, 0]).all(axis=1)
    law = np.exp(joint.log_likelihood(joint.visibles)) * agrees
    assert_follows(state_numbers(draws), law / law.sum())


def test_gibbs_moves_on_unless_seeded_and_takes_its_own_output():
    model = RBM(8, n_iter=1, binarize=8, random_state=0).fit(FEW * 16)
    assert (model.gibbs(FEW * 16) != model.gibbs(FEW * 16)).any()
    assert_array_equal(
        model.gibbs(FEW * 16, random_state=1), model.gibbs(FEW > 0.5, random_state=1)
    )
    assert_array_equal(model.gibbs(FEW[0] * 16, n_steps=0), FEW[0] > 0.5)


def test_the_same_answers_as_scikit_learn():
    peer = BernoulliRBM(20, n_iter=2, random_state=0).fit(FEW)
    model = RBM.from_parameters(*parameters_of(peer))
    assert_allclose(model.transform(FEW), peer.transform(FEW), rtol=1e-12)
    assert_allclose(model.free_energy(FEW), peer._free_energy(FEW), rtol=1e-12)


def test_a_layer_of_thousands_of_units():
    model = RBM.from_parameters(np.zeros((2500, 2)), np.zeros(2500), [0, 0])
    assert model.log_partition().value == pytest.approx(2502 * np.log(2), rel=1e-14)


@pytest.mark.parametrize("potential", [ci.at_most(2), ci.at_least(198), ci.exactly(0)])
def test_few_allowed_states_of_many_units_are_listed(potential):
    bias = np.random.default_rng(0).normal(size=200)
    model = CaRBM.from_parameters(np.zeros((200, 70)), bias, np.zeros(70), potential=potential)
    want = ci.Cardinality(bias, potential).log_partition() + 70 * np.log(2)
    assert model.log_partition(method="exact").value == pytest.approx(want, rel=1e-12)


@pytest.mark.parametrize("gaussian", [False, True])
@pytest.mark.parametrize("potential", [None, ci.at_most(3), ci.exactly(5), np.sin])
def test_ais_agrees_with_enumeration_on_strong_weights(potential, gaussian):
    table = potential and ci.potential_table(potential, 8)
    joint = random_joint(8, 10, 0.7 if gaussian else 2, table, gaussian)
    result = model_of(joint).log_partition(method="ais", n_temperatures=500)
    assert not result.exact
    assert 10 < result.ess <= 100
    assert abs(result.value - joint.log_partition()) < 4 * result.stderr < 1


def test_the_standard_error_of_ais_is_its_spread():
    joint = random_joint(6, 8, 1.5)
    model = model_of(joint)
    runs = [model.log_partition(method="ais", n_temperatures=40) for _ in range(150)]
    scores = [(run.value - joint.log_partition()) / run.stderr for run in runs]
    assert abs(np.mean(scores)) < 0.35
    assert 0.8 < np.std(scores) < 1.25


def test_an_estimated_score_is_unbiased_and_its_own():
    X = np.hstack([DIGITS[:600] > 0.5, DIGITS[600:1200] > 0.8, DIGITS[:600] > 0.9])
    model = CaRBM(12, k=3, n_iter=5, random_state=0).fit(X)
    estimate = partial(model.score_samples, n_terms=64)
    scores, exact = estimate(X), model.score_samples(X)
    assert 0 < abs(np.mean(scores - exact)) < 4 * stats.sem(scores - exact)
    assert model.score(X) == pytest.approx(exact.mean())
    assert_allclose(estimate(X[::-1].astype(np.float32)), scores[::-1], rtol=1e-6)
    assert_allclose(estimate(X[7:8]), scores[7:8], rtol=1e-12)


def test_edited_attributes_count_but_later_arguments_do_not():
    model = CaRBM(6, k=2, n_iter=1).fit(FEW).set_params(k=1, binarize=2)
    model.components_, model.intercept_hidden_ = np.zeros((6, 64)), np.zeros(6)
    states = all_states(6)
    assert_allclose(model.transform(FEW[:1])[0], states[states.sum(axis=1) <= 2].mean(axis=0))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: m.log_likelihood(FEW), "other than 0 and 1.*binarize="),
        (lambda m: m.log_likelihood(FEW > 0, np.nan), "log_z must be finite"),
        (lambda m: m.log_partition(method="exact"), 'too many states.*method="ais"'),
        (lambda m: m.log_partition(method="mcmc"), "method must be"),
        (lambda m: m.log_partition(n_chains=1), "n_chains must be an integer of at least 2"),
        (lambda m: m.log_partition(n_chains=10**9), "lower n_chains"),
        (lambda m: m.sample(10**12), "draw fewer"),
        (lambda m: m.sample(2.5), "n_samples must be an integer"),
        (lambda m: m.gibbs(FEW, clamp=[3, 4]), "not the units' numbers"),
        (lambda m: m.gibbs(FEW, clamp=[True, False]), "clamp has shape"),
        (lambda m: m.inverse_transform(FEW), "one for each of the 50 hidden units"),
        (lambda m: m.free_energy(FEW[:, :9]), "expecting 64 features"),
        (lambda m: m.inverse_transform(FEW[:, :50] - 0.5), "H holds values from -0.5"),
    ],
)
def test_bad_questions(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(RBM(50, n_iter=0, init_scale=1, random_state=0).fit(FEW))


def test_an_input_that_overflows_is_refused():
    with pytest.raises(ValueError, match="not finite in float64; scale X"):
        RBM.from_parameters([[1.7e308, 1.7e308]], [0], [0, 0]).transform([[1, 1]])


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        ((np.zeros((3, 2)), np.zeros(2), np.zeros(3)), {}, "transpose it"),
        ((np.zeros((3, 2)), np.zeros(3), np.zeros(2)), {"n_components": 4}, "n_components=3"),
        ((np.zeros((1, 1)), [np.nan], [0]), {}, "intercept holds NaN"),
        (([[np.inf]], [0], [0]), {}, "components contains infinity"),
    ],
)
def test_bad_parameters(parts, options, message):
    with pytest.raises(ValueError, match=message):
        RBM.from_parameters(*parts, **options)


@pytest.mark.parametrize("method", ["sample", "log_partition"])
def test_an_unfitted_model_says_so(method):
    with pytest.raises(NotFittedError):
        getattr(RBM(), method)()
