"""Sparse Boltzmann machines and deep belief networks on cardinf, as scikit-learn estimators."""

from . import datasets, inspection, plots
from .classifier import DBNClassifier
from .dbn import DBN
from .loading import load
from .models import RBM
from .presets import MSRRBM, CaRBM, SpRBM

__all__ = [
    "DBN",
    "MSRRBM",
    "RBM",
    "CaRBM",
    "DBNClassifier",
    "SpRBM",
    "datasets",
    "inspection",
    "load",
    "plots",
]
