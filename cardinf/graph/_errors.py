"""What a graph raises and warns of, beside `cardinf.InfeasibleError`."""


class ConvergenceWarning(UserWarning):
    """Messages did not converge, or Markov chains did not mix, so the result may be far off."""


class SearchError(ValueError, RuntimeError):
    """No state that keeps the hard constraints was found, though one may exist."""


class IntractableError(ValueError):
    """An answer would take more time or memory than the method allows. The message says why."""
