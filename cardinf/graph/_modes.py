"""The result of asking for the best states."""

from typing import Any

import numpy as np

from .._checks import Shape
from .._kernels.numerics.arrays import Integers
from ._model.beliefs import Ranking
from ._model.naming.variables import Variables


class Modes:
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

    def __init__(
        self,
        names: Variables,
        rankings: list[Ranking],
        over: Integers,
        shape: Shape,
    ) -> None:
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

    def __repr__(self) -> str:
        return f"<Modes: log_scores={self.log_scores}, bound={self.bound}, exact={self.exact}>"
