"""Machines whose modes no Gibbs chain can leave, against enumeration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import cardinf as ci
from rbm import RBM
from rbm._model import annealing, conditional_chains
from rbm._model.tempering import Base, jump
from tests.checks import assert_follows
from tests.rbm.machines import model_of, random_joint
from tests.rbm.oracle import state_numbers

SHARES = np.array([0.55, 0.3, 0.1, 0.05])
PATTERNS = (np.random.default_rng(0).random((4, 40)) < 0.5) * 1.0


def shares_of(rows):
    return np.bincount(np.abs(rows[:, None] - PATTERNS).sum(axis=2).argmin(axis=1), None, 4) / len(
        rows
    )


@pytest.fixture(scope="module")
def data():
    r = np.random.default_rng(1)
    return np.abs(PATTERNS[r.choice(4, 1500, p=SHARES)] - (r.random((1500, 40)) < 0.05))


@pytest.fixture(scope="module")
def parameters(data):
    model = RBM(15, persistent=True, n_iter=20, random_state=0).fit(data)
    return model.components_, model.intercept_hidden_, model.intercept_visible_


@pytest.fixture
def small(parameters):
    """It can be listed."""
    return RBM.from_parameters(*parameters, random_state=0)


@pytest.fixture
def padded(parameters):
    """The same distribution, with too many idle units to list, and no memory of its data."""
    W, b, a = parameters
    return RBM.from_parameters(np.pad(W, [(0, 25), (0, 0)]), np.pad(b, (0, 25)), a, random_state=0)


def test_persistent_training_gives_each_cluster_its_share(data, small):
    assert_allclose(shares_of(small.sample(20_000)), shares_of(data), atol=0.05)
    stuck = small.gibbs(np.tile(PATTERNS[3], (100, 1)), n_steps=100)
    assert shares_of(stuck)[3] > 0.8


def test_samples_have_the_machines_shares(small, padded):
    assert_allclose(shares_of(padded.sample(2500)), shares_of(small.sample(20_000)), atol=0.035)


def test_imputation_weighs_the_modes(data, small, padded):
    rows = np.where(np.arange(40) < np.arange(12)[:, None] // 2, data[:12], np.nan)
    exact = small.impute(rows)
    assert ((exact > 0.3) & (exact < 0.7)).any()
    assert_allclose(padded.impute(rows), exact, atol=0.05)
    assert_allclose(padded.transform(rows)[:, :15], small.transform(rows), atol=0.05)


@pytest.mark.parametrize("cluster", [0, 3])
def test_the_two_estimates_bracket_the_likelihood(small, padded, cluster):
    """Chains that ran backwards from a light mode alone would flatter it."""
    rows = PATTERNS[[cluster] * 3]
    exact, log_z = small.log_likelihood(rows)[0], padded.log_partition()
    assert abs(log_z.value - 25 * np.log(2) - small.log_partition().value) < 4 * log_z.stderr < 0.25
    assert exact - 1 < padded.log_likelihood(rows, method="reverse_ais")[0] < exact


def test_a_narrow_mode_is_found():
    """Nearly all the mass has the unit on, which from a single start wins only at the end."""
    model = RBM.from_parameters([[30.0]], [-440], [0], visible="gaussian", random_state=0)
    want = 10 + np.log(2 * np.pi) / 2
    assert model.log_partition().value == pytest.approx(want, abs=1e-4)
    assert model.log_partition(method="ais").value == pytest.approx(want, abs=0.3)


@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize("table", [None, ci.potential_table(ci.at_most(2), 5)])
def test_a_jump_keeps_the_machines_law_whatever_the_base(table, n_steps):
    joint, r = random_joint(5, 4, 1.5, table), np.random.default_rng(0)
    law, machine = softmax(-joint.free_energy(joint.visibles)), model_of(joint)._machine()
    base = Base.around(machine.visible, r.random((3, 4)), 3)
    states, moved = jump(machine, base, r.choice(joint.visibles, 20_000, p=law), n_steps, r)
    assert moved > 0.05
    assert_follows(state_numbers(states), law)


def test_a_machine_that_does_not_settle_is_refused_and_names_the_way_out(monkeypatch):
    monkeypatch.setattr(annealing, "_LADDER", (2, 4))
    monkeypatch.setattr(conditional_chains, "_MOST_SWEEPS", 600)
    r = np.random.default_rng(0)
    model = RBM.from_parameters(
        *(r.normal(0, 1, s) for s in [(300, 300), 300, 300]), random_state=0
    )
    gaps = np.full((1, 300), np.nan)
    for ask, name in (
        (model.sample, "n_steps"),
        (model.log_partition, "n_temperatures"),
        (lambda **options: model.impute(gaps, **options), "n_steps"),
        (lambda **options: model.transform(gaps, **options), "n_steps"),
    ):
        with pytest.raises(ValueError, match=f"not settled.*{name}.*unchecked"):
            ask()
        if name == "n_steps":
            assert np.isfinite(ask(n_steps=10)).all()
    with pytest.warns(
        RuntimeWarning, match="effective sample size.*raise n_temperatures"
    ) as caught:
        model.log_partition(n_temperatures=2)
    assert caught[0].filename == __file__
