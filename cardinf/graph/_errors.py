"""What a graph raises and warns of, beside `cardinf.InfeasibleError`."""

from typing import Any


class ConvergenceWarning(UserWarning):
    """Messages did not converge, or Markov chains did not mix, so the result may be far off."""


class SearchError(ValueError, RuntimeError):
    """No state that keeps the hard constraints was found, though one may exist."""


class IntractableError(ValueError):
    """An answer would take more time or memory than the method allows. The message says why.

    Attributes
    ----------
    estimate : Inference, Modes, ndarray or None
        The best that was found, though it failed its check: a result from `infer`, `Modes` from
        `mode` and `modes`, or the draws from `sample`.
    """

    def __init__(self, message: str, estimate: Any = None) -> None:
        super().__init__(message)
        self.estimate = estimate
