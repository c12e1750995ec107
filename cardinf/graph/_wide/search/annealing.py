"""Simulated annealing: chains that cool slowly, and the best states that they visit."""

import itertools

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.simd import WIDTH
from ..model import Model
from ..sampling.chains import Chains
from ..sampling.sites import sites_of
from ..sampling.tilts import fit_tilts
from ..setting import Setting

# Powers of the distribution, in units that make a typical term 1.
_HOT, _WARM, _COOL, _COLD = 0.3, 1.0, 4.0, 30.0
_N_STEPS, _DRAWS_PER_STEP, _HUGE = 24, 8, 1e3
# The sweeps of each round. Some models gain by restarts, and others by patience.
_ROUNDS = (100.0,) * 6 + (500.0,) * 2


def anneal(
    setting: Setting, start: Integers, k: int, most_sweeps: float, work: float
) -> list[Integers]:
    """Up to k distinct states, the best first. None is worse than the allowed `start`."""
    model, found = setting.model, [start]
    gaps = _gaps(model)
    typical, paid = _typical(model, gaps), gaps[model.cells(start)].max()
    cool = model.powered(_COOL / typical)
    sites = sites_of(cool, fit_tilts(cool, setting.cavities * (_COOL / typical)), start)
    left = most_sweeps
    for number, n_sweeps in enumerate(itertools.cycle(_ROUNDS)):  # until the sweeps run out
        # Every other round only warms the best state, which may be right in most places already.
        powers = np.geomspace(_WARM if number % 2 else _HOT, _COLD, _N_STEPS)
        if number == 0 and paid > _HUGE * typical:  # huge terms are settled at their own scale
            powers = np.append(np.geomspace(_HOT * typical / paid, _HOT, _N_STEPS), powers)
        chains = Chains(cool, sites, found[:1] * WIDTH, setting.rng)
        lasts = dict[int, tuple[Integers, int]]()
        left = min(left, work / chains.sweep_work)
        if (n_sweeps := min(n_sweeps, left)) < _N_STEPS and number:
            break
        left -= max(n_sweeps, _N_STEPS)
        n_draws = int(np.clip(n_sweeps / _N_STEPS, 1, _DRAWS_PER_STEP))
        for power in powers:
            chains.set_betas(np.array([power / _COOL]))
            for (states,), (scores,) in chains.draw(
                n_draws, max(1, int(n_sweeps / _N_STEPS / n_draws))
            ):
                draws, runs = np.nonzero(scores > -np.inf)
                places = zip(draws.tolist(), runs.tolist(), strict=True)
                lasts |= {run: (states, draw) for draw, run in places}
                best = np.argsort(-scores[draws, runs])[: 2 * k - 1]
                found = best_of(model, [*found, *states[:, draws[best], runs[best]].T.copy()], k)
            chains.tune()
        for run, (states, draw) in lasts.items():
            fused = _fused(model, found[0], states[:, draw, run].copy())
            found = best_of(model, [*found, fused], k)
    return found


def best_of(model: Model, states: list[Integers], k: int) -> list[Integers]:
    """The k best that differ. Of equals the earlier come first."""
    distinct = {state.tobytes(): state for state in states}.values()
    return sorted(distinct, key=lambda state: -model.score(state))[:k]


def _fused(model: Model, state: Integers, other: Integers) -> Integers:
    """A fusion move: in each separate region where two allowed states differ, take the better."""
    from scipy import sparse  # slow to import

    n, size = state.size, state.size + model.origins.size
    is_linked = np.repeat(state != other, np.diff(model.link_starts))
    variables = np.repeat(np.arange(n), np.diff(model.link_starts))[is_linked]
    links = np.ones(variables.size), (variables, n + model.links[is_linked, 0])
    _, regions = sparse.csgraph.connected_components(sparse.coo_array(links, (size, size)), False)
    terms = np.append(model.logits, model.values)
    gains = np.bincount(regions, terms[model.cells(other)] - terms[model.cells(state)])
    return np.where(gains[regions[:n]] > 0, other, state)


def _gaps(model: Model) -> Floats:
    """How far each allowed cell lies below the best of its variable or table."""
    starts, terms = model.cell_starts, np.append(model.logits, model.values)
    gaps = np.repeat(np.maximum.reduceat(terms, starts[:-1]), np.diff(starts)) - terms
    return np.where(gaps < np.inf, gaps, 0.0)


def _typical(model: Model, gaps: Floats) -> float:
    """The median over the variables and factors of their mean gap."""
    sums, counts = (np.add.reduceat(x, model.cell_starts[:-1]) for x in (gaps, gaps > 0))
    uses = np.append(np.ones(model.sizes.size, np.int64), np.bincount(model.tables))
    means = np.repeat(sums / np.maximum(1, counts), uses * (counts > 0))
    return float(np.median(means)) if means.size else 1.0
