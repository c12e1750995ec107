"""The interface that every solver implements."""

from typing import Protocol

from .._model.beliefs import Beliefs, Decoding, Ranking
from .._model.problem import Problem
from .._options import Options


class Solver(Protocol):
    """Answers queries about some components of a graph, for any values of its parameters.

    A row with no allowed state goes into `infeasible`, after which `decode` may stop.
    """

    def infer(self, problem: Problem, beliefs: Beliefs, options: Options, /) -> None:
        """Add the components' log Z, and write their beliefs."""

    def decode(self, problem: Problem, decoding: Decoding, options: Options, /) -> None:
        """Write the states of the components' variables."""


class Ranker(Solver, Protocol):
    """A solver that can list the best states."""

    def rank(self, problem: Problem, k: int, /) -> Ranking:
        """Up to k, for a problem of one row."""
