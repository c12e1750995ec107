"""Conversion from pgmpy's discrete networks."""

import reprlib
from collections.abc import Hashable
from typing import Any

import numpy as np

try:
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork
except ImportError as error:
    raise ImportError(
        'from_pgmpy needs pgmpy 1.1 or later; run: pip install "pgmpy>=1.1"'
    ) from error

from ..._checks import as_real_array
from ..._kernels.numerics.arrays import Floats
from ..._runtime.floats import ignoring_float_errors
from .._builder import Builder

_SUM_TOLERANCE = 0.0101  # what pgmpy itself lets through


@ignoring_float_errors
def read(model: Any, target: Builder) -> None:
    """Add a network's variables, and then a table for each factor, to an empty graph."""
    labels: dict[Hashable, list[Hashable]] = {}
    if isinstance(model, DiscreteBayesianNetwork):
        factors = _conditionals(model)
        labels = {cpd.variable: _labels_in(cpd, cpd.variable) for cpd in factors}
    elif isinstance(model, DiscreteMarkovNetwork):
        factors = model.factors
        for factor in factors:
            labels |= {v: _labels_in(factor, v) for v in factor.variables if v not in labels}
    else:
        raise ValueError(
            f"model must be a DiscreteBayesianNetwork or a DiscreteMarkovNetwork of pgmpy, not a "
            f"{type(model).__name__}; convert it to one"
        )
    for name in model.nodes:
        if name not in labels:
            raise ValueError(
                f"variable {name!r} has no table, so its states are unknown; give it one with "
                f"add_cpds, fit or add_factors"
            )
        target.add_categorical([name], np.zeros(len(labels[name])), states=labels[name])
    for factor in factors:
        try:
            target.add_table(factor.variables, np.log(_table_of(factor, labels)))
        except ValueError as error:
            raise ValueError(f"the table over {reprlib.repr(factor.variables)}: {error}") from None


def _conditionals(model: Any) -> list[Any]:
    """A network's checked tables. Its `check_model` refuses states that differ only in order."""
    for cpd in model.cpds:
        if not isinstance(cpd, TabularCPD):
            raise ValueError(f"the model holds a {type(cpd).__name__}; use only TabularCPD")
        if cpd.variable not in model or {*cpd.variables[1:]} != {*model.pred[cpd.variable]}:
            raise ValueError(
                f"the table of {cpd.variable!r} is conditional on {cpd.variables[1:]}, which are "
                f"not its parents in the network; correct the table or the edges"
            )
        if (abs(np.asarray(cpd.values).sum(axis=0) - 1) > _SUM_TOLERANCE).any():
            raise ValueError(
                f"the probabilities of {cpd.variable!r} do not sum to 1; correct them, or call "
                f"normalize() on its table"
            )
    return list(model.cpds)


def _labels_in(factor: Any, name: Hashable) -> list[Hashable]:
    n_states = factor.values.shape[factor.variables.index(name)]
    labels = list(factor.state_names.get(name, range(n_states)))
    if len(labels) != n_states:
        raise ValueError(
            f"{name!r} has {n_states} states in a table, but the names {reprlib.repr(labels)}; "
            f"give one name for each state"
        )
    return labels


def _table_of(factor: Any, labels: dict[Hashable, list[Hashable]]) -> Floats:
    """A factor's values, with each axis in the order of its variable's labels."""
    table = as_real_array(factor.values, "it").astype(np.float64)
    if not np.all((table >= 0) & (table < np.inf)):
        raise ValueError("its values must be finite and from 0 up; exponentiate any logarithms")
    for axis, name in enumerate(factor.variables):
        own = {label: index for index, label in enumerate(_labels_in(factor, name))}
        if own.keys() != set(labels[name]):
            raise ValueError(
                f"{name!r} has the states {reprlib.repr(list(own))} here, but "
                f"{reprlib.repr(labels[name])} elsewhere; give every table the same state_names"
            )
        table = table.take([own[label] for label in labels[name]], axis)
    return table
