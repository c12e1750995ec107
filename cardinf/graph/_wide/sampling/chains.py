"""Independent runs of parallel tempering. With a single temperature they are plain chains.

Each run has a replica on each rung of a ladder of powers β of the distribution. Neighbours try to
swap after every sweep, the even pairs and the odd in turn (Syed et al. 2022). So states can leave
a peak by way of the flatter rungs, and the rungs' overlaps add up to log Z.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._kernels.numerics.random import key_from, stream_of, uniform
from ...._kernels.numerics.vector_math import exp
from ...._runtime.compiler import inline, kernel
from ...._runtime.memory import require_memory
from ...._runtime.simd import WIDTH, Lanes, any_lane, full, gather, load, store, where
from ...._runtime.threads import run_blocks
from ..._model.arrays import log_add
from ..._progress import Advance, ignore
from ..model import Model
from .moves import Edges, Replicas, entropy, gibbs
from .repair import Roster, empty_roster
from .sites import Sites
from .worm import crawl

_CALL_WORK, _CALL_CELLS = 5e7, 1 << 22  # of one group, to keep Ctrl-C prompt and the draws small
_HIGHEST_PRICE, _LARGEST_ERROR, _GAINS, _PRIOR = 20.0, 3.0, (0.1, 0.7), 8
_FAULTS, _MOST_BROKEN = 0.9, 4  # at a time, on average; one fault may break several factors
_STEP_WORK = 70.0  # of the worm
_UNUSUAL, _MOST_VISITS, _GOLDEN = 3, 64, 0.618  # times the median variance; in one sweep
_RUNG_GAP, _MOST_RUNGS = 1.3, 1000  # the former in standard deviations of the log-weights

# What is summed over the sweeps that end unbroken. The last two are logs of sums, of the weights
# that carry a state half way to the rung above, and half way to that below.
_UNBROKEN, _SCORES, _UP, _DOWN = range(4)


class _Group(NamedTuple):
    """A vector of runs. The arrays have rungs on their first axis, and runs on their last."""

    states: Floats
    entries: Floats
    own_scores: Floats  # from the logits and the edges
    scores: Floats  # the whole after the last sweep, or -inf if a factor was broken
    sums: Floats
    exposures: Floats  # (rungs, entries): how many factors were broken there, summed likewise


class _Ladder(NamedTuple):
    betas: Floats
    values: Floats  # (rungs, entries), with the made-up weights added in
    shares: Floats  # likewise: the made-up weight's share


class Chains:
    """Runs from given states, of which there must be whole vectors.

    Attributes
    ----------
    betas : ascending; draws come from the last
    """

    def __init__(
        self, model: Model, sites: Sites, starts: list[Integers], rng: np.random.Generator
    ) -> None:
        self._sites, self.rng, own = sites, rng, sites.model
        self.betas: Floats = np.ones(1)
        unique = {id(state): state for state in starts}
        entries = {key: own.entries(state) for key, state in unique.items()}
        scores = {key: model.score(unique[key]) - own.values[x].sum() for key, x in entries.items()}
        self._groups, none = [], np.zeros(0)
        for first in range(0, len(starts), WIDTH):
            keys = [*map(id, starts[first : first + WIDTH])]
            parts = zip((unique, entries, scores), (np.float32, float, float), strict=True)
            x, y, z = (
                np.stack([of[k] for k in keys], -1, dtype=dtype)[None] for of, dtype in parts
            )
            self._groups.append(_Group(x, y, z, none, none, none))
        self._prices = np.log(sites.breaks.shares / 2)[None]
        self._gains, self._errors = np.full_like(self._prices, _GAINS[1]), 0 * self._prices
        sizes, degrees = own.sizes, np.diff(own.link_starts)
        self._visit_work = np.where(
            sizes == 2, 18 + 14 * degrees, 12 * sizes + (25 + 6 * sizes) * degrees
        )
        self._visit_work += np.diff(sites.edges.starts)
        self._set_rates((own.n_allowed() > 1).astype(np.float64))
        self._free, self._needs = self._scan, np.zeros(sizes.size)
        self.set_betas(self.betas)

    @property
    def sweep_work(self) -> float:
        """Of one sweep of all the runs and rungs."""
        return self._rung_work * len(self._groups) * self.betas.size

    def focus(self, variances: Floats) -> None:
        """Visit more often the few variables on which the runs differ most."""
        if self._sites.worm.n_steps:  # which has a focus of its own
            return
        # A slow group can be quiet for a while, so earlier needs count too.
        needs = variances * self._rates
        self._needs = needs = (self._needs + needs / max(needs.mean(), 1e-300)) / 2
        usual = max(needs.mean() / 2, _UNUSUAL * np.median(needs), 1e-300)
        self._set_rates(np.clip(needs / usual, 1, _MOST_VISITS).round() * (self._rates > 0))

    def _set_rates(self, rates: Floats) -> None:
        passes = [np.flatnonzero(rates > j) for j in range(int(rates.max(initial=1)))]
        order = np.argsort(np.arange(len(passes)) * _GOLDEN % 1)  # long ones and short, in turn
        self._rates, self._scan = rates, np.concatenate([passes[j] for j in order], dtype=np.int32)
        n_factors = self._sites.model.origins.size
        self._rung_work = 500 + float((self._visit_work * rates).sum()) + 15 * n_factors
        if n_steps := self._sites.worm.n_steps:
            self._rung_work += WIDTH * (_STEP_WORK * n_steps + 3 * n_factors)

    def set_betas(self, betas: Floats) -> None:
        """Each new rung takes over from the nearest old one at or above it. The sums start anew."""
        (model, *_, breaks), k = self._sites, betas.size
        n_bytes = sum(x[0].nbytes for x in self._groups[0][:2]) + 24 * model.values.size
        require_memory(2 * n_bytes * k * len(self._groups), "the Markov chains", "lower effort")
        rungs = np.searchsorted(self.betas, betas).clip(max=self.betas.size - 1)
        self.betas, self._prices, self._n_sweeps = betas, self._prices[rungs], 0
        self._gains, self._errors = self._gains[rungs], self._errors[rungs]
        powers = np.maximum(betas, 1e-300)  # which leave -inf as it is
        values, shares = powers[:, None] * model.values, np.zeros((k, model.values.size))
        made_up = powers[:, None] * breaks.levels + self._prices[:, breaks.prices]
        values[:, breaks.entries] = lifted = np.logaddexp(values[:, breaks.entries], made_up)
        shares[:, breaks.entries] = np.exp(made_up - lifted)
        self._ladder = _Ladder(powers, values, shares)
        for g, group in enumerate(self._groups):
            sums, own = np.zeros((k, 4, WIDTH)), (x[rungs] for x in group[:3])
            sums[:, _UP:] = -np.inf
            self._groups[g] = _Group._make([*own, np.zeros((k, WIDTH)), sums, 0 * shares])

    def tune(self) -> None:
        """Adjust the prices and the ladder by the sweeps since the last call.

        About half of the sweeps should end unbroken, and neighbouring rungs should overlap alike.
        """
        breaks, betas, n = (
            self._sites.breaks,
            self.betas,
            self._n_sweeps * WIDTH * len(self._groups),
        )
        sums = np.sum([group.sums for group in self._groups], axis=(0, 3))
        if breaks.entries.size:
            exposures = np.sum([group.exposures[:, breaks.entries] for group in self._groups], 0)
            seen = np.array([np.bincount(breaks.prices, each) for each in exposures])
            in_all = seen.sum(axis=1, keepdims=True) + 1
            # Runs that never come near a break must not drive the others into one for good.
            unbroken = np.hstack([group.sums[:, _UNBROKEN] for group in self._groups])
            is_near = unbroken < self._n_sweeps
            n_near = self._n_sweeps * is_near.sum(axis=1, keepdims=True)
            chances = ((unbroken * is_near).sum(axis=1, keepdims=True) + 1) / (n_near + 1.1)
            n_faults = -np.log(chances)
            common = np.minimum(_FAULTS / n_faults, _MOST_BROKEN * n / in_all)
            # Rare breaks say little about their own price, so they follow the sum of all.
            errors = np.log(common * (in_all * breaks.shares + _PRIOR) / (seen + _PRIOR))
            # Where many factors must break at once the response is steep, so overshooting slows.
            self._gains = (self._gains * np.where(errors * self._errors < 0, 0.5, 1.2)).clip(
                *_GAINS
            )
            self._prices += self._gains * errors.clip(-_LARGEST_ERROR, _LARGEST_ERROR)
            self._prices, self._errors = np.minimum(self._prices, _HIGHEST_PRICE), errors
        if betas.size > 1 and sums[:, _UNBROKEN].all():
            gaps = abs(np.diff(sums[:, _SCORES] / sums[:, _UNBROKEN])) * np.diff(betas)
            lengths = np.append(0, np.sqrt(gaps + 1e-6).cumsum())
            k = min(2 + int(lengths[-1] / _RUNG_GAP), 3 * betas.size, _MOST_RUNGS)
            betas = np.interp(np.linspace(0, lengths[-1], k), lengths, betas)
        self.set_betas(betas)

    def draw(
        self, n_draws: int, spacing: int, report: Advance = ignore
    ) -> Iterator[tuple[Integers, Floats]]:
        """In batches: states as (groups, variables, draws, runs), and their scores.

        A score of -inf marks a state with a broken factor, which does not count.
        """
        n, n_groups = self._rates.size, len(self._groups)
        for done in range(0, n_draws, batch := max(1, _CALL_CELLS // WIDTH // n)):
            size = min(batch, n_draws - done)
            states = np.empty((n_groups, n, size, WIDTH), np.int32)
            scores, step = (
                np.empty((n_groups, size, WIDTH)),
                1 + int(_CALL_WORK * n_groups / self.sweep_work),
            )
            for start in range(0, size * spacing, step):
                stop = min(size * spacing, start + step)
                self._advance(states, scores, (self._n_sweeps, start, stop, spacing))
                self._n_sweeps += stop - start
                report((stop - start) * self.sweep_work)
            yield states, scores

    def _advance(self, states: Integers, scores: Floats, times: tuple[int, int, int, int]) -> None:
        keys, model = [key_from(self.rng) for _ in self._groups], self._sites.model
        shared = self._sites, self._scan, self._ladder, times

        def run(block: slice) -> None:
            for g in range(block.start, block.stop):
                scratch = np.empty(WIDTH * model.sizes.max()), empty_roster(model.origins.size)
                _sweep(*shared, self._groups[g], *scratch, keys[g], states[g], scores[g])

        run_blocks(run, len(keys), int(self.sweep_work * (times[2] - times[1]) / len(keys) / 3))

    def log_ratios(self) -> Floats:
        """Each run's estimate of log Z on the last rung, less that on the first."""
        sums = np.concatenate([group.sums for group in self._groups], axis=2)
        up, down = (sums[:, row] - np.log(sums[:, _UNBROKEN]) for row in (_UP, _DOWN))
        ratios = up[:-1].sum(axis=0) - down[1:].sum(axis=0)
        return np.where(np.isnan(ratios), -np.inf, ratios)  # for a run that was always broken

    def peak_masses(self) -> Floats:
        """For each run, a noisy lower bound on the log Z of the peak that it is in, or else -inf.

        That is the score plus the entropy, and no variable has less than it has given the others.
        """
        (model, edges, *_), masses = self._sites, np.empty((len(self._groups), WIDTH))
        for group, own in zip(self._groups, masses, strict=True):
            replicas = Replicas(group.states[-1], group.entries[-1], 1.0, model.values)
            _write_entropy(
                model, edges, replicas, self._free, np.empty(WIDTH * model.sizes.max()), own
            )
            own[:] = np.where(group.scores[-1] > -np.inf, own + group.scores[-1], -np.inf)
        return masses.ravel()


