"""Loopy belief propagation, and the answers that start from it."""

import functools

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.lazy import lazy
from .._exact.cut import Cut
from .._messages.links import MOVE, REPORT_SIZE, RESIDUAL, Sweep
from .._messages.passing import Propagation, Run, split
from .._messages.workspace import TABLES, kinds_of
from .._model.arrays import FREE
from .._model.beliefs import Beliefs, Decoding, Progress
from .._model.colouring import CROWDED
from .._model.layout import Layout
from .._model.problem import Problem, Row
from .._options import Options, Stopping
from .._simplify.components import Components, Share
from . import annealing, mcmc
from .acceleration import AdaptiveDamping
from .listing import settled_states
from .search import LoopyComponent

_HARMLESS_MOVE = 100.0  # smaller moves leave no rounding in the totals that matters
_QUIET_SWEEPS = 20  # that only made certain variables more so, before those count as settled
# Chains need only rough messages, to guide them.
_GUIDING = Stopping(max_iter=30, tol=1e-2, damping=0.3)


class Loopy:
    """Solves any components, approximately."""

    def __init__(self, components: Components, share: Share) -> None:
        """Edges go first, then tables, then counts, each colour by colour: rows, then columns."""
        self._components, self._share, layout, own = (
            components,
            share,
            components.layout,
            share.factors,
        )
        kinds, colours = kinds_of(layout, own), layout.colours[own]
        labels = kinds * np.uint16(CROWDED + 1) + colours
        order = np.argsort(labels, kind="stable")
        self._runs = [
            Run(int(kinds[run[0]]), own[run], is_disjoint=bool(colours[run[0]] < CROWDED))
            for run in split(order, labels[order])
        ]

    def infer(self, problem: Problem, beliefs: Beliefs, options: Options) -> None:
        """Write the marginals and the Bethe estimate, and defer the factors' beliefs."""
        rows: dict[int, _Sweeps] = {}
        for row in range(problem.n_rows):
            with beliefs.solving(row):
                rows[row], progress = self._estimate(
                    problem.layout, options.stopping, problem.row(row)
                )
                beliefs.note(progress)
                rows[row].write(beliefs, row, rows[row].log_partition())
        beliefs.deferred.append(functools.partial(_Sweeps.beliefs_by_row, rows, problem.n_rows))

    def decode(self, problem: Problem, decoding: Decoding, options: Options) -> None:
        """Draw from Markov chains, or search for a good state where no cut gives the best."""
        task = self._search if options.rng is None else self._draw
        for row, states in enumerate(decoding.states):
            with decoding.solving(row):
                task(problem.layout, options, decoding, states, problem.row(row))
            if decoding.infeasible:
                break

    @lazy
    def _cut(self) -> Cut:
        return Cut(self._components, self._share)

    def _estimate(self, layout: Layout, stopping: Stopping, row: Row) -> tuple["_Sweeps", Progress]:
        sweeps = _Sweeps(layout, row, self._share, maximise=False)
        progress = sweeps.iterate(self._runs, stopping)
        # Full damping records the factors' terms, and moves no message.
        recording = [run._replace(kind=max(run.kind, TABLES)) for run in self._runs]
        sweeps.sweep(recording, Sweep(False, 1.0, record=True))
        return sweeps, progress

    def _search(
        self, layout: Layout, options: Options, decoding: Decoding, states: Integers, row: Row
    ) -> None:
        row, own = self._cut.fix(row), self._share.variables
        values = row.states
        if (values[own] == FREE).any():
            sweeps = _Sweeps(layout, row, self._share, maximise=True)
            progress = sweeps.iterate(self._runs, options.stopping)
            values = settled_states(sweeps)
            annealing.fill_in(sweeps, values, has_converged=progress.converged)
            decoding.note(progress)
        states[own, 0] = values[own]

    def _draw(
        self, layout: Layout, options: Options, decoding: Decoding, states: Integers, row: Row
    ) -> None:
        sweeps = _Sweeps(layout, row, self._share, maximise=False)
        sweeps.iterate(self._runs, _GUIDING)
        values, own = settled_states(sweeps), self._share.variables
        component = LoopyComponent(sweeps, values)
        states[own] = values[own, None].clip(0)
        if component.variables.size and states.shape[1] and options.rng is not None:
            draws, has_mixed = mcmc.sample(component, states.shape[1], options.sweeps, options.rng)
            states[component.variables] = draws.T
            decoding.has_mixed &= has_mixed


class _Sweeps(Propagation):
    """Propagation around loops."""

    def iterate(self, runs: list[Run], stopping: Stopping) -> Progress:
        """Sweep until the messages settle."""
        adaptive, quiet = AdaptiveDamping(self), 0
        for n_iter in range(1, stopping.max_iter + 1):
            damping = adaptive.damping if stopping.damping is None else stopping.damping
            report = self.sweep(runs, Sweep(self.maximise, damping, record=False))
            move, residual = max(0.0, float(report[MOVE])), max(0.0, float(report[RESIDUAL]))
            quiet = quiet + 1 if residual <= stopping.tol else 0
            if move <= stopping.tol or quiet >= _QUIET_SWEEPS:
                return Progress(True, n_iter, move if move <= stopping.tol else residual)
            adapts = stopping.damping is None and n_iter < stopping.max_iter
            if adapts and adaptive.after_sweep(residual):
                self.refresh()
        return Progress(False, stopping.max_iter, residual)

    def sweep(self, runs: list[Run], sweep: Sweep) -> Floats:
        """Update every factor once, and return the report."""
        reports = [self.send(run, sweep) for run in runs] or [np.zeros(REPORT_SIZE)]
        report: Floats = np.max(reports, axis=0)
        if sweep.record or report[MOVE] > _HARMLESS_MOVE:
            self.refresh()
        return report

    def check_cancellation(self, cancelled: float) -> None:
        """An estimate is not refused."""
