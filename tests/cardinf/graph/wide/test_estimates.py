"""Default answers for wide graphs are within their tolerance, or are refused."""

import contextlib
import itertools
import math
import pickle

import numpy as np
import pytest
from scipy import special

import cardinf as ci
from benchmarks.graphs.estimates import as_if_wide
from benchmarks.graphs.families import peaked_counts
from benchmarks.graphs.races import unplanned
from cardinf._runtime import dispatch
from cardinf.graph import FactorGraph, IntractableError
from cardinf.graph._wide.estimate import importance, race, tempering
from cardinf.graph._wide.sampling import worm
from tests import ways
from tests.cardinf.graph.models import Model, assignment, grid
from tests.cardinf.graph.wide.loops import Mixed, random_mixed
from tests.cardinf.graph.wide.test_loopy import ONE, normal
from tests.stress.test_graphs import small_graph


def assert_estimated(r, probabilities, log_z=None, atol=0.05):
    """Within the tolerance, and within what the standard errors allow."""
    errors = abs(r.probabilities - probabilities)
    assert not r.exact
    assert errors.max() <= atol
    assert np.all(errors <= 5 * r.stderr + 1e-9)
    if log_z is not None:
        assert abs(r.log_partition - log_z) <= min(4 * atol, 5 * r.log_partition_stderr + 1e-6)


def binary(marginals):
    return np.stack([1 - marginals, marginals], axis=-1)


@pytest.mark.parametrize("seed", range(11))
def test_each_method_against_enumeration(seed, one_method):
    model = random_mixed(seed, scale=1.0, forbidden=0.04)
    g, allowed = model.graph(), model.states[model.gaps > -np.inf]
    r, width = g.infer(model.evidence, atol=0.02), max(2, *model.sizes)
    want = np.array([np.bincount(h, model.probs, width) for h in model.states.T])
    log_z = special.logsumexp(g.log_score(allowed))
    assert_estimated(r, want, None if one_method in ("chains", "worm") else log_z, 0.02)
    handles = g.handles[len(model.logits) :]
    for handle, (kind, scope, _, *rest) in zip(handles, model.factors, strict=True):
        belief = np.zeros([model.sizes[v] for v in scope])
        np.add.at(belief, tuple(model.states[:, scope].T), model.probs)
        if kind == "count":
            belief = np.bincount(model.totals(scope, *rest).ravel(), belief.ravel())
        np.testing.assert_allclose(r.belief(handle), belief, atol=0.02)
        assert not r.belief(handle)[belief == 0].any()


def test_darwins_finches():
    """The number of such matrices is known exactly."""
    rows = 17, 14, 14, 13, 12, 11, 10, 10, 10, 6, 2, 2, 1
    columns = 4, 4, 11, 10, 10, 8, 9, 10, 8, 9, 3, 10, 4, 7, 9, 3, 3
    g, ids = FactorGraph(), np.arange(13 * 17).reshape(13, 17)
    g.add_variables(ids)
    for line, total in zip([*ids, *ids.T], rows + columns, strict=True):
        g.add_cardinality(line, ci.exactly(total))
    r, draws = g.infer(), g.sample(100, rng=0).reshape(100, 13, 17)
    error = abs(r.log_partition - math.log(67_149_106_137_567_626))
    assert error < min(0.05, 3 * r.log_partition_stderr)
    assert not r.stderr[:17].any()  # the first finch lives on every island
    assert (draws.sum(axis=2) == rows).all()
    assert (draws.sum(axis=1) == columns).all()
    assert len(np.unique(draws, axis=0)) == 100


@pytest.mark.usefixtures("all_wide")
@pytest.mark.parametrize("noise", [0.02, 0.1])
def test_a_matching_against_a_recursion_over_subsets(noise):
    points, n = np.random.default_rng(0).random((12, 2)), 12
    logits = -((points[:, None] - points - normal(0, noise, (n, 2))) ** 2).sum(2) / (2 * noise**2)
    logits += normal(0, 100, n, 1)  # which changes only log Z

    def log_permanent(scores):
        logs, sets = np.where(np.arange(1 << len(scores)), -np.inf, 0), np.arange(1 << len(scores))
        for row in scores:
            terms = [
                np.where(sets >> j & 1, logs[sets ^ 1 << j] + x, -np.inf) for j, x in enumerate(row)
            ]
            logs = np.logaddexp.reduce(terms)
        return logs[-1]

    minors = [log_permanent(np.delete(np.delete(logits, i, 0), j, 1)) for i, j in np.ndindex(n, n)]
    want = np.exp(logits.ravel() + minors - (log_z := log_permanent(logits)))
    assert_estimated(assignment(logits, ONE, ONE).graph().infer(), binary(want), log_z)


