"""Sweeps of messages around loops, until they settle."""

import functools

import numpy as np

from ...._kernels.numerics.arrays import Floats
from ..._messages.links import MOVE, REPORT_SIZE, RESIDUAL, Sweep
from ..._messages.passing import FactorGroup, Propagation, split
from ..._messages.workspace import TABLES, kinds_of
from ..._model.beliefs import Beliefs, Progress
from ..._model.colouring import CROWDED
from ..._model.layout import Layout
from ..._model.problem import Problem, Row
from ..._options import Options, Stopping
from ..._simplify.components import Subgraph
from .damping import AdaptiveDamping

_HARMLESS_MOVE = 100.0  # smaller moves leave no rounding in the beliefs that matters
_QUIET_SWEEPS = 20  # that only made certain variables more so, before those count as settled


class Loopy:
    """Belief propagation on any components."""

    def __init__(self, layout: Layout, subgraph: Subgraph) -> None:
        """Edges go first, then tables, then counts, each colour by colour: rows, then columns."""
        self._layout, self._subgraph, own = layout, subgraph, subgraph.factors
        kinds, colours = kinds_of(layout, own), layout.colours[own]
        labels = kinds * np.uint16(CROWDED + 1) + colours
        order = np.argsort(labels, kind="stable")
        self._groups = [
            FactorGroup(
                int(kinds[group[0]]), own[group], is_disjoint=bool(colours[group[0]] < CROWDED)
            )
            for group in split(order, labels[order])
        ]

    def infer(self, problem: Problem, beliefs: Beliefs, options: Options) -> None:
        """Write the marginals and the Bethe estimate, and defer the factors' beliefs."""
        rows: dict[int, _Sweeps] = {}
        for row in range(problem.n_rows):
            with beliefs.solving(row):
                one = problem.row(row)
                sweeps, progress = self.propagate(one, options.stopping, maximise=False)
                # Full damping records the factors' terms, and moves no message.
                recording = [group._replace(kind=max(group.kind, TABLES)) for group in self._groups]
                sweeps.sweep(recording, Sweep(False, 1.0, record=True))
                beliefs.note(progress)
                sweeps.write(beliefs, row, sweeps.log_partition())
                rows[row] = sweeps
        beliefs.deferred.append(functools.partial(_Sweeps.beliefs_by_row, rows, problem.n_rows))
        beliefs.is_checked = False

    def propagate(
        self, row: Row, stopping: Stopping, *, maximise: bool
    ) -> tuple["_Sweeps", Progress]:
        """Run sum-product or max-product on one row, and tell how it ended."""
        sweeps = _Sweeps(self._layout, row, self._subgraph, maximise=maximise)
        return sweeps, sweeps.iterate(self._groups, stopping)


class _Sweeps(Propagation):
    """Propagation around loops."""

    def iterate(self, groups: list[FactorGroup], stopping: Stopping) -> Progress:
        """Sweep until the messages settle."""
        adaptive, quiet = AdaptiveDamping(self), 0
        for n_iter in range(1, stopping.max_iter + 1):
            damping = adaptive.damping if stopping.damping is None else stopping.damping
            report = self.sweep(groups, Sweep(self.maximise, damping, record=False))
            move, residual = max(0.0, float(report[MOVE])), max(0.0, float(report[RESIDUAL]))
            quiet = quiet + 1 if residual <= stopping.tol else 0
            if move <= stopping.tol or quiet >= _QUIET_SWEEPS:
                return Progress(True, n_iter, move if move <= stopping.tol else residual)
            adapts = stopping.damping is None and n_iter < stopping.max_iter
            if adapts and adaptive.after_sweep(residual):
                self.refresh()
        return Progress(False, stopping.max_iter, residual)

    def sweep(self, groups: list[FactorGroup], sweep: Sweep) -> Floats:
        """Update every factor once, and return the report."""
        reports = [self.send(group, sweep) for group in groups] or [np.zeros(REPORT_SIZE)]
        report: Floats = np.max(reports, axis=0)
        if sweep.record or report[MOVE] > _HARMLESS_MOVE:
            self.refresh()
        return report

    def check_cancellation(self, cancelled: float) -> None:
        """Do nothing, since an approximate result promises no digits."""
