"""Sequential Monte Carlo: many weighted states, built together one variable at a time.

Each variable is drawn from a proposal, and importance weights correct for that. Once a few
particles hold most of the weight, they are resampled. The estimate of Z is unbiased.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._kernels.numerics.random import key_from, stream_of, uniform
from ...._runtime.compiler import inline, kernel
from ..._model.arrays import running_starts
from ..model import Model, n_states, step_of
from .lookahead import AFTER, BEFORE, LOST, Lookahead, dispersion, look_ahead
from .minibuckets import MiniBuckets
from .tilts import Tilts, fit_tilts, logits_added_by

_UNEVEN = 0.5  # resample when the effective sample size falls to this share of the particles
_N_PILOTS, _PILOT_RUNS, _PILOT_PARTICLES = 3, 8, 32
_LEAST_TOTAL = 1e-280  # of the weights; below it they near underflow, and the run has died


class Particles(NamedTuple):
    """One run. If none survived, log Z is -inf."""

    states: Integers  # (variables, particles)
    weights: Floats  # which add up to 1
    log_partition: float


class _Conditionals(NamedTuple):
    """The buckets' tables, with their own variable on the last axis."""

    starts: Integers  # of each variable's buckets
    axis_starts: Integers  # for each bucket
    axes: Integers  # (any, 2): an earlier variable and its stride
    table_starts: Integers
    tables: Floats


class _Population(NamedTuple):
    states: Integers
    totals: Integers  # (counts, particles): the partial sums
    weights: Floats
    odds: Floats  # (states, particles), for the variable being drawn
    entries: Integers


class Proposal:
    """The proposal distribution, from mini-buckets and a look-ahead, and the runs that it draws.

    Attributes
    ----------
    work, particle_work : what it took to build, and what one particle takes
    is_exact : whether larger buckets would be no better
    """

    def __init__(
        self,
        model: Model,
        order: Integers,
        tilts: Tilts,
        buckets: MiniBuckets,
        rng: np.random.Generator,
    ) -> None:
        """The buckets hold the tilts' shifts, and eliminate the variables in this order."""
        self._model, self._order, self.is_exact = model, order[::-1].copy(), buckets.is_exact
        self._conditionals = own = _flattened(buckets, model.sizes)
        ranks, n_counts = self._order.argsort(), tilts.shifts.size
        # A variable must follow its particle through resampling while later ones depend on it.
        self._needed_until = ranks + 1
        users = np.repeat(ranks, np.diff(own.axis_starts[own.starts]))
        np.maximum.at(self._needed_until, own.axes[:, 0], users + 1)
        members = model.scopes[model.scope_starts[model.first_count] :, 0]
        n_links = np.diff(own.starts) + np.bincount(members, minlength=ranks.size)
        self.particle_work = float((1 + model.sizes) @ (2.0 + n_links) + len(own.axes) / 2)
        self.work, shifts, pilot = buckets.work, np.zeros(n_counts), None
        log_chances = tilts.logits
        for _ in range(_N_PILOTS if n_counts and buckets.buckets else 0):
            # Tables correlate the members of a count, so draws without the counts centre it better.
            tables = model.with_factors(np.arange(model.origins.size) < model.first_count)
            self._aim(buckets, shifts, look_ahead(tables, ranks, shifts[:0], log_chances, None))
            runs = [self.draw(_PILOT_PARTICLES, rng) for _ in range(_PILOT_RUNS)]
            if min(run.log_partition for run in runs) == -math.inf:
                break
            pilot = np.hstack([run.states[:, resampled(run.weights, rng)] for run in runs])
            self.work += pilot.shape[1] * self.particle_work
            moves, log_chances = _recentred(model, pilot, tilts.shifts + shifts)
            shifts += moves
        log_chances = log_chances - np.repeat(model.maxima(log_chances), model.sizes)
        ahead = look_ahead(model, ranks, tilts.shifts + shifts, log_chances, pilot)
        self._aim(buckets, shifts, ahead)
        self.work += 30.0 * ahead.rows.size

    def _aim(self, buckets: MiniBuckets, shifts: Floats, ahead: Lookahead) -> None:
        """Set the proposal, with tilts on top of those that the buckets hold."""
        model, logits = self._model, buckets.logits + logits_added_by(self._model, shifts)
        tops = model.maxima(logits)
        self._odds, self._ahead = np.exp(logits - np.repeat(tops, model.sizes)), ahead
        self._log_scale = buckets.bound + tops.sum() + ahead.log_scale

    def draw(self, n: int, rng: np.random.Generator) -> Particles:
        """Run sequential Monte Carlo once, with n particles."""
        model, order, key = self._model, self._order, key_from(rng)
        population = _Population(
            np.zeros((order.size, n), np.int32),
            np.zeros((model.origins.size - model.first_count, n), np.int32),
            np.full(n, 1 / n),
            np.empty((model.sizes.max(), n)),
            np.empty(n, np.int32),
        )
        proposal = (order, self._odds, self._conditionals, self._ahead)
        log_z = self._log_scale
        turn = 0
        history = []
        while turn < order.size and log_z > -math.inf:
            turn, gain = _advance(model, *proposal, population, turn, key)
            log_z += gain
            if turn < order.size and log_z > -math.inf:
                history.append((turn, parents := resampled(population.weights, rng)))
                needed = order[:turn][self._needed_until[order[:turn]] > turn]
                _inherit(population.states, needed, parents, population.entries)
                counts = np.arange(len(population.totals))
                _inherit(population.totals, counts, parents, population.entries)
                population.weights.fill(1 / n)
        # The other variables are traced back to the ancestors that last needed them.
        ancestors: Integers = np.arange(n)
        oldest_first = self._needed_until.argsort()
        ends = np.searchsorted(
            self._needed_until[oldest_first], [0, *(t for t, _ in history)], "right"
        )
        for i in reversed(range(len(history))):
            ancestors = history[i][1][ancestors]
            variables = oldest_first[ends[i] : ends[i + 1]]
            _inherit(population.states, variables, ancestors, population.entries)
        return Particles(population.states, population.weights, float(log_z))


