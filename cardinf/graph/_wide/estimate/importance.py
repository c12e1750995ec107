"""Estimating by sequential Monte Carlo, with more particles and a better proposal as work grows."""

import math
from collections.abc import Callable

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.threads import run_blocks
from ..._progress import Advance
from ..model import Model
from ..sampling.minibuckets import BUCKET_WORK, CELL_WORK, N_PASSES, MiniBuckets
from ..sampling.particles import Proposal, resampled
from ..sampling.tilts import Tilts, logits_added_by
from .check import Estimate
from .tallies import N_RUNS, Tallies

_FIRST_PARTICLES = 64
_BATCH_CELLS, _BATCH_WORK = 1 << 24, 3e8  # the most states in one run at a time, and its work
_FIRST_BUCKET, _LARGEST_BUCKET, _MOST_CELLS = 1 << 11, 1 << 22, 1 << 24
_OVERDRAW = 3  # candidates for each draw, before the batches are weighed against each other


class Importance:
    """Independent runs of particles, as one of the samplers in a `Race`.

    Attributes
    ----------
    work : done so far
    estimate : unless no particle has survived
    survivors : a state from each of the latest runs that had any
    """

    name = "guided particles"
    least_log_partition, least_log_masses = -math.inf, np.full(1, -np.inf)  # as in `Tempering`

    def __init__(
        self, model: Model, order: Callable[[], Integers], tilts: Tilts, rng: np.random.Generator
    ) -> None:
        self._model, self._order, self._tilts, self._rng = model, order, tilts, rng
        self._tallies, self.work = Tallies(model, 1), 0.0
        self._proposal: Proposal | None = None
        in_tables = model.scopes[: model.scope_starts[model.first_count], 0]
        self._n_buckets = np.unique(in_tables).size + in_tables.size / 8
        self._particle_work = self._tallies.draw_work + 3.0 * len(model.scopes) * model.sizes.mean()
        self._n_particles, self._bucket, self.survivors = 0, 0.0, list[Integers]()
        self.estimate: Estimate | None = None
        self._batch = 0

    def can_help(self) -> bool:
        """Always, since particles estimate both the marginals and log Z."""
        return True

    def cost(self, growth: float) -> float:
        """The work that `advance` would take with this growth."""
        n, bucket = self._next(growth)
        of_proposal = N_PASSES * self._n_buckets * (BUCKET_WORK + CELL_WORK * bucket / 2)
        return float(of_proposal * bool(bucket) + N_RUNS * n * self._particle_work)

    def _next(self, growth: float) -> tuple[int, float]:
        """The particles to add to each run, and the bucket size of a new proposal or else 0."""
        n = max(_FIRST_PARTICLES, int(growth * self._n_particles))
        work, n_buckets = N_RUNS * n * self._particle_work, max(1, self._n_buckets)
        bucket = max(_FIRST_BUCKET, 2 * work / N_PASSES / CELL_WORK / n_buckets)
        bucket = min(bucket, _LARGEST_BUCKET, max(16, 2 * _MOST_CELLS / n_buckets))
        if self._proposal and (self._proposal.is_exact or bucket < 3 * self._bucket or growth < 3):
            return n - self._n_particles, 0.0
        return n, bucket

    def advance(self, growth: float, report: Advance) -> None:
        """Grow the number of particles by a factor, and update the estimate."""
        (n, bucket), model = self._next(growth), self._model
        if bucket:
            logits = model.logits + logits_added_by(model, self._tilts.shifts)
            buckets = MiniBuckets(model, logits, order := self._order(), bucket)
            self._proposal = proposal = Proposal(model, order, self._tilts, buckets, self._rng)
            self._tallies, self._n_particles, self._bucket = Tallies(model, 1), 0, bucket
            self._particle_work = proposal.particle_work + self._tallies.draw_work
            self.work += proposal.work
            report(proposal.work)
        most = min(_BATCH_CELLS / model.sizes.size, _BATCH_WORK / self._particle_work)
        n_batches = math.ceil(n / max(most, 16))
        self._batch = max(self._batch, size := -(-n // n_batches))
        for _ in range(n_batches):
            self._add_runs(size)
            self.work += N_RUNS * size * self._particle_work
            report(N_RUNS * size * self._particle_work)
        if self.log_zs.max() > -math.inf:
            self.estimate = Estimate(model, self._tallies, self.log_zs, are_unbiased=True)

    @property
    def log_zs(self) -> Floats:
        """Each run's estimate of log Z."""
        return self._tallies.log_weights - math.log(self._n_particles)

    def _add_runs(self, size: int) -> None:
        proposal, rngs, survivors = self._proposal, self._rng.spawn(N_RUNS), {}
        assert proposal

        def run(block: slice) -> None:
            for r in range(block.start, block.stop):
                states, weights, log_z = proposal.draw(size, rngs[r])
                if log_z > -math.inf:
                    self._tallies.add(r, states, weights, log_z + math.log(size))
                    survivors[r] = states[:, resampled(weights, rngs[r], 1)[0]].copy()

        run_blocks(run, N_RUNS, int(size * self._particle_work / 3))
        self._n_particles += size
        self._tallies.n_draws += N_RUNS * size
        self.survivors = [survivors[r] for r in sorted(survivors)] or self.survivors

    def draws(self, n_draws: int, _: int | None) -> Integers:
        """(variables, draws), resampled from fresh batches, fewer from each than it is worth."""
        proposal, estimate, size = self._proposal, self.estimate, self._batch
        assert proposal
        assert estimate
        worth = estimate.n_effective * size / self._tallies.n_draws
        n_batches = max(N_RUNS, math.ceil(4 * n_draws / max(worth, 1)))
        quota, rngs = -(-_OVERDRAW * n_draws // n_batches), self._rng.spawn(n_batches)
        states = np.zeros((self._model.sizes.size, n_batches, quota), np.int32)
        log_zs = np.empty(n_batches)

        def run(block: slice) -> None:
            for b in range(block.start, block.stop):
                own, weights, log_zs[b] = proposal.draw(size, rngs[b])
                if log_zs[b] > -math.inf:
                    states[:, b] = own[:, rngs[b].permutation(resampled(weights, rngs[b], quota))]

        run_blocks(run, n_batches, int(size * proposal.particle_work / 3))
        if log_zs.max() == -math.inf:  # only where the check has failed
            return np.transpose(self._rng.choice(self.survivors, n_draws))
        picks = resampled(np.repeat(np.exp(log_zs - log_zs.max()), quota), self._rng, n_draws)
        return states.reshape(len(states), -1)[:, self._rng.permutation(picks)]
