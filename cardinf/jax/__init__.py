"""Cardinality distributions and factor graphs for JAX, under `jit`, `vmap` and `grad`."""

from .._adapters.base import needing

with needing("jax"):
    import jax  # noqa: F401

from ._distribution import Cardinality
from ._graph import log_partition, log_score, marginals

__all__ = ["Cardinality", "log_partition", "log_score", "marginals"]
