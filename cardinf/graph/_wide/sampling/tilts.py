"""A tilt for each count that would centre its total, if the variables were independent.

Adding λ · total to the logits and taking it from the count's potential leaves the distribution as
it is. λ is the *shift*. Under row and column quotas, fitting it is Sinkhorn's scaling.
Unlike belief propagation, it leaves a fair probability to every state that matters.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.compiler import inline, kernel
from ..model import Model, members_of, n_states, step_of

_CENTRED = 0.02  # in standard deviations
_LONGEST_MOVE = 2.0  # of a logit, in one step
_MOST_VISITS, _LEAST_SWEEPS, _MOST_SWEEPS = 2e7, 30, 3000


class Tilts(NamedTuple):
    """The tilts of a model's counts."""

    shifts: Floats
    peaks: Integers  # the likeliest entry of each
    logits: Floats  # of the variables, with the shifts added


def fit_tilts(model: Model, logits: Floats) -> Tilts:
    """Fit the tilts by coordinate descent, from logits that stand in for the tables too."""
    longest, first = model.longest_steps(), model.first_count
    tilts = Tilts(np.zeros(longest.size), model.origins[first:].copy(), logits.copy())
    if longest.size:
        n_links = model.scope_starts[-1] - model.scope_starts[first]
        n_visits = n_links * model.sizes.mean() + model.values.size - model.origins[first]
        for _ in range(int(np.clip(_MOST_VISITS / n_visits, _LEAST_SWEEPS, _MOST_SWEEPS))):
            if _sweep(model, longest, tilts) < _CENTRED:
                break
    return tilts


def logits_added_by(model: Model, shifts: Floats) -> Floats:
    """What tilts with these shifts add to the logits."""
    starts = model.scope_starts[model.first_count :]
    states, steps = model.steps(scopes := model.scopes[starts[0] :])
    shifts = np.repeat(np.repeat(shifts, np.diff(starts)), model.sizes[scopes[:, 0]])
    return np.bincount(states, shifts * steps, model.logits.size).astype(np.float64)


@inline
def _of_members(model: Model, members: Integers, logits: Floats) -> tuple[float, float]:
    """The mean and variance of a count's total, if its members were independent."""
    mean = variance = 0.0
    for link in range(len(members)):
        own = logits[model.state_starts[members[link, 0]] :]
        size = n_states(model, members[link, 0])
        top, total, first, second = -math.inf, 0.0, 0.0, 0.0
        for state in range(size):
            top = max(top, own[state])
        for state in range(size):
            weight = math.exp(own[state] - top) if own[state] < top else 1.0
            step = float(step_of(model, members, link, state))
            total, first, second = total + weight, first + weight * step, second + weight * step**2
        mean += first / total
        variance += max(0.0, second / total - (first / total) ** 2)
    return mean, variance


@inline
def _of_totals(
    table: Floats, heeds_table: bool, shift: float, mean: float, variance: float
) -> tuple[float, float, int]:
    """The mean, variance and peak of a Gaussian, perhaps times the potential less its tilt."""
    top, peak, total, first, second = -math.inf, 0, 0.0, 0.0, 0.0
    for c in range(table.size):
        score = (table[c] - shift * c if heeds_table else 0.0) - (c - mean) ** 2 / (2 * variance)
        if score > top:
            scale, top, peak = math.exp(top - score), score, c
            total, first, second = total * scale, first * scale, second * scale
        if score > top - 30:
            weight, gap = math.exp(score - top), c - mean
            total, first, second = total + weight, first + weight * gap, second + weight * gap**2
    total = max(total, 1.0)
    return mean + first / total, second / total - (first / total) ** 2, peak


@kernel
def _sweep(model: Model, longest: Integers, tilts: Tilts) -> float:
    """One Newton step for each count in turn. Return the largest error that they had."""
    worst = 0.0
    for i in range(longest.size):
        a, step = model.first_count + i, float(longest[i])
        members = members_of(model, a)
        table = model.values[model.origins[a] : model.table_starts[model.tables[a] + 1]]
        mean, variance = _of_members(model, members, tilts.logits)
        wanted, left, peak = _of_totals(table, True, tilts.shifts[i], mean, variance + step**2 / 4)
        # A bell over few whole numbers is off centre by itself, which must not tilt a flat table.
        centre, whole, _ = _of_totals(table, False, 0.0, mean, variance + step**2 / 4)
        error = wanted - mean - (centre - mean) * min(1.0, left / (whole + 1e-300))
        newton = error / (variance + 1e-3 * step**2)
        move = min(max(newton, -_LONGEST_MOVE / step), _LONGEST_MOVE / step)
        worst = max(worst, abs(error) / math.sqrt(variance + 0.01 * step**2))
        tilts.shifts[i], tilts.peaks[i] = tilts.shifts[i] + move, model.origins[a] + peak
        for link in range(len(members)):
            own = tilts.logits[model.state_starts[members[link, 0]] :]
            for state in range(n_states(model, members[link, 0])):
                own[state] += move * step_of(model, members, link, state)
    return worst
