"""Cardinality distributions and factor graphs for PyTorch, with exact gradients."""

from .._adapters.base import needing

with needing("torch"):
    import torch  # noqa: F401

from ._distribution import Cardinality
from ._graph import log_partition, log_score, marginals
from ._layer import CardinalityLayer

__all__ = ["Cardinality", "CardinalityLayer", "log_partition", "log_score", "marginals"]
