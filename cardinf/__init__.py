"""Exact inference with cardinality potentials: p(h) ∝ exp(logits·h + f(Σh)) for binary h.

The names listed in `__all__` are the whole public interface.
"""

from ._checks import InfeasibleError
from ._distribution import Cardinality
from ._potentials import Bounds, at_least, at_most, between, exactly, potential_table
from ._runtime.threads import get_num_threads, set_num_threads

__version__ = "0.2.0"

__all__ = [
    "Bounds",
    "Cardinality",
    "InfeasibleError",
    "at_least",
    "at_most",
    "between",
    "exactly",
    "get_num_threads",
    "potential_table",
    "set_num_threads",
]
