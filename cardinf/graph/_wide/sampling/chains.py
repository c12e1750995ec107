"""Independent runs of parallel tempering. With a single temperature they are plain chains.

Each run has a replica on each rung of a ladder of powers β of the distribution. Neighbours try to
swap after every sweep, the even pairs and the odd in turn (Syed et al. 2022). So states can leave
a peak by way of the flatter rungs, and the rungs' overlaps add up to log Z.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from ...._kernels.numerics.arrays import Floats, Integers
from ...._kernels.numerics.random import key_from
from ...._runtime.memory import require_memory
from ...._runtime.simd import WIDTH
from ...._runtime.threads import run_blocks
from ..._progress import Advance, ignore
from ..model import Model
from .moves import Replicas
from .prices import Prices
from .repair import empty_factor_set
from .rounds import DOWN, SCORES, UNBROKEN, UP, Group, Ladder, advance, write_entropy
from .sites import Sites

_CALL_WORK, _CALL_CELLS = 5e7, 1 << 22  # of one group, to keep Ctrl-C prompt and the draws small
_STEP_WORK = 70.0  # of the worm
_UNUSUAL = 3  # times the median variance, above which a variable is visited more often
_MOST_VISITS, _GOLDEN = 64, 0.618  # in one sweep; the golden ratio spreads them evenly
_RUNG_GAP, _MOST_RUNGS = 1.3, 1000  # the former in standard deviations of the log-weights


class Chains:
    """Independent runs from given states, whose number must be a multiple of the vector width.

    Attributes
    ----------
    betas : ascending; draws come from the last
    prices : of breaking factors
    """

    def __init__(
        self, model: Model, sites: Sites, starts: list[Integers], rng: np.random.Generator
    ) -> None:
        self._sites, self.rng, own = sites, rng, sites.model
        self.betas: Floats = np.ones(1)
        unique = {id(state): state for state in starts}
        entries = {key: own.entries(state) for key, state in unique.items()}
        scores = {key: model.score(unique[key]) - own.values[x].sum() for key, x in entries.items()}
        self._starts, none = [], np.zeros(0)
        for first in range(0, len(starts), WIDTH):
            keys = [*map(id, starts[first : first + WIDTH])]
            parts = zip((unique, entries, scores), (np.float32, float, float), strict=True)
            x, y, z = (np.stack([of[k] for k in keys], -1, dtype=kind)[None] for of, kind in parts)
            self._starts.append(Group(x, y, z, none, none, none))
        self._groups, self.prices = [*self._starts], Prices(sites.breaks)
        sizes, degrees = own.sizes, np.diff(own.link_starts)
        of_categorical = 12 * sizes + (25 + 6 * sizes) * degrees
        self._visit_work = np.where(sizes == 2, 18 + 14 * degrees, of_categorical)
        self._visit_work += np.diff(sites.edges.starts)
        self._set_rates((own.n_allowed() > 1).astype(np.float64))
        self._free, self._needs = self._scan, np.zeros(sizes.size)
        self.set_betas(self.betas)

    @property
    def sweep_work(self) -> float:
        """The work of one sweep of all the runs and rungs."""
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
        """Set the ladder, and clear the sums. Each rung copies the nearest colder old one."""
        values, k = self._sites.model.values, betas.size
        n_bytes = sum(x.nbytes for x in self._starts[0]) + 24 * values.size
        require_memory(2 * n_bytes * k * len(self._groups), "the Markov chains", "lower effort")
        rungs = np.searchsorted(self.betas, betas).clip(max=self.betas.size - 1)
        self.betas, powers = betas, np.maximum(betas, 1e-300)  # which leave -inf as it is
        self.prices.select(rungs)
        self._ladder = Ladder(powers, *self.prices.lift(values, powers))
        self._fill(self._groups, rungs)

    def restart(self) -> None:
        """Put every replica back where its run started."""
        self._fill(self._starts, np.zeros(self.betas.size, np.int64))

    def _fill(self, groups: list[Group], rungs: Integers) -> None:
        scores, sums = np.zeros((rungs.size, WIDTH)), np.zeros((rungs.size, 4, WIDTH))
        sums[:, UP:], self._n_sweeps = -np.inf, 0
        blanks = scores, sums, np.zeros_like(self._ladder.shares)
        self._groups = [
            Group._make([*(x[rungs] for x in group[:3]), *map(np.copy, blanks)]) for group in groups
        ]

    def tune(self) -> None:
        """Adapt the prices, and respace the ladder at equal steps of thermodynamic length."""
        sums, betas = np.concatenate([group.sums for group in self._groups], axis=2), self.betas
        n_breaks = np.sum([group.n_breaks for group in self._groups], axis=0)
        self.prices.tune(n_breaks, sums[:, UNBROKEN], self._n_sweeps)
        if betas.size > 1 and (n_unbroken := sums[:, UNBROKEN].sum(axis=1)).all():
            gaps = abs(np.diff(sums[:, SCORES].sum(axis=1) / n_unbroken)) * np.diff(betas)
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
            scores = np.empty((n_groups, size, WIDTH))
            step = 1 + int(_CALL_WORK * n_groups / self.sweep_work)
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
                scratch = np.empty(WIDTH * model.sizes.max()), empty_factor_set(model.origins.size)
                advance(*shared, self._groups[g], *scratch, keys[g], states[g], scores[g])

        run_blocks(run, len(keys), int(self.sweep_work * (times[2] - times[1]) / len(keys) / 3))

    def log_ratios(self) -> Floats | None:
        """Log Z on the last rung less that on the first, as a jackknife pseudo-value for each run.

        The runs are pooled before any log is taken, since the log of one run's mean is biased by
        half its variance. None if a rung has had unbroken states in fewer than two runs.
        """
        sums = np.concatenate([group.sums for group in self._groups], axis=2)
        n_runs = sums.shape[2]
        # A column for each run that is left out, and a last one for none.
        is_in = 1 - np.eye(n_runs, n_runs + 1)
        counts = sums[:, UNBROKEN] @ is_in
        if not counts.all():
            return None
        up, down = (
            special.logsumexp(sums[:, row, :, None], axis=1, b=is_in) - np.log(counts)
            for row in (UP, DOWN)
        )
        ratios = up[:-1].sum(axis=0) - down[1:].sum(axis=0)
        return np.asarray(ratios[-1] + (n_runs - 1) * (ratios[-1] - ratios[:-1]))

    def peak_masses(self) -> Floats:
        """For each run, a noisy lower bound on the log Z of the peak that it is in, or else -inf.

        That is the score plus the entropy, which is at least the sum of the conditional entropies.
        """
        (model, edges, *_), masses = self._sites, np.empty((len(self._groups), WIDTH))
        for group, own in zip(self._groups, masses, strict=True):
            replicas = Replicas(group.states[-1], group.entries[-1], 1.0, model.values)
            odds = np.empty(WIDTH * model.sizes.max())
            write_entropy(model, edges, replicas, self._free, odds, own)
            own[:] = np.where(group.scores[-1] > -np.inf, own + group.scores[-1], -np.inf)
        return masses.ravel()
