"""Choosing how log Z is found, for one machine or for the rows of a data set."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from scipy.interpolate import PchipInterpolator

from .._linalg.arrays import Array
from .ais import Annealing, LogPartition, estimate_log_partition, reverse_log_partitions
from .enumeration import enumeration_cost, exact_log_partition
from .machine import Machine
from .units import MultinomialUnits

Method: TypeAlias = Literal["auto", "exact", "ais"]

# The cost of enumeration is states × units: some seconds, and some minutes.
_MOST_AUTOMATIC_COST, _MOST_EXACT_COST = 2**30, 2**35
_MOST_ANNEALED_LENGTHS = 12


@dataclass(frozen=True)
class Normaliser:
    """The checked options for finding log Z."""

    method: str
    n_chains: int
    annealing: Annealing

    def of(self, machine: Machine) -> LogPartition:
        """log Z, for the length that the visible units have."""
        if self.is_exact(machine):
            value = exact_log_partition(machine.astype(np.float64))
            return LogPartition(float(value), 0.0, True, np.inf)
        return estimate_log_partition(machine, self.n_chains, self.annealing)

    def of_lengths(self, machine: Machine, lengths: Array) -> Array:
        """log Z for documents of these lengths. AIS runs at a few, and the rest lie on a curve."""
        distinct, which = np.unique(lengths, return_inverse=True)
        if self.is_exact(machine):
            every = machine._replace(visible=MultinomialUnits(distinct[:, None]))
            return exact_log_partition(every.astype(np.float64))[which]
        knots = distinct
        if len(distinct) > _MOST_ANNEALED_LENGTHS:
            spread = np.geomspace(distinct[0] + 1, distinct[-1] + 1, _MOST_ANNEALED_LENGTHS)
            knots = np.unique(np.rint(spread) - 1)
        machines = (machine._replace(visible=MultinomialUnits(float(n))) for n in knots)
        values = np.array([self.of(each).value for each in machines])
        if knots is not distinct:
            values = PchipInterpolator(knots, values)(distinct)
        return values[which]

    def reversed_from(self, machine: Machine, rows: Array) -> Array:
        """log Z by reverse AIS from each of at most `n_chains` rows, which share the chains."""
        rows = rows.astype(machine.parameters.weights.dtype)
        return reverse_log_partitions(machine, rows, self.n_chains // len(rows), self.annealing)

    def is_exact(self, machine: Machine) -> bool:
        """Whether the states will be listed."""
        cost = enumeration_cost(machine)
        if self.method == "exact" and cost > _MOST_EXACT_COST:
            n_visible, n_hidden = machine.parameters.weights.shape
            raise ValueError(
                f"both layers have too many states to list, with {n_visible} visible and "
                f'{n_hidden} hidden units; use method="ais"'
            )
        return self.method == "exact" or (self.method == "auto" and cost <= _MOST_AUTOMATIC_COST)
