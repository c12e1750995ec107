"""Answering queries by running a schedule over the rows of a batch."""

import heapq
import itertools
import threading
from collections.abc import Callable

import numpy as np

from ...._kernels.numerics.arrays import Flags, Integers
from ...._runtime.threads import run_blocks
from ..._model.beliefs import Beliefs, Decoding, Findings, Ranking
from ..._model.problem import Problem
from ..._options import Options
from ..._progress import progress_bar
from .cells import Cells
from .schedule import Schedule
from .semirings import MAXIMA
from .trace import Traceback

_CACHED_CELLS, _MOST_SHARED_CELLS = 1 << 16, 1 << 23
_PICKS_AT_ONCE = 1 << 22
_WORK_PER_UNIT = 4  # of `run_blocks`


class Contraction:
    """Solves the components that a schedule was written for.

    The first `n_summed` steps sum their variables out even for the best states: marginal MAP.
    """

    def __init__(self, schedule: Schedule, n_summed: int = 0) -> None:
        self._schedule, self._n_summed = schedule, n_summed

    def infer(self, problem: Problem, beliefs: Beliefs, _: Options) -> None:
        """Add log Z and write the beliefs, but not that of a count whose totals are lumped."""

        def run(cells: Cells, rows: range) -> None:
            beliefs.log_partition[rows.start : rows.stop] += (log_z := cells.sum_product(rows))
            _note_infeasible(cells, rows, log_z == -np.inf, beliefs)
            cells.gather(beliefs)

        self._for_rows(problem, run)

    def decode(self, problem: Problem, decoding: Decoding, options: Options) -> None:
        """Draw states, or choose the best."""
        key, n_draws = options.key(), decoding.states.shape[2]

        def run(cells: Cells, rows: range) -> None:
            scores = cells.collect(rows, MAXIMA) if options.rng is None else cells.sum_product(rows)
            _note_infeasible(cells, rows, scores == -np.inf, decoding)
            n_slots = len(rows) * (int(self._schedule.slots.max()) + 1)
            step = max(1, _PICKS_AT_ONCE // n_slots)
            for first in range(0, 0 if decoding.infeasible else n_draws, step):
                states = decoding.states[rows.start : rows.stop]
                traceback = self._traceback(states, min(step, n_draws - first))
                cells.follow(traceback._replace(first_row=rows.start, first_draw=first, key=key))

        self._for_rows(problem, run)

    def rank(self, problem: Problem, k: int) -> Ranking:
        """The k best states of one row (Lawler 1972).

        A state is a choice of a term at each step. Each one that is found has successors that agree
        with it down to some step, take the next best term there, and the best from then on.
        """
        cells, own = Cells(self._schedule, problem), self._schedule.leaves
        (best,) = cells.collect(range(1), MAXIMA, self._n_summed)
        variables, numbers = own.sources[1 : 1 + own.n_variables], itertools.count(1)
        states = np.zeros((1, problem.layout.n_variables, 1), np.int32)
        found: list[tuple[float, Integers]] = []
        heap: list[tuple[float, int, tuple[int, ...]]] = [(0.0, 0, ())] * bool(best > -np.inf)
        while heap and len(found) < k:
            (loss, _, skips), traceback = heapq.heappop(heap), self._traceback(states, 1)
            np.add.at(traceback.ranks, np.array(skips, np.int64), 1)
            cells.follow(traceback, self._n_summed)
            found.append((best - loss, states[0, variables, 0]))
            regrets = traceback.regrets[0, : skips[-1] + 1 if skips else None]
            for step in np.argsort(regrets, kind="stable")[: k - len(found)].tolist():
                if regrets[step] < np.inf:
                    heapq.heappush(heap, (loss + regrets[step], next(numbers), (*skips, step)))
            if len(heap) > 2 * k:
                heap = heapq.nsmallest(k, heap)
        rows = np.array([state for _, state in found], np.int32).reshape(-1, variables.size)
        return Ranking(variables, np.array([score for score, _ in found]), rows)

    def _traceback(self, states: Integers, n_draws: int) -> Traceback:
        slots = self._schedule.slots
        picks = np.zeros((len(states), slots.max() + 1, n_draws), np.int32)
        regrets = np.full((len(states), slots.size), np.inf)
        return Traceback(slots, picks, states, 0, 0, np.uint64(0), np.zeros_like(slots), regrets)

    def _for_rows(self, problem: Problem, run: Callable[[Cells, range], None]) -> None:
        """Run the rows in groups that fit the cache, on all threads if the tables are small."""
        schedule, n_rows, by_thread = self._schedule, problem.n_rows, dict[int, Cells]()
        step = min(n_rows, max(1, _CACHED_CELLS // schedule.n_cells))

        def run_groups(groups: slice) -> None:
            if (thread := threading.get_ident()) not in by_thread:
                by_thread[thread] = Cells(schedule, problem, step, advance)
            for first in range(groups.start * step, groups.stop * step, step):
                run(by_thread[thread], range(first, min(first + step, n_rows)))

        with progress_bar(schedule.work * n_rows) as advance:
            if schedule.n_cells > _MOST_SHARED_CELLS or step == n_rows:
                run_groups(slice(0, -(-n_rows // step)))
            else:
                work = int(schedule.work) * step // _WORK_PER_UNIT
                run_blocks(run_groups, -(-n_rows // step), work)


def _note_infeasible(cells: Cells, rows: range, is_infeasible: Flags, findings: Findings) -> None:
    for place in np.flatnonzero(is_infeasible).tolist():
        findings.infeasible[rows[place]] = cells.explain(rows[place])
