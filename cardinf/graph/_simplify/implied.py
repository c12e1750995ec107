"""A count that the others imply: the last class total, when all the other classes have theirs."""

import collections
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from .._model.beliefs import Beliefs, Decoding, Findings, Ranking
from .._model.problem import Problem
from .._options import Options


class Implied(NamedTuple):
    """Solves such a count, whose total is the same in every allowed state of a row."""

    factor: int
    others: tuple[int, ...]

    def infer(self, problem: Problem, beliefs: Beliefs, _: Options) -> None:
        """Add its potential to log Z. Its belief is 0 or 1."""
        entries, scores = self._look_up(problem, beliefs)
        beliefs.log_partition += scores
        beliefs.values[np.arange(problem.n_rows), entries] = 1.0

    def decode(self, problem: Problem, decoding: Decoding, _: Options) -> None:
        """Only check that its total is allowed, since it has no variables of its own."""
        self._look_up(problem, decoding)

    def rank(self, problem: Problem, _: int) -> Ranking:
        """Its potential, if that is finite."""
        scores, none = self._look_up(problem, Findings())[1], np.zeros(0, np.int64)
        return Ranking(none, scores := scores[scores > -np.inf], none.reshape(scores.size, 0))

    def _look_up(self, problem: Problem, findings: Findings) -> tuple[Integers, Floats]:
        layout, (_, values, bounds, _) = problem.layout, problem.parameters
        first = layout.factors.first_count
        totals = layout.scope(self.factor).size - bounds[:, np.array(self.others) - first, 0].sum(1)
        low, high, _ = bounds[:, self.factor - first].T
        entries = layout.factors.offsets[self.factor] + totals.clip(0)
        scores = values[np.arange(len(values)), entries]
        scores = np.where((low <= totals) & (totals <= high), scores, -np.inf)
        scores = np.broadcast_to(scores, problem.n_rows)
        for row in np.flatnonzero(scores == -np.inf).tolist():
            findings.infeasible[row] = layout.no_state_for(self.factor)
        return entries, scores


def implied_counts(problem: Problem, factors: Integers) -> tuple[Implied, ...]:
    """Among some factors, one for each set of variables that has a count of each of its states."""
    layout, (sizes, _, strides, targets, *_) = problem.layout, problem.layout.states
    bounds, first = problem.parameters.bounds, layout.factors.first_count
    classes: dict[bytes, dict[int, int]] = collections.defaultdict(dict)
    for a in factors[factors >= first].tolist():
        links, scope = slice(*layout.factors.starts[a : a + 2]), layout.scope(a)
        if (strides[links] == 1).all() and 0 <= targets[links].min() == targets[links].max():
            classes[np.sort(scope).tobytes()][int(targets[links.start])] = a
    found = []
    for counts in classes.values():
        rows = {a: bounds[:, a - first] for a in counts.values()}
        is_exact = {a: (own[:, 0] == own[:, 1]).all() for a, own in rows.items()}
        last, *others = sorted(is_exact, key=is_exact.__getitem__)
        if others and is_exact[others[0]] and (sizes[layout.scope(last)] == len(counts)).all():
            found.append(Implied(last, tuple(others)))
    return tuple(found)
