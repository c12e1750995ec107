"""Factor graphs over binary and categorical variables, with factors on their counts.

Inference is exact on chains, trees and other thin graphs, also under counts of any size. Wider
graphs get estimates that are checked. The names in `__all__` are the whole public interface.
"""

from ._errors import ConvergenceWarning, IntractableError, SearchError
from ._graph import FactorGraph
from ._io.uai import read_uai_evidence
from ._model.blocks.block import Handle
from ._modes import Modes
from ._printed_plan import Plan
from ._result import Inference

__all__ = [
    "ConvergenceWarning",
    "FactorGraph",
    "Handle",
    "Inference",
    "IntractableError",
    "Modes",
    "Plan",
    "SearchError",
    "read_uai_evidence",
]
