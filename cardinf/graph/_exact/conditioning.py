"""Cutset conditioning: solving a component for each joint state of a few variables.

That bounds the memory of a wide component, and makes a count easy whose members all depend on one
hidden variable. The joint states go to the inner solver as a batch of evidence.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from .._model.beliefs import Beliefs, Decoding, Findings, Ranking
from .._model.problem import Problem
from .._options import Options
from .._plan.network import Network
from .solver import Ranker

_ENTRIES_AT_ONCE = 1 << 22


class Conditioning:
    """Solves a network's `conditioned` variables, given a solver for the rest of it."""

    def __init__(self, network: Network, solver: Ranker) -> None:
        self._solver, self._own = solver, network.variables
        self._variables, sizes = self._own[network.conditioned], network.layout.states.sizes
        self._domains = [
            np.arange(sizes[v]) if network.allowed is None else np.flatnonzero(network.allowed[i])
            for i, v in zip(network.conditioned, self._variables, strict=True)
        ]
        self._n_states = math.prod(map(len, self._domains))

    def infer(self, problem: Problem, beliefs: Beliefs, options: Options) -> None:
        """Mix the beliefs, in proportion to each joint state's share of Z."""
        for row in range(problem.n_rows):
            log_z, logits, values = -np.inf, np.zeros(1), np.zeros(1)
            for found in self._solve(problem, row, beliefs, options):
                logs = np.append(found.log_partition, log_z)
                if (top := logs.max()) > -np.inf:
                    whole = (weights := np.exp(logs - top)).sum()
                    log_z, (*shares, earlier) = top + np.log(whole), weights / whole
                    logits = earlier * logits + np.einsum("i,ij", shares, found.logits)
                    values = earlier * values + np.einsum("i,ij", shares, found.values)
            beliefs.log_partition[row] += log_z
            beliefs.values[row] += values
            np.copyto(beliefs.logits[row], np.minimum(logits, 1), where=logits > 0)

    def decode(self, problem: Problem, decoding: Decoding, options: Options) -> None:
        """Draw the joint states by their shares of Z, and then the rest given each."""
        for row, states in enumerate(decoding.states):
            if options.rng is None:
                if (best := self.rank(problem.only(row), 1)).scores.size:
                    states[best.variables, 0] = best.states[0]
                else:
                    decoding.infeasible[row] = problem.layout.no_state_for(variable=self._own[0])
                continue
            found = self._solve(problem, row, decoding, options)
            logs: Floats = np.concatenate([each.log_partition for each in found])
            if decoding.infeasible:
                return
            weights = np.exp(logs - logs.max())
            picks = options.rng.choice(logs.size, states.shape[1], p=weights / weights.sum())
            for number in np.unique(picks):
                draws, given = np.flatnonzero(picks == number), self._states(np.array([number]))
                one = Decoding(np.zeros((1, len(states), draws.size), states.dtype))
                self._solver.decode(problem.only(row).given(self._variables, given), one, options)
                one.states[0, self._variables] = given.T
                states[np.ix_(self._own, draws)] = one.states[0, self._own]

    def rank(self, problem: Problem, k: int) -> Ranking:
        """Merge the best states of each joint state."""
        places = np.searchsorted(self._own, self._variables)
        scores: Floats = np.zeros(0)
        states: Integers = np.zeros((0, self._own.size), np.int32)
        for number in range(self._n_states):
            given = self._states(np.array([number]))
            own = self._solver.rank(problem.given(self._variables, given), k)
            own.states[:, places] = given
            best = np.argsort(-(scores := np.append(scores, own.scores)), kind="stable")[:k]
            scores, states = scores[best], np.concatenate([states, own.states])[best]
        return Ranking(self._own, scores, states)

    def _states(self, numbers: Integers) -> Integers:
        places = np.unravel_index(numbers, [*map(len, self._domains)])
        return np.stack([own[at] for own, at in zip(self._domains, places, strict=True)], axis=1)

    def _solve(
        self, problem: Problem, row: int, findings: Findings, options: Options
    ) -> Iterator[Beliefs]:
        """Yield beliefs for batches of the joint states. If none is allowed, note the row."""
        one, is_feasible = problem.only(row), False
        step = max(1, _ENTRIES_AT_ONCE // sum(array.size for array in one.parameters))
        for first in range(0, self._n_states, step):
            given = self._states(np.arange(first, min(first + step, self._n_states)))
            found = Beliefs(len(given), one.parameters)
            self._solver.infer(one.given(self._variables, given), found, options)
            found.log_partition[list(found.infeasible)] = -np.inf
            is_feasible |= len(found.infeasible) < len(given)
            yield found
        if not is_feasible:
            findings.infeasible[row] = found.infeasible[0]