@kernel
def _write_entropy(
    model: Model, edges: Edges, replicas: Replicas, scan: Integers, odds: Floats, out: Floats
) -> None:
    store(out, 0, entropy(model, edges, replicas, scan, odds))


@inline
def _chances(stream: np.uint64, position: int, scratch: Floats) -> Lanes:
    for lane in range(WIDTH):
        scratch[lane] = uniform(stream, WIDTH * position + lane)
    return load(scratch, 0)


@inline
def _score(model: Model, ladder: _Ladder, group: _Group, rung: int, chance: Lanes) -> Lanes:
    """Decide which runs are broken, and note where."""
    score, unbroken, entries = load(group.own_scores[rung], 0), full(1.0), group.entries[rung]
    for a in range(len(entries)):
        score += gather(model.values, load(entries, WIDTH * a))
        shares = gather(ladder.shares[rung], load(entries, WIDTH * a))
        unbroken *= full(1.0) - shares
        for lane in range(WIDTH if any_lane(shares > 1e-3) else 0):
            entry = int(entries[a, lane])
            group.exposures[rung, entry] += ladder.shares[rung, entry]
    return where(chance < unbroken, score, -math.inf)


@inline
def _gain_of_rising(ladder: _Ladder, group: _Group, source: int, rung: int) -> Lanes:
    """In log-weight from a rung to the next, for the states that are now on the source rung."""
    gain = load(group.own_scores[source], 0) * (ladder.betas[rung + 1] - ladder.betas[rung])
    for at in range(0, group.entries[source].size, WIDTH):
        entries = load(group.entries[source], at)
        gain += gather(ladder.values[rung + 1], entries) - gather(ladder.values[rung], entries)
    return gain


