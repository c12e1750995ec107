"""log Z and samples of a machine too large to list: longer and longer paths, until one holds."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from cardinf._runtime.progress import Bar

from .._linalg.arrays import Array, blocks
from . import tempering
from .enumeration import MOST_AUTOMATIC_COST, enumeration_cost, exact_samples
from .machine import Machine
from .tempering import Base, anneal, scatter, softmax, spread_levels

LEAST_EFFECTIVE_CHAINS = 10
_LADDER = 40, 160, 640, 2500, 10_000, 40_000  # steps in a path
# Paths of up to so many steps are always tried, and longer ones while steps × weights allows.
_SURE_STEPS, _MOST_WORK = 2500, 1 << 34
_LONG_PATH = 10_000  # from this length, LEAST_EFFECTIVE_CHAINS are accepted
# Scouts are Gibbs chains that look for modes, for this share of the path's steps.
_N_SCOUTS, _SCOUTING_SHARE = 300, 0.02
_AGREEMENT, _SLACK = 3.0, 0.1  # of two estimates of log Z: standard errors, and nats
_N_PILOTS = 100  # chains in a pilot run
_CHAINS_PER_START = 4  # in reverse; the harmonic mean of their estimates tightens the bound
# A trial run weighs the base's components. It has this share of the steps, unless that is too few.
_TRIAL_SHARE, _LEAST_TRIAL = 1 / 8, 50
# With so many effective chains a mode's share has a standard error of at most 0.01.
_AMPLE_CHAINS = 2500


class Run(NamedTuple):
    """Chains at the end of a path."""

    base: Base
    n_steps: int
    states: Array
    log_weights: Array

    @property
    def shares(self) -> Array:
        """The weights, which sum to 1."""
        return softmax(self.log_weights)[0]

    @property
    def log_z(self) -> float:
        """The estimate, whose mean is too low."""
        return float(softmax(self.log_weights)[1]) - math.log(len(self.states))

    @property
    def stderr(self) -> float:
        """Its standard error."""
        return float(self.shares.std(ddof=1)) * math.sqrt(len(self.states))

    @property
    def ess(self) -> float:
        """The effective number of chains."""
        return 1 / float(np.square(self.shares).sum())

    def resample(self, n_samples: int, rng: np.random.Generator) -> Array:
        """Each state about as often as its weight says, in a random order."""
        chosen = self.shares.cumsum()[:-1].searchsorted(spread_levels((1, n_samples), rng))
        states: Array = self.states[rng.permutation(chosen)]
        return states


@dataclass(frozen=True)
class Annealer:
    """Runs annealed importance sampling with one query's options."""

    n_steps: int | None  # None finds a number that passes the check
    argument: str  # the name under which users give it
    rng: np.random.Generator
    verbose: bool
    hints: Array  # visible rows near which modes may lie

    def settle(self, machine: Machine, n_chains: int, effective_share: float) -> Run:
        """A run with this share of effective chains, whose log Z agrees with the run before."""
        if self.n_steps is not None:
            return self._run(machine, self._base(machine, self.n_steps), self.n_steps, n_chains)
        most = max(_SURE_STEPS, _MOST_WORK // machine.parameters.weights.size)
        first, *ladder = (n_steps for n_steps in _LADDER if n_steps <= most)
        run = self._run(machine, self._base(machine, first), first, n_chains)
        for n_steps in ladder:
            base = self._base(machine, n_steps, run)
            earlier, run = run, self._run(machine, base, n_steps, n_chains)
            least = effective_share * n_chains
            if n_steps >= min(_LONG_PATH, ladder[-1]):
                least = min(least, LEAST_EFFECTIVE_CHAINS)
            allowed = _AGREEMENT * math.hypot(run.stderr, earlier.stderr) + _SLACK
            if run.ess >= least and abs(run.log_z - earlier.log_z) <= allowed:
                return run
        raise self._unsettled(
            f"paths of {earlier.n_steps:,} and {run.n_steps:,} steps give log Z = "
            f"{earlier.log_z:.2f} and {run.log_z:.2f}, the second from {run.ess:.1f} effective "
            f"chains of {n_chains}"
        )

    def upper_log_z(self, machine: Machine, run: Run, rows: Array) -> float:
        """A bound from chains that walk the path backwards (Burda, Grosse and Salakhutdinov 2015).

        The mean of their estimates is too high if they start from the machine's own distribution.
        Data may lie in modes that hold too little of it, and the run may have missed a mode of the
        data. So they start from both, and the higher mean counts, with two standard errors.
        """
        n_starts = max(2, len(run.states) // _CHAINS_PER_START)
        bounds, starts = [run.log_z + 2 * run.stderr], [run.resample(n_starts, self.rng)]
        if len(rows):
            starts.append(np.resize(rows.astype(run.states.dtype), starts[0].shape))
        for own in starts:
            states = own.repeat(_CHAINS_PER_START, axis=0)
            logs = self._walk(machine, run.base, states, run.n_steps, is_reversed=True)[1]
            logs = math.log(_CHAINS_PER_START) - softmax(-logs.reshape(n_starts, -1))[1]
            bounds.append(float(logs.mean() + 2 * logs.std(ddof=1) / math.sqrt(n_starts)))
        return max(bounds)

    def sample(self, machine: Machine, n_samples: int) -> Array:
        """Exact draws, or importance resampling followed by Gibbs sweeps to separate the copies."""
        if enumeration_cost(machine) <= MOST_AUTOMATIC_COST:
            return exact_samples(machine, n_samples, self.rng)
        if self.n_steps is None:
            run, wanted = self.settle(machine, _N_PILOTS, 0.2), min(n_samples, _AMPLE_CHAINS)
            most = max(_N_PILOTS, 20 * wanted)
            while run.ess < wanted and len(run.states) < most:
                n_more = math.ceil(len(run.states) * min(1.1 * wanted / run.ess - 1, 3))
                more = self._run(machine, run.base, run.n_steps, n_more)
                run = Run(*run[:2], *map(np.concatenate, zip(run[2:], more[2:], strict=True)))
            if run.ess < wanted:
                raise self._unsettled(f"{len(run.states):,} chains weigh as much as {run.ess:.0f}")
        else:
            run = self.settle(machine, max(n_samples, _N_PILOTS), 0)
            while run.ess < min(n_samples, len(run.states) / 4):  # or all would be near copies
                run = run._replace(log_weights=run.log_weights / 2)
        states = run.resample(n_samples, self.rng)
        for rows in blocks(n_samples, machine.width):
            states[rows] = machine.gibbs(states[rows], 1 + run.n_steps // 4, self.rng)
        return states

    def _unsettled(self, cause: str) -> ValueError:
        return ValueError(
            f"annealing has not settled: {cause}. The model mixes too slowly; give {self.argument} "
            f"a number for an unchecked answer, and the larger the better. Training with "
            f"persistent=True or a larger l2 gives a model that mixes faster"
        )

    def _base(self, machine: Machine, n_steps: int, earlier: Run | None = None) -> Base:
        """A mixture around the ends of short Gibbs chains, from hints and scattered starts.

        Many of those modes hold no mass, so before a long path a short one weighs them.
        """
        scouts = scatter(machine, _N_SCOUTS, self.rng)
        found = [] if earlier is None else [earlier.states, earlier.resample(_N_SCOUTS, self.rng)]
        if len(self.hints):  # by way of the hidden units, since a document has another length
            means = machine.encode(self.hints.astype(scouts.dtype))
            found.append(machine.sample_visible(means, self.rng))
        starts = np.concatenate([*found, scouts])
        ends = machine.gibbs(starts, 10 + int(_SCOUTING_SHARE * n_steps), self.rng)
        places = machine.decode(machine.encode(ends))
        base = Base.around(machine.visible, places, tempering.MOST_COMPONENTS)
        if (n_trial_steps := int(_TRIAL_SHARE * n_steps)) < _LEAST_TRIAL:
            return base
        levels = spread_levels((1, _N_PILOTS), self.rng)
        states = base.sample(levels, self.rng)
        logs = self._walk(machine, base, states, n_trial_steps, is_reversed=False)[1]
        return base.reweighed(levels, softmax(logs)[0])

    def _run(self, machine: Machine, base: Base, n_steps: int, n_chains: int) -> Run:
        states = base.sample(spread_levels((1, n_chains), self.rng), self.rng)
        return Run(base, n_steps, *self._walk(machine, base, states, n_steps, is_reversed=False))

    def _walk(
        self, machine: Machine, base: Base, states: Array, n_steps: int, *, is_reversed: bool
    ) -> tuple[Array, Array]:
        parts, name = list(blocks(len(states), machine.width)), "Reverse " * is_reversed + "AIS"
        with Bar(name, n_steps * len(parts), unit="step", disable=not self.verbose) as bar:
            walk = partial(anneal, machine, base, is_reversed=is_reversed, advance=bar.advance)
            ends, logs = zip(*(walk(states[at], n_steps, self.rng) for at in parts), strict=True)
        return np.concatenate(ends), np.concatenate(logs)
