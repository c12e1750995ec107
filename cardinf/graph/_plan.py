"""Answering a graph's queries, with plans that are kept for the next."""

import threading
from collections.abc import Hashable

import numpy as np

from .._checks import InfeasibleError
from .._runtime.memory import require_memory
from ._choice import Request, choose
from ._exact.planning.counts import windows_of
from ._model.beliefs import Beliefs, Decoding, Findings
from ._model.layout import Layout
from ._model.problem import Problem
from ._options import Method, Options
from ._solvers import Plan

_PLANS_KEPT = 4


class Planner:
    """Answers queries about one layout, and remembers its latest plans."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self._lock = layout, threading.Lock()
        self._plans: dict[Hashable, Plan] = {}
        self._dtype = np.dtype(np.uint8 if layout.names.most_states <= 256 else np.int32)

    def plan(self, problem: Problem, method: Method, *, is_mode: bool = False) -> Plan:
        """The plan for a problem."""
        if not problem.n_rows:
            return Plan([])
        wants_exact_mode = is_mode and method == "exact"
        request = Request(method, problem.n_rows > 1, windows_of(problem), wants_exact_mode)
        key = (
            method,
            wants_exact_mode,
            request.is_batch,
            request.windows.tobytes(),
            np.packbits(problem.is_free).tobytes(),
        )
        with self._lock:
            plan = self._plans.pop(key, None) or choose(problem, request)
            self._plans[key] = plan
            if len(self._plans) > _PLANS_KEPT:
                del self._plans[next(iter(self._plans))]
        return plan

    def infer(self, problem: Problem, method: Method, options: Options) -> Beliefs:
        """log Z and its gradient. Rows with no allowed state are only noted."""
        beliefs = Beliefs(problem.n_rows, problem.parameters)
        self.plan(problem, method).infer(problem, beliefs, options)
        is_lost = ~np.isfinite(beliefs.log_partition)
        is_lost[list(beliefs.infeasible)] = False
        if is_lost.any():
            raise ValueError(
                "log Z is beyond the range of a float; use -inf to forbid states, and scale down "
                "the other terms"
            )
        if beliefs.infeasible and (hard := problem.without_overflow()):
            self._require_infeasible(hard, method, set(beliefs.infeasible))
        return beliefs

    def decode(
        self, problem: Problem, method: Method, options: Options, n_draws: int, itemsize: int
    ) -> Decoding:
        """Draws, or the best state, of which the caller will make a copy with this itemsize."""
        shape = problem.n_rows, self.layout.n_variables, n_draws
        n_bytes = shape[0] * max(1, shape[1]) * n_draws * (itemsize + 2 * self._dtype.itemsize)
        require_memory(n_bytes, "the sample", "draw fewer at a time")
        decoding = Decoding(np.zeros(shape, self._dtype))
        self.plan(problem, method, is_mode=options.rng is None).decode(problem, decoding, options)
        if hard := problem.without_overflow():
            # A state with a finite score beats all that the overflow forbade.
            states = decoding.states.transpose(2, 0, 1)[:1]
            scores = problem.log_score(states.reshape(len(states), *problem.shape, shape[1]))
            lost = np.flatnonzero(scores == -np.inf).tolist()
            self._require_infeasible(hard, method, {*lost, *decoding.infeasible})
        require_feasible(problem, decoding)
        return decoding

    def _require_infeasible(self, hard: Problem, method: Method, rows: set[int]) -> None:
        """Refuse rows that had no state with a finite score, unless they truly allow none."""
        if not rows:
            return
        decoding = Decoding(np.zeros((hard.n_rows, self.layout.n_variables, 1), self._dtype))
        self.plan(hard, method, is_mode=True).decode(hard, decoding, Options())
        if rows - set(decoding.infeasible):
            raise ValueError(
                "the weights of a repeated pair add up beyond the range of a float, as do the "
                "terms of every allowed state; use -inf for a hard constraint, or scale them down"
            )


def require_feasible(problem: Problem, findings: Findings) -> None:
    """Raise for the first row that allows no state."""
    if findings.infeasible:
        row = min(findings.infeasible)
        index = tuple(map(int, np.unravel_index(row, problem.shape))) if problem.shape else ()
        raise InfeasibleError(
            f"in row {index} of the batch, " * bool(index) + findings.infeasible[row]
        )