def test_a_bag_with_every_class_total():
    """The logits are sums of a term for the item and one for the class, so all labellings tie."""
    totals, of_items, of_classes = (
        np.array([40, 1, 0, 9, 22, 3, 30, 5, 12, 6]),
        normal(0, 3, 128),
        normal(0, 3, 10),
    )
    g = FactorGraph()
    g.add_categorical(range(128), of_items[:, None] + of_classes)
    for state, total in enumerate(totals):
        g.add_cardinality(range(128), ci.exactly(total), state=state)
    log_z = (
        special.gammaln(129)
        - special.gammaln(totals + 1).sum()
        + of_items.sum()
        + totals @ of_classes
    )
    assert_estimated(g.infer(), np.tile(totals / 128, (128, 1)), log_z)


@pytest.mark.usefixtures("all_wide")
def test_parity_checks_against_their_rank():
    r, g = np.random.default_rng(0), FactorGraph()
    scopes = [np.append(i, r.choice(np.arange(i + 1, 32), 3, replace=False)) for i in range(16)]
    g.add_variables(range(32))
    g.add_tables(scopes, np.where(np.indices([2] * 4).sum(axis=0) % 2, -np.inf, 0))
    assert_estimated(g.infer(), 0.5, 16 * math.log(2))
    assert not (g.sample(100, rng=0)[:, scopes].sum(axis=2) % 2).any()


def test_a_large_grid_of_nearly_independent_pixels():
    """Its bounds on log Z from above and below nearly meet, and must not be taken to cross."""
    logits = normal(0, 1, (50, 50))
    on, r = special.expit(logits), grid(logits, 1e-6).graph().infer(effort=0.2)
    of_edges = 1e-6 * ((on[1:] * on[:-1]).sum() + (on[:, 1:] * on[:, :-1]).sum())
    assert_estimated(r, binary(on.ravel()), np.logaddexp(0, logits).sum() + of_edges)


def all_pairs(n, logit, weight, potential=None):
    """A graph whose score depends only on the count; its marginals; and its log Z."""
    g, c = FactorGraph(), np.arange(n + 1)
    g.add_variables(range(n), logit)
    g.add_edges(np.transpose(np.triu_indices(n, 1)), weight)
    scores = np.log(special.comb(n, c)) + logit * c + weight * c * (c - 1) / 2
    if potential is not None:
        g.add_cardinality(range(n), potential)
        scores += potential
    return g, binary(np.full(n, special.softmax(scores) @ c / n)), special.logsumexp(scores)


@pytest.mark.parametrize("lead", [0.0, 1.0, 2.5])
def test_two_distant_peaks_are_weighed(lead):
    g, *want = all_pairs(60, -0.25 * 59 / 2 + lead / 60, 0.25)
    assert_estimated(g.infer(), *want)


@pytest.mark.parametrize("total", [0, 5, 57, 60])
def test_a_narrow_peak_with_most_of_the_mass_is_found_or_refused(total):
    spike = np.where(np.arange(61) == total, 1.0, 0.0)
    flat = all_pairs(60, -0.3, 0.01)[2] - all_pairs(60, -0.3, 0.01, np.log(spike + 1e-300))[2]
    g, *want = all_pairs(60, -0.3, 0.01, spike * (flat + 1.5))
    try:
        assert_estimated(g.infer(effort=0.05), *want)
    except IntractableError as error:
        refusal = str(error)
        assert "could not estimate" in refusal


@pytest.mark.usefixtures("all_wide")
def test_nearly_deterministic_loops():
    r = np.random.default_rng(0)
    pairs = [p for p in itertools.combinations(range(14), 2) if r.random() < 0.3]
    model = Model(
        normal(0, 0.5, 14), [("table", p, r.choice([-25, 25]) * np.eye(2)) for p in pairs]
    )
    joint = model.joint()
    assert_estimated(model.graph().infer(), binary(joint.marginals), joint.log_partition)


def test_a_chain_in_a_heavy_peak_refutes_particles_that_miss_it(monkeypatch):
    """Every particle is told that all the variables are off."""
    g, *_ = all_pairs(60, -0.25 * 59 / 2 + 0.1, 0.25)
    made = race.Importance

    def blinded(model, order, tilts, rng):
        hidden = np.where(np.arange(model.logits.size) % 2, model.logits - 1, model.logits)
        return made(model._replace(logits=hidden), order, tilts, rng)

    monkeypatch.setattr(race, "Importance", blinded)
    monkeypatch.setattr(race, "_FIRST_RUNGS", 10**9)  # so no tempering can be afforded
    with pytest.raises(IntractableError, match="disagree"):
        g.infer(effort=0.05)


