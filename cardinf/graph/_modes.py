"""The result of asking for the best states."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from .._display import Displayed, Table
from .._kernels.numerics.arrays import Integers
from ._display import MOST_LINES, cell_of, cell_of_case
from ._frames import axes_of, frame_of_states
from ._model.beliefs import Ranking
from ._model.problem import Problem

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_COLUMNS = 8


class Modes(Displayed):
    """What `FactorGraph.modes` found, the best first.

    There are fewer than k if fewer states are allowed. In a batch, a row that has fewer than the
    others repeats its best state, with a score of -inf.

    Attributes
    ----------
    states : ndarray of shape (k, ..., variables)
        Their values, in the order of `over`, or else of `FactorGraph.variables`.
    log_scores : ndarray of shape (k, ...)
        log p + log Z of each, with any other variables summed out.
    bound : float or ndarray of shape (...)
        No state scores more. It is the best score if `exact`.
    exact : bool
        Whether the states are proved to be the best.
    """

    def __init__(self, problem: Problem, rankings: list[Ranking], over: Integers) -> None:
        names, shape = problem.layout.names, problem.shape
        k = max((ranking.scores.size for ranking in rankings), default=1)
        states = np.zeros((k, len(rankings), names.size), np.int32)
        scores = np.full((k, len(rankings)), -np.inf)
        for row, (variables, own_scores, own, *_) in enumerate(rankings):
            states[:, row, variables] = own[0]
            states[: len(own), row, variables], scores[: len(own), row] = own, own_scores
        values = names.values_of(states, np.dtype(np.int64))[..., over]
        self.states = values.reshape(k, *shape, over.size)
        self.exact = not any(ranking.doubts for ranking in rankings)
        self.log_scores = scores.reshape(k, *shape)
        self.bound: Any = self.log_scores[0] + np.reshape([each.gap for each in rankings], shape)
        self._names, self._over, self._axes = names, over, axes_of(shape, problem.cases)
        self._indices = states[..., over].reshape(self.states.shape)

    def to_frame(self) -> "DataFrame":
        """A pandas table with a row for each state, by rank and then by any case.

        Returns
        -------
        pandas.DataFrame
            A column of labels for each variable, and then ``log_score``.
        """
        axes = [range(len(self.states)), *self._axes]
        frame = frame_of_states(self._names, self._over, self._indices, axes)
        frame.insert(self._over.size, "log_score", self.log_scores.ravel(), allow_duplicates=True)
        return frame

    def _table(self) -> Table:
        shown, n_cases = self._over[:_MOST_COLUMNS], int(bool(self._axes))
        rest = ["..."] * (self._over.size > shown.size)
        names = map(cell_of, self._names.names_of(shown))
        labels = [self._names.domain_of(v).keys()[0] for v in shown]
        lines = [("rank", *["case"] * n_cases, "log_score", *names, *rest)]
        for index in itertools.islice(np.ndindex(self.log_scores.shape), MOST_LINES):
            case = cell_of_case(self._axes, index[1:])
            states = (cell_of(own[i]) for own, i in zip(labels, self._indices[index], strict=False))
            lines.append((str(index[0]), *case, f"{self.log_scores[index]:.6g}", *states, *rest))
        gap = np.max(self.bound - self.log_scores[0], initial=0)
        summary = (
            "proved best" if self.exact else f"the best found; another may score {gap:.3g} more"
        )
        sides = (">" + "<" * n_cases + ">").ljust(len(lines[0]), "<")
        return Table(lines, sides, self.log_scores.size + 1 - len(lines), summary)