def resampled(weights: Floats, rng: np.random.Generator, n: int | None = None) -> Integers:
    """Systematic resampling: each index about in proportion to its weight, in ascending order."""
    n, ends = weights.size if n is None else n, weights.cumsum()
    marks = (rng.random() + np.arange(n)) * (ends[-1] / n)
    return np.asarray(np.searchsorted(ends, marks, "right").clip(max=np.flatnonzero(weights)[-1]))


def _flattened(buckets: MiniBuckets, sizes: Integers) -> _Conditionals:
    n_buckets, axes, n_axes = np.zeros(sizes.size, np.int64), list[tuple[int, int]](), []
    tables: list[Floats] = [np.zeros(0)]
    for v, own in sorted(buckets.buckets.items()):
        n_buckets[v] = len(own)
        for bucket in own:
            tables.append((table := np.moveaxis(bucket.conditional(), 0, -1).copy()).ravel())
            axes += zip(bucket.scope[1:], (stride // 8 for stride in table.strides), strict=False)
            n_axes.append(table.ndim - 1)
    return _Conditionals(
        running_starts(n_buckets),
        running_starts(n_axes),
        np.array(axes, np.int32).reshape(-1, 2),
        running_starts([table.size for table in tables[1:]]),
        np.concatenate(tables),
    )


def _recentred(model: Model, pilot: Integers, shifts: Floats) -> tuple[Floats, Floats]:
    """How far to move the shifts under which a pilot was drawn, and the logits that would give."""
    cells = (model.state_starts[:-1, None] + pilot).ravel()
    logits = np.log(np.bincount(cells, minlength=model.logits.size) + 0.5)
    logits[model.logits == -np.inf] = -np.inf
    tilts = fit_tilts(model, logits - logits_added_by(model, shifts))
    moves = tilts.shifts - shifts
    for i, a in enumerate(range(model.first_count, model.origins.size)):
        v, strides, levels = model.scopes[model.scope_starts[a] : model.scope_starts[a + 1]].T
        if v.size:
            moves[i] /= dispersion(strides[:, None] * model.levels[levels[:, None] + pilot[v]])[-1]
    return moves, tilts.logits


@kernel
def _inherit(array: Integers, rows: Integers, parents: Integers, scratch: Integers) -> None:
    for row in rows:
        for i in range(parents.size):
            scratch[i] = array[row, parents[i]]
        for i in range(parents.size):
            array[row, i] = scratch[i]


@inline
def _weigh_by_buckets(own: _Conditionals, v: int, size: int, population: _Population) -> None:
    states, _, _, odds, entries = population
    for bucket in range(own.starts[v], own.starts[v + 1]):
        for i in range(entries.size):
            entries[i] = 0
        for axis in range(own.axis_starts[bucket], own.axis_starts[bucket + 1]):
            earlier, stride = states[own.axes[axis, 0]], own.axes[axis, 1]
            for i in range(entries.size):
                entries[i] += stride * earlier[i]
        for state in range(size):
            table, row = own.tables[own.table_starts[bucket] + state :], odds[state]
            for i in range(entries.size):
                row[i] *= table[np.uint32(entries[i])]


@inline
def _weigh_by_counts(model: Model, ahead: Lookahead, v: int, population: _Population) -> None:
    links, weights = ahead.links, population.weights
    for link in range(ahead.starts[v], ahead.starts[v + 1]):
        totals, lost = population.totals[links[link, 0]], links[link, LOST]
        before, after = ahead.rows[links[link, BEFORE] :], ahead.rows[links[link, AFTER] :]
        for i in range(weights.size):
            weights[i] /= max(before[np.uint32(min(totals[i], lost))], 1e-300)
        for state in range(n_states(model, v)):
            step, row = step_of(model, links, link, state), population.odds[state]
            for i in range(weights.size):
                row[i] *= after[np.uint32(min(totals[i] + step, lost))]


@kernel
def _advance(
    model: Model,
    order: Integers,
    own_odds: Floats,
    conditionals: _Conditionals,
    ahead: Lookahead,
    population: _Population,
    start: int,
    key: np.uint64,
) -> tuple[int, float]:
    """Draw variables until the weights are uneven. Return the next turn and the gain in log Z."""
    (_, totals, weights, odds, _), gain = population, 0.0
    for turn in range(start, order.size):
        v, stream = order[turn], stream_of(key, turn, 0)
        size, drawn, total, squares = n_states(model, v), population.states[v], 0.0, 0.0
        for state in range(size):
            for i in range(weights.size):
                odds[state, i] = own_odds[model.state_starts[v] + state]
        _weigh_by_buckets(conditionals, v, size, population)
        _weigh_by_counts(model, ahead, v, population)
        for state in range(1, size):
            for i in range(weights.size):
                odds[state, i] += odds[state - 1, i]
        for i in range(weights.size):
            weights[i] *= odds[size - 1, i]
            odds[size - 1, i] *= uniform(stream, i)
        for state in range(size - 1):
            for i in range(weights.size):
                drawn[i] += odds[state, i] <= odds[size - 1, i]
        for link in range(ahead.starts[v], ahead.starts[v + 1]):
            own = totals[ahead.links[link, 0]]
            for i in range(weights.size):
                own[i] += step_of(model, ahead.links, link, drawn[i])
        for i in range(weights.size):
            total += weights[i]
        if not _LEAST_TOTAL < total < math.inf:
            return order.size, -math.inf
        for i in range(weights.size):
            weights[i] *= 1 / total
            squares += weights[i] ** 2
        gain += math.log(total)
        if squares * weights.size * _UNEVEN > 1:
            return turn + 1, gain
    return order.size, gain
