"""Answering a graph's queries, with plans that are kept for the next."""

from collections.abc import Hashable

import numpy as np

from .._checks import InfeasibleError
from .._kernels.numerics.arrays import Floats
from .._runtime.memory import require_memory
from ._choice import Request, choose
from ._errors import IntractableError, SearchError
from ._exact.planning.counts import windows_of
from ._model.beliefs import Beliefs, Decoding, Findings
from ._model.layout import Layout
from ._model.problem import Problem
from ._options import Method, Options
from ._solvers import Plan

_PLANS_KEPT = 4


class Planner:
    """Answers queries about one layout, and remembers its latest plans.

    A repeated pair is one edge, in whose weight a mask may have rounded the others away. That
    matters only if the best state pays such a mask, and the query is then solved again unmerged.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._plans: dict[Hashable, Plan] = {}

    def plan(self, problem: Problem, method: Method, *, is_mode: bool = False) -> Plan:
        """The plan for a problem."""
        if not problem.n_rows:
            return Plan([])
        wants_exact_mode = is_mode and method != "approximate"
        request = Request(method, problem.n_rows > 1, windows_of(problem), wants_exact_mode)
        key = (
            problem.layout is self.layout,
            method,
            wants_exact_mode,
            request.is_batch,
            request.windows.tobytes(),
            np.packbits(problem.is_free).tobytes(),
        )
        # The dict is replaced whole, and so needs no lock that a fork could leave held.
        plan = self._plans.get(key) or choose(problem, request)
        others = [item for item in self._plans.items() if item[0] != key]
        self._plans = dict([*others, (key, plan)][-_PLANS_KEPT:])
        return plan

    def is_exact(self, problem: Problem) -> bool:
        """Whether "auto" would answer `infer`."""
        try:
            self.plan(problem, "auto").require_tractable(problem)
        except IntractableError:
            return False
        return True

    def infer(self, problem: Problem, method: Method, options: Options) -> tuple[Layout, Beliefs]:
        """log Z and its gradient, in a layout. Rows with no allowed state are only noted."""
        beliefs = Beliefs(problem.n_rows, problem.parameters)
        (plan := self.plan(problem, method)).infer(problem, beliefs, options)
        if (masks := problem.lossy_masks()).size:
            scores = np.delete(beliefs.log_partition, list(beliefs.infeasible))
            if _may_pay(masks, scores) or (beliefs.infeasible and -np.inf in masks):
                return self.infer(problem.unmerged(), "exact" if plan.is_exact else method, options)
        is_lost = ~np.isfinite(beliefs.log_partition)
        is_lost[list(beliefs.infeasible)] = False
        if is_lost.any():
            raise ValueError(
                "log Z is beyond the range of a float; use -inf to forbid states, and scale down "
                "the other terms"
            )
        return problem.layout, beliefs

    def decode(
        self, problem: Problem, method: Method, options: Options, n_draws: int, itemsize: int
    ) -> Decoding:
        """Draws, or the best state, of which the caller will make a copy with this itemsize."""
        shape = problem.n_rows, self.layout.n_variables, n_draws
        dtype = np.dtype(np.uint8 if self.layout.names.most_states <= 256 else np.int32)
        n_bytes = shape[0] * max(1, shape[1]) * n_draws * (itemsize + 2 * dtype.itemsize)
        require_memory(n_bytes, "the sample", "draw fewer at a time")
        decoding = Decoding(np.zeros(shape, dtype))
        plan, masks = self.plan(problem, method, is_mode=options.rng is None), problem.lossy_masks()
        try:
            plan.decode(problem, decoding, options)
            require_feasible(problem, decoding)
        except (InfeasibleError, SearchError):
            if -np.inf not in masks:
                raise
        else:
            if not (masks.size and n_draws):
                return decoding
            first = decoding.states[:, :, 0].reshape(*problem.shape, -1)
            if not _may_pay(masks, problem.log_score(first.astype(np.int32, order="C"))):
                return decoding
        method = "exact" if plan.is_exact else method
        return self.decode(problem.unmerged(), method, options, n_draws, itemsize)


def _may_pay(masks: Floats, scores: Floats) -> bool:
    """Whether any score is so low that a state which pays one of the masks could rival it."""
    return bool((scores <= masks.max() / 2).any())


def require_feasible(problem: Problem, findings: Findings) -> None:
    """Raise for the first row that allows no state."""
    if findings.infeasible:
        row = min(findings.infeasible)
        index = tuple(map(int, np.unravel_index(row, problem.shape))) if problem.shape else ()
        raise InfeasibleError(
            f"in row {index} of the batch, " * bool(index) + findings.infeasible[row]
        )