def test_a_refusal_says_how_far_it_got_and_carries_the_estimate():
    g, want, log_z = all_pairs(60, -0.3, 0.01)
    with pytest.raises(
        IntractableError, match=r"got within 0\.0.*effort or atol.*approximate"
    ) as caught:
        g.infer(atol=1e-4, effort=0.02)
    assert_estimated(pickle.loads(pickle.dumps(caught.value)).estimate, want)
    assert caught.value.estimate.log_partition == pytest.approx(log_z, abs=0.2)


@pytest.mark.usefixtures("all_wide")
def test_log_z_waits_until_it_is_read_and_is_checked_too(monkeypatch):
    monkeypatch.setattr(race.Importance, "cost", lambda *_: math.inf)
    model = grid(normal(-1, 1, (3, 4)), 0.5)
    r, joint = model.graph().infer(), model.joint()
    assert r._beliefs.pending
    assert "estimated" in repr(r)
    assert_estimated(pickle.loads(pickle.dumps(r)), binary(joint.marginals), joint.log_partition)
    monkeypatch.setattr(race, "_FIRST_RUNGS", 10**9)
    with pytest.raises(IntractableError, match=r"log Z to within 0\.2"):
        r.log_partition  # noqa: B018


@pytest.mark.usefixtures("all_wide")
def test_the_entropy_and_a_joint_law():
    model = grid(normal(-1, 1, (3, 4)), 0.8, ci.between(3, 6))
    r, joint = model.graph().infer(atol=0.02), model.joint()
    assert r.entropy == pytest.approx(special.entr(joint.probs).sum(), abs=0.16)
    np.testing.assert_allclose(r.joint([0, 11, 5]), joint.table_belief([0, 11, 5]), atol=0.02)


@pytest.mark.usefixtures("no_minimum")
def test_a_batch_with_evidence_a_mask_and_an_exact_component():
    g, n = all_pairs(60, 0.0, 0.01)[0], 60
    g.add_variables(["a", "b", "c", "masked"], [0.5, 0, 0, -1e30])
    some = g.add_cardinality(["a", "b", "c"], ci.at_least(1))
    g.add_edges([("masked", 0), ("a", "b")], [5.0, 0.0])
    r = g.infer({0: [[0], [1]]}, parameters={g.handles[0]: np.array([-1.0, 0.2])[:, None]})
    for (value, logit), probabilities, log_z in zip(
        itertools.product([0, 1], [-1.0, 0.2]),
        r.probabilities.reshape(4, -1, 2),
        r.log_partition.ravel(),
        strict=True,
    ):
        _, want, rest = all_pairs(n - 1, logit + 0.01 * value, 0.01)
        np.testing.assert_allclose(probabilities[1:n], want, atol=0.05)
        assert log_z == pytest.approx(
            rest + logit * value + math.log(4 * math.exp(0.5) + 3), abs=0.2
        )
    assert r.stderr[..., 1:n, :].all()
    assert not r.stderr[..., [0, *range(n, n + 4)], :].any()
    np.testing.assert_allclose(r.belief(some).sum(axis=-1), 1)


@pytest.mark.usefixtures("no_minimum")
def test_a_call_repeats_itself_on_any_threads_unless_it_is_seeded(threads):
    g, found = all_pairs(60, -0.3, 0.01, np.where(np.arange(61) == 20, 0, -np.inf))[0], []
    for n, rng in (1, None), (3, None), (3, 1):
        threads(n)
        r = g.infer(rng=rng)
        found.append(np.append(r.marginals_array, r.log_partition))
    np.testing.assert_array_equal(*found[:2])
    assert not np.array_equal(*found[1:])


def test_standard_errors_of_exact_and_unchecked_answers():
    g = Mixed([0.0, [0, 1, 2]], [("table", [0, 1], np.eye(2, 3))] * 2).graph()
    exact, rough = g.infer(), g.infer(method="approximate")
    assert exact.stderr.shape == rough.stderr.shape == (2, 3)
    assert not exact.stderr.any()
    assert exact.log_partition_stderr == 0
    assert np.isnan([*rough.stderr.ravel(), rough.log_partition_stderr]).all()


