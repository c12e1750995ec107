"""Sparse Boltzmann machines and deep belief networks on cardinf, as scikit-learn estimators."""

from . import datasets, inspection, plots
from ._estimators.loading import load
from ._estimators.machines.presets import MSRRBM, CaRBM, SpRBM
from ._estimators.machines.rbm import RBM
from ._estimators.networks.classifier import DBNClassifier
from ._estimators.networks.dbn import DBN
from ._estimators.topics.model import TopicModel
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
