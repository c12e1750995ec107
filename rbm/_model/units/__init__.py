"""Layers of units, as distributions given their input. `base` says what each kind must provide."""

from typing import Literal, TypeAlias

from .base import HiddenUnits, IndependentUnits, Scheme, VisibleUnits
from .bernoulli import BernoulliUnits
from .cardinality import Bounds, CardinalityUnits, __version__
from .categorical import CategoricalUnits
from .gaussian import GaussianUnits
from .mixed import MixedUnits
from .multinomial import MultinomialUnits

Visible: TypeAlias = Literal["bernoulli", "gaussian", "mixed", "multinomial"]
# Those that are the same for any data. Mixed units follow from a table's columns.
VISIBLE_UNITS: dict[str, VisibleUnits] = {
    units.name: units for units in (BernoulliUnits(), GaussianUnits(), MultinomialUnits())
}

__all__ = [
    "VISIBLE_UNITS",
    "BernoulliUnits",
    "Bounds",
    "CardinalityUnits",
    "CategoricalUnits",
    "GaussianUnits",
    "HiddenUnits",
    "IndependentUnits",
    "MixedUnits",
    "MultinomialUnits",
    "Scheme",
    "Visible",
    "VisibleUnits",
    "__version__",
]
