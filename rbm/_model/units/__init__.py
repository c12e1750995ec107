"""Layers of units, as distributions given their input. `base` says what each kind must provide."""

from typing import Literal, TypeAlias

from .base import HiddenUnits, IndependentUnits, Scheme, VisibleUnits
from .bernoulli import BernoulliUnits
from .cardinality import Bounds, CardinalityUnits, __version__
from .gaussian import GaussianUnits
from .multinomial import MultinomialUnits

Visible: TypeAlias = Literal["bernoulli", "gaussian", "multinomial"]
VISIBLE_UNITS: dict[str, VisibleUnits] = {
    units.name: units for units in (BernoulliUnits(), GaussianUnits(), MultinomialUnits())
}

__all__ = [
    "VISIBLE_UNITS",
    "BernoulliUnits",
    "Bounds",
    "CardinalityUnits",
    "HiddenUnits",
    "IndependentUnits",
    "MultinomialUnits",
    "Scheme",
    "Visible",
    "VisibleUnits",
    "__version__",
]