@inline
def _swap(array: Floats, rung: int, is_swapped: Lanes) -> None:
    low, high = array[rung], array[rung + 1]
    for at in range(0, low.size, WIDTH):
        below, above = load(low, at), load(high, at)
        store(low, at, where(is_swapped, above, below))
        store(high, at, where(is_swapped, below, above))


@kernel
def _sweep(
    sites: Sites,
    scan: Integers,
    ladder: _Ladder,
    times: tuple[int, int, int, int],
    group: _Group,
    odds: Floats,
    broken: Roster,
    key: np.uint64,
    states: Integers,
    scores: Floats,
) -> None:
    """Write a draw after every so many sweeps."""
    (n_before, start, stop, spacing), betas, last = times, ladder.betas, ladder.betas.size - 1
    model, edges, worm, _ = sites
    for sweep in range(start, stop):
        stream = stream_of(key, sweep, -1)
        for rung in range(betas.size):
            replicas = Replicas(
                group.states[rung], group.entries[rung], betas[rung], ladder.values[rung]
            )
            gain = gibbs(model, edges, replicas, scan, odds, stream_of(key, sweep, rung))
            store(group.own_scores[rung], 0, load(group.own_scores[rung], 0) + gain)
            for run in range(WIDTH if worm.n_steps else 0):
                own = stream_of(stream, rung, run)
                gained = crawl(model, edges, worm, replicas, ladder.shares[rung], run, broken, own)
                group.own_scores[rung, run] += gained
        for rung in range((n_before + sweep - start) % 2, last, 2):
            gain = _gain_of_rising(ladder, group, rung, rung) - _gain_of_rising(
                ladder, group, rung + 1, rung
            )
            is_swapped = _chances(stream, -1 - rung, odds) < exp(gain)
            _swap(group.states, rung, is_swapped)
            _swap(group.entries, rung, is_swapped)
            _swap(group.own_scores, rung, is_swapped)
        for rung in range(betas.size):
            store(
                group.scores[rung],
                0,
                _score(model, ladder, group, rung, _chances(stream, rung, odds)),
            )
            up, down = (
                betas[min(rung + 1, last)] - betas[rung],
                betas[max(rung - 1, 0)] - betas[rung],
            )
            for lane in range(WIDTH):
                score, sums = group.scores[rung, lane], group.sums[rung]
                if score > -math.inf:
                    sums[_UNBROKEN, lane] += 1
                    sums[_SCORES, lane] += score
                if score > -math.inf and last:
                    sums[_UP, lane] = log_add(sums[_UP, lane], up / 2 * score)
                    sums[_DOWN, lane] = log_add(sums[_DOWN, lane], down / 2 * score)
        if (sweep + 1) % spacing == 0:
            store(scores[sweep // spacing], 0, load(group.scores[last], 0))
            for v in range(len(states)):
                for lane in range(WIDTH):
                    states[v, sweep // spacing, lane] = group.states[last, v, lane]
