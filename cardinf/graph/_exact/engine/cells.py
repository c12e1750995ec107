"""One thread's tables for a schedule, and the passes over them."""

import itertools
from collections.abc import Iterator

import numpy as np

from ...._kernels.numerics.arrays import Flags, Floats
from ...._kernels.numerics.compensated import SHRINK
from ...._kernels.numerics.vector_math import LOG_2
from ...._runtime.lazy import lazy
from ...._runtime.memory import allocate
from ...._runtime.simd import padded
from ..._model.beliefs import Beliefs
from ..._model.problem import Problem
from ..._plan.network import ONE
from ..._plan.tree import UNARY
from ..._progress import Advance, ignore
from . import leaves, passes, trace
from .leaves import Inputs
from .schedule import Schedule, StepRange
from .semirings import EXTENDED, FLOATS, MAXIMA, MOST_RAISED, Planes


class Cells:
    """The memory of all the tables, for up to `n_rows` rows of a problem at a time."""

    def __init__(
        self, schedule: Schedule, problem: Problem, n_rows: int = 1, advance: Advance = ignore
    ) -> None:
        self._schedule, self._problem, self._advance = schedule, problem, advance
        self._n_rows, self._arrays = n_rows, dict[str, Floats]()
        self._scratch = allocate((schedule.n_scratch,), np.float64, "exact inference")

    def collect(self, rows: range, semiring: int, n_summed: int = 0) -> Floats:
        """Return each row's log Z or best score. Marginal MAP sums the first `n_summed` steps."""
        schedule, self._rows = self._schedule, rows
        self._semiring = EXTENDED if n_summed else semiring
        scores, planes = self._load(), self._planes
        if n_summed:
            passes.collect(schedule.program, schedule.starts, planes, EXTENDED, 0, n_summed)
            planes.exponents[:] = _logs(*planes[:2])
            self._semiring = MAXIMA
        for self._resident, segment in enumerate(schedule.segments):
            self._collect(segment, n_summed)
        root = schedule.starts[-1]
        if semiring == EXTENDED:
            return scores + _logs(planes.values[:, root], planes.exponents[:, root])
        if semiring == MAXIMA:
            return np.asarray(scores + planes.shifts.sum(axis=1) + planes.exponents[:, root])
        logs: Floats = scores + LOG_2 * planes.shifts.sum(axis=1) + np.log(planes.values[:, root])
        return logs

    def sum_product(self, rows: range) -> Floats:
        """Collect and distribute, in floats if they prove enough. Return each row's log Z."""
        for semiring in FLOATS, EXTENDED:
            log_z = self.collect(rows, semiring)
            if self._distribute(log_z > -np.inf):
                break
        return log_z

    def gather(self, beliefs: Beliefs) -> None:
        """After `sum_product`, write the beliefs."""
        posteriors, sums = self._planes.posteriors, self._schedule.sums
        if sums is not None:
            n_weights, n_entries = sums.shape
            posteriors[:, :n_entries] += posteriors[:, n_entries:][:, :n_weights] @ sums
        own = self._schedule.leaves
        leaves.gather(own, self._inputs, posteriors, beliefs.logits, beliefs.values)

    def follow(self, traceback: trace.Traceback, first_step: int = 0) -> None:
        """After `collect`, backtrack some draws from the root to the leaves."""
        schedule = self._schedule
        for steps in itertools.chain.from_iterable(map(reversed, self._backwards())):
            arrays = schedule.program, schedule.starts, schedule.leaves, self._planes
            first = max(steps.first, first_step)
            trace.follow(*arrays, self._semiring, traceback, self._terms, first, steps.end)

    def explain(self, row: int) -> str:
        """Why a row allows no state: the first table that has only zeros."""
        schedule, layout, planes = self._schedule, self._problem.layout, self._planes
        own, place = schedule.leaves, row - self._rows.start
        cells = (planes.values if self._semiring == FLOATS else planes.exponents)[place]
        tops = np.maximum.reduceat(cells[: own.starts[-1]], own.starts[:-1])[: own.sources.size]
        zero = 0 if self._semiring == FLOATS else -np.inf
        is_empty = (tops == zero) & (own.uses[: tops.size] > 0)
        unaries = schedule.program.tree[:, UNARY]
        named = np.flatnonzero(unaries != ONE)
        later = int(named.searchsorted(np.argmax(planes.shifts[place] == -np.inf)))
        leaf = is_empty.argmax() if is_empty.any() else unaries[named[min(later, named.size - 1)]]
        if leaf <= own.n_variables:
            return layout.no_state_for(variable=own.sources[leaf])
        return layout.no_state_for(own.sources[leaf])

    @lazy
    def _terms(self) -> trace.Terms:
        return trace.new_terms(self._schedule.program)

    def _array(self, name: str, is_needed: bool = True) -> Floats:
        """One of the planes, allocated on first use. It is empty until it is needed."""
        if is_needed and name not in self._arrays:
            shape = self._n_rows, self._schedule.n_cells
            self._arrays[name] = allocate(shape, np.float64, "exact inference")
        return self._arrays.get(name, np.empty((self._n_rows, 0)))[: len(self._rows)]

    def _load(self) -> Floats:
        """Write the leaves, and return for each row the log scale that was divided out."""
        schedule, layout, semiring = self._schedule, self._problem.layout, self._semiring
        parameters = self._problem.parameters
        self._inputs = Inputs(layout.factors, layout.states, parameters, self._rows.start)
        self._planes = values, exponents, *_ = Planes(
            self._array("values", semiring != MAXIMA),
            self._array("exponents", semiring != FLOATS),
            self._array("posteriors", is_needed=False),
            np.empty((len(self._rows), len(schedule.program.tree))),
        )
        logs, end = values if semiring == FLOATS else exponents, schedule.n_leaf_cells
        leaves.load(schedule.leaves, self._inputs, logs)
        logs[:, end : padded(end)], scores = 0.0, np.zeros(len(logs))
        if (sums := schedule.sums) is not None:
            logs[:, sums.shape[1] : end] = logs[:, : sums.shape[1]] @ sums.T
        if semiring == EXTENDED:
            leaves.to_extended(values, exponents, end)
            return scores
        leaves.centre(schedule.leaves.starts, schedule.leaves.uses, logs, scores)
        if semiring == FLOATS:
            leaves.to_floats(values, end)
        return scores

    def _ends(self, step: int) -> list[int]:
        starts, tree = self._schedule.starts, self._schedule.program.tree
        ends: list[int] = starts[[*tree[step, :UNARY], step - len(tree)]].tolist()
        return ends

    def _collect(self, segment: list[StepRange], first_step: int = 0) -> None:
        schedule, planes = self._schedule, self._planes
        for first, end, work, product in segment:
            if product and self._semiring == FLOATS:
                product.collect(planes, first, self._ends(first), self._scratch)
            else:
                steps = max(first, first_step), end
                passes.collect(schedule.program, schedule.starts, planes, self._semiring, *steps)
            self._advance(work * len(self._rows) / 3)

    def _backwards(self) -> Iterator[list[StepRange]]:
        """The segments from the last, each recomputed from its checkpoints if it has to be."""
        for number, segment in reversed([*enumerate(self._schedule.segments)]):
            if number != self._resident:
                self._resident, advance, self._advance = number, self._advance, ignore
                self._collect(segment)
                self._advance = advance
            yield segment

    def _distribute(self, is_feasible: Flags) -> bool:
        """Write the posteriors. Return False if floats were not enough, as in `semirings`."""
        schedule, posteriors, raised = self._schedule, self._array("posteriors"), 0.0
        planes = self._planes = self._planes._replace(posteriors=posteriors)
        posteriors[:, : schedule.n_kept] = 0.0
        posteriors[:, schedule.starts[-1]] = is_feasible
        for segment in self._backwards():
            posteriors[:, schedule.n_kept :] = 0.0
            for first, end, work, product in reversed(segment):
                if product and self._semiring == FLOATS:
                    raised += product.distribute(planes, first, self._ends(first), self._scratch)
                else:
                    arrays = schedule.program, schedule.starts, planes
                    raised += passes.distribute(*arrays, self._semiring, first, end)
                if raised > MOST_RAISED:
                    return False
                self._advance(work * len(self._rows) * 2 / 3)
        return leaves.drop_raised(planes, schedule.n_leaf_cells, raised) <= MOST_RAISED


def _logs(mantissas: Floats, exponents: Floats) -> Floats:
    logs: Floats = exponents * (LOG_2 / SHRINK) + np.log(mantissas)
    return logs
