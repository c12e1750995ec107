"""Solvers that check their own answers, each with another behind it."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

from .._model.beliefs import Beliefs, Decoding, Ranking
from .._model.problem import Problem
from .._options import Options
from .solver import Ranker
from .tilted.cover import UnsureError

_Answer = TypeVar("_Answer")


class Fallbacks:
    """Tries solvers in turn on each row, until one raises no `UnsureError`. Each is made lazily."""

    def __init__(self, makers: Sequence[Callable[[], Ranker]]) -> None:
        self._makers = [*map(functools.cache, makers)]

    def infer(self, problem: Problem, beliefs: Beliefs, options: Options) -> None:
        """Add log Z and write the beliefs, row by row."""
        for row in range(problem.n_rows):
            arguments = problem.only(row), (one := beliefs.only(row)), options
            self._ask(lambda solver: solver.infer(*arguments))  # noqa: B023
            beliefs.take_in([row], one)

    def decode(self, problem: Problem, decoding: Decoding, options: Options) -> None:
        """Draw states or choose the best, row by row."""
        for row in range(problem.n_rows):
            one = Decoding(decoding.states[row : row + 1])
            arguments = problem.only(row), one, options
            self._ask(lambda solver: solver.decode(*arguments))  # noqa: B023
            decoding.take_in([row], one)

    def rank(self, problem: Problem, k: int) -> Ranking:
        """The best states of one row."""
        return self._ask(lambda solver: solver.rank(problem, k))

    def _ask(self, query: Callable[[Ranker], _Answer]) -> _Answer:
        for make in self._makers[:-1]:
            with contextlib.suppress(UnsureError):
                return query(make())
        return query(self._makers[-1]())
