"""Sparse restricted Boltzmann machines on cardinf, as scikit-learn estimators."""

from .models import CaRBM

__all__ = ["CaRBM"]
