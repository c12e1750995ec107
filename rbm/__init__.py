"""Sparse Boltzmann machines and deep belief networks on cardinf, as scikit-learn estimators."""

from . import datasets, inspection, plots
from ._estimators.classifier import DBNClassifier
from ._estimators.dbn import DBN
from ._estimators.loading import load
from ._estimators.presets import MSRRBM, CaRBM, SpRBM
from ._estimators.rbm import RBM
from ._estimators.topics import TopicModel
from ._model.partition import LogPartition

__all__ = [
    "DBN",
    "MSRRBM",
    "RBM",
    "CaRBM",
    "DBNClassifier",
    "LogPartition",
    "SpRBM",
    "TopicModel",
    "datasets",
    "inspection",
    "load",
    "plots",
]
