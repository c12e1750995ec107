"""What the samplers and the search start from: the model, a first guess, and an allowed state."""

from collections.abc import Callable

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.lazy import lazy
from .._messages.passing import Propagation
from .model import Model, model_of
from .sampling.starts import Starts
from .sampling.tilts import Tilts, fit_tilts

_STRONGEST = 1e4  # messages only guide, and those around hard constraints can grow without end


class Setting:
    """One row, after belief propagation.

    Attributes
    ----------
    model, places : without the states that propagation has ruled out
    beliefs : for each state, as logits
    cavities : the same without the messages of the counts
    """

    def __init__(
        self, propagation: Propagation, order: Callable[[], Integers], rng: np.random.Generator
    ) -> None:
        """`order` eliminates the graph's variables, and may hold more than this row's."""
        model, self.positions = model_of(propagation.layout, propagation.row, propagation.subgraph)
        self._order, self.rng = order, rng
        logs = self.positions.per_state(propagation.messages.beliefs)
        self.model = model._replace(logits=np.where(logs > -np.inf, model.logits, -np.inf))
        self.beliefs = _limited(self.model, logs)
        self.cavities = _limited(self.model, self.positions.per_state(propagation.without_counts()))

    @lazy
    def order(self) -> Integers:
        """An elimination order for the model's variables."""
        order, own = self._order(), self.positions.variables
        return np.searchsorted(own, order[np.isin(order, own)])

    @lazy
    def tilts(self) -> Tilts:
        """The tilts of the model's counts."""
        return fit_tilts(self.model, self.cavities)

    @lazy
    def starts(self) -> Starts:
        """The local search for allowed states."""
        return Starts(self.model)

    @lazy
    def likely(self) -> Integers | None:
        """An allowed state near the beliefs, if local search finds one."""
        return self.starts.near(self.beliefs, self.rng)


def _limited(model: Model, logits: Floats) -> Floats:
    logits = logits - np.repeat(model.maxima(logits), model.sizes)
    return np.where(model.logits > -np.inf, np.maximum(logits, -_STRONGEST), -np.inf)
