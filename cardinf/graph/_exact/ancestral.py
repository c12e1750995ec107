"""Solving the barren variables, once the rest is solved."""

import copy
from collections.abc import Sequence

import numpy as np

from .._model.arrays import FREE
from .._model.beliefs import Beliefs, Decoding
from .._model.problem import Problem
from .._options import Options
from .._simplify.barren import Barren, conditional, totals_of
from .solver import Solver


class Ancestral:
    """Draws each given its parents (ancestral sampling). Beliefs need only its ancestors."""

    def __init__(self, barren: Sequence[Barren], for_beliefs: Sequence[Solver]) -> None:
        self._barren, self._for_beliefs = barren, for_beliefs

    def infer(self, problem: Problem, beliefs: Beliefs, options: Options) -> None:
        """Add the tables' constant sums to log Z."""
        for barren in self._barren:
            beliefs.log_partition += totals_of(conditional(problem, *barren)[0][:, 0], is_max=False)
        others = copy.copy(beliefs)
        others.log_partition = np.zeros(problem.n_rows)
        for solver in self._for_beliefs:
            solver.infer(problem, others, options)

    def decode(self, problem: Problem, decoding: Decoding, options: Options) -> None:
        """Draw by the Gumbel-max trick, or choose the best. The parents have their states."""
        states, sizes = decoding.states, problem.layout.states.sizes
        for barren in reversed(self._barren):
            scores, parents = conditional(problem, *barren)
            entries = np.zeros_like(states[:, 0], int)
            for v in parents:
                fixed = problem.parameters.states[:, v, None]
                entries = entries * sizes[v] + np.where(fixed == FREE, states[:, v], fixed)
            scores = scores[np.arange(len(scores))[:, None], entries]
            noise = 0.0 if options.rng is None else options.rng.gumbel(size=scores.shape)
            states[:, barren.variable] = (scores + noise).argmax(axis=-1)
