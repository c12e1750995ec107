"""Statistics on counts: the Poisson binomial, exact conditional logit, and survey designs.

Names follow SciPy for distributions and statsmodels for fits.
"""

from .._count.distribution import Count
from ._conditional_logit.fit import conditional_logit
from ._conditional_logit.result import ConditionalLogitResult
from ._poisson_binomial import poisson_binomial
from ._survey import inclusion_probabilities

__all__ = [
    "ConditionalLogitResult",
    "Count",
    "conditional_logit",
    "inclusion_probabilities",
    "poisson_binomial",
]