def test_effort_moves_the_line_between_exact_and_estimated():
    g = all_pairs(24, -0.3, 0.01)[0]
    assert g.is_exact()
    assert not g.is_exact(effort=1e-3)
    assert "estimate" in repr(g.plan(effort=1e-3))


@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf, "1", None])
@pytest.mark.parametrize("name", ["atol", "effort"])
def test_a_bad_tolerance_or_effort_is_named(name, value):
    for query in FactorGraph().infer, FactorGraph().sample:
        with pytest.raises(ValueError, match=f"{name} must be a finite number above 0"):
            query(**{name: value})


@pytest.mark.slow
@pytest.mark.usefixtures("all_wide")
def test_the_interpreter_gives_the_same_estimate(monkeypatch):
    """One short step of every method, with a worm."""
    monkeypatch.setattr(worm, "_LEAST_FACTORS", 0)
    monkeypatch.setattr(tempering, "_FIRST_SWEEPS", 12)
    monkeypatch.setattr(importance, "_FIRST_PARTICLES", 4)
    monkeypatch.setattr(race, "_FIRST_RUNGS", 2)
    estimates = []

    def step(self):
        waiting = [method for method in self._methods if not method.work]
        estimates.extend([] if waiting else [method.estimate.means for method in self._methods])
        return (waiting[0], 1) if waiting else None

    monkeypatch.setattr(race.Race, "_next", step)
    factors = [("table", [0, 1], np.eye(2)), ("table", [1, 2], np.eye(2, 3))]
    model = Mixed(
        [0.3, -0.2, [0, 1, 0.5], 0.0], [*factors, ("count", range(4), ci.exactly(2), None, None)]
    )
    for way in ways.calling(dispatch.Kernel.interpret), contextlib.nullcontext():
        with way, contextlib.suppress(IntractableError):
            model.graph().infer(effort=1e-6)
    np.testing.assert_allclose(estimates[:3], estimates[3:], atol=1e-12)
    assert len(estimates) == 6


@pytest.mark.slow
@pytest.mark.parametrize("seed", [128, 206])
def test_log_z_holds_the_bulk_and_the_peak_of_a_count(seed):
    """On the first a short ladder errs high, and on the second the particles miss the bulk."""
    g = peaked_counts(np.random.default_rng(seed))
    want = g.infer(method="exact").log_partition
    with as_if_wide(64):
        r = unplanned(g).infer(effort=0.25)
        assert not r.exact
        assert abs(r.log_partition - want) < 0.12


@pytest.mark.usefixtures("all_wide")
@pytest.mark.parametrize("number", [325, 482])
def test_chains_that_give_no_allowed_state_lead_to_no_wrong_answer(number):
    """Stiff graphs, on which the particles miss a state or a burn-in loses every allowed one."""
    recipe = small_graph(np.random.default_rng([0, number]), 3000)[1]
    g, joint = recipe.graph(), recipe.joint()
    with contextlib.suppress(IntractableError):
        assert (
            joint.gaps[joint.number(g.sample(20, recipe.evidence, effort=0.05, rng=0))].min() > -30
        )
    with contextlib.suppress(IntractableError):
        found = g.infer(recipe.evidence, effort=0.05)
        np.testing.assert_allclose(found.probabilities, joint.probabilities(), atol=0.05)


@pytest.mark.usefixtures("all_wide")
@pytest.mark.parametrize("rng", range(1, 5))
def test_chains_get_time_to_refute_particles_that_miss_a_peak(rng):
    recipe = small_graph(np.random.default_rng([3, 103]), 3000)[1]
    assert_estimated(recipe.graph().infer(recipe.evidence, rng=rng), recipe.joint().probabilities())


@pytest.mark.usefixtures("all_wide")
def test_a_log_z_above_the_bound_from_the_entropies_is_refused():
    """One state has all the mass, and the ladder's estimate is 0.6 too high."""
    recipe = small_graph(np.random.default_rng([1, 902]), 3000)[1]
    found = recipe.graph().infer(recipe.evidence, effort=0.05)
    with contextlib.suppress(IntractableError):
        assert found.log_partition == pytest.approx(recipe.joint().log_partition, abs=0.2)


@pytest.mark.usefixtures("all_wide")
def test_an_estimate_must_hold_a_heavy_state_that_a_chain_is_stuck_in():
    """It has a fifth of the mass, and the particles never propose it."""
    recipe = small_graph(np.random.default_rng([4, 398]), 3000)[1]
    assert_estimated(recipe.graph().infer(recipe.evidence), recipe.joint().probabilities())
