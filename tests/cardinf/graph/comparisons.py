"""Assertions that a graph's answers are those of enumeration."""

import contextlib
import re
from dataclasses import replace

import numpy as np
import pytest

import cardinf as ci
from tests.checks import assert_logs, assert_probabilities

_REFUSAL = re.compile("round the others away|beyond the range of a float")
_MASKED = -1e8  # a best score below this pays a mask


@contextlib.contextmanager
def right_or_refused(may_refuse):
    """Huge terms may be refused, but never with a false proof that no state is allowed."""
    try:
        yield
    except ValueError as error:
        if (
            not may_refuse
            or isinstance(error, ci.InfeasibleError)
            or not _REFUSAL.search(str(error))
        ):
            raise


def assert_solved(recipe, method="exact"):
    """Every query on one graph. Returns whether any state is allowed."""
    g, joint, arguments = recipe.graph(), recipe.joint(), {"evidence": recipe.evidence}
    assert_logs(g.log_score(joint.states), joint.log_score(joint.states))
    if joint.is_feasible:
        assert_answers(g, arguments | {"method": method}, [recipe], [joint], ())
    else:
        for query in g.infer, g.mode, g.sample:
            with pytest.raises(ci.InfeasibleError):
                query(**arguments, method=method)
    return joint.is_feasible


def assert_batch_solved(batch, method="exact"):
    """Every query on a batch, and then on its feasible rows. Returns how many those are."""
    g, joints, shape = batch.base.graph(), [row.joint() for row in batch.rows], (len(batch.rows),)
    arguments, states = batch.arguments(g, shape), joints[0].states[::37]
    scores = g.log_score(states[:, None], parameters=arguments["parameters"])
    want = np.transpose([joint.log_score(states) for joint in joints])
    assert_logs(scores, want if batch.varied else want[:, :1])
    feasible = [i for i, joint in enumerate(joints) if joint.is_feasible]
    if len(feasible) < len(joints):
        may_refuse = any(joints[i].best < _MASKED for i in feasible)
        if batch.base.evidence:
            with right_or_refused(may_refuse):
                want = [joint.log_partition if joint.is_feasible else -np.inf for joint in joints]
                assert_logs(g.infer(**arguments, method=method).log_partition, want)
        for query in [g.mode, g.sample] + [g.infer] * (not batch.base.evidence):
            with right_or_refused(may_refuse):
                with pytest.raises(ci.InfeasibleError, match=r"in row \(\d+,\)") as caught:
                    query(**arguments, method=method)
                assert int(re.search(r"\d+", str(caught.value))[0]) not in feasible
    if feasible:
        batch = replace(batch, rows=[batch.rows[i] for i in feasible])
        shape = (len(feasible),) if len(feasible) % 2 else (2, len(feasible) // 2)
        arguments = batch.arguments(g, shape) | {"method": method}
        assert_answers(g, arguments, batch.rows, [joints[i] for i in feasible], shape)
    return len(feasible)


def assert_answers(g, arguments, rows, joints, shape):
    """Every query, on rows that all allow some state."""

    def stack(values):
        return np.reshape(values, shape + np.shape(values[0]))

    may_refuse = min(joint.best for joint in joints) < _MASKED
    with right_or_refused(may_refuse):
        r = g.infer(**arguments)
        assert r.exact
        assert_logs(np.asarray(r.log_partition), stack([joint.log_partition for joint in joints]))
        want = stack([joint.probabilities() for joint in joints])
        assert_probabilities(r.probabilities, want)
        for v, x in enumerate(rows[0].logits):
            states = slice(len(x)) if np.ndim(x) else 1
            assert_probabilities(np.asarray(r.marginals[v]), want[..., v, states])
        beliefs = [row.beliefs(joint) for row, joint in zip(rows, joints, strict=True)]
        for handle, each in zip(g.handles, zip(*beliefs, strict=True), strict=True):
            assert_probabilities(r.belief(handle), stack(each))
    with right_or_refused(may_refuse):
        _assert_likely(g.mode(**arguments)[None], joints, shape, -1e-9)
    with right_or_refused(may_refuse):
        _assert_likely(g.sample(20, **arguments, rng=0), joints, shape, -30)


def _assert_likely(states, joints, shape, least_gap):
    assert states.shape[1:] == (*shape, len(joints[0].sizes))
    states = states.reshape(len(states), len(joints), -1)
    assert ((states >= 0) & (states < joints[0].sizes)).all()
    for row, joint in enumerate(joints):
        assert joint.gaps[joint.number(states[:, row])].min() > least_gap
