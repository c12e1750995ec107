"""Choosing how log Z is found, for one machine or for documents of many lengths."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from .._linalg.arrays import Array
from .annealing import LEAST_EFFECTIVE_CHAINS, Annealer
from .enumeration import (
    MOST_AUTOMATIC_COST,
    MOST_EXACT_COST,
    enumeration_cost,
    exact_log_partition,
)
from .machine import Machine
from .units import MultinomialUnits

Method: TypeAlias = Literal["auto", "exact", "ais"]

_CHORD_TOLERANCE = 0.05  # in nats, beside the standard error
_EFFECTIVE_SHARE = 0.8  # which gives 100 chains a standard error of 0.05


@dataclass(frozen=True)
class LogPartition:
    """log Z, and how well it is known.

    Attributes
    ----------
    value : float
        log Z in nats.
    stderr : float
        Its standard error as the chains' spread shows it; 0 if exact. It cannot show a mode that
        no chain found.
    exact : bool
        Whether the states were enumerated.
    ess : float
        The effective number of chains; infinite if exact.
    """

    value: float
    stderr: float
    exact: bool
    ess: float

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True)
class Normaliser:
    """The checked options for finding log Z."""

    method: str
    n_chains: int
    annealer: Annealer
    rows: Array  # some of the data, for reverse AIS to start from

    def of(self, machine: Machine) -> LogPartition:
        """log Z, for the length that the visible units have."""
        if self.is_exact(machine):
            return LogPartition(float(exact_log_partition(machine)), 0.0, True, np.inf)
        run = self.annealer.settle(machine, self.n_chains, _EFFECTIVE_SHARE)
        if self.method == "reverse_ais":
            is_alike = np.ravel(machine.like(self.rows).visible.length == machine.visible.length)
            rows = self.rows[np.broadcast_to(is_alike, len(self.rows))]
            value = self.annealer.upper_log_z(machine, run, rows)
            return LogPartition(value, run.stderr, False, run.ess)
        if self.annealer.n_steps is not None and run.ess < LEAST_EFFECTIVE_CHAINS:
            warnings.warn(
                f"the effective sample size of AIS is {run.ess:.1f} of {self.n_chains} chains, so "
                f"log Z and its error may be too low; raise n_temperatures or n_chains",
                RuntimeWarning,
                stacklevel=4,
            )
        return LogPartition(run.log_z, run.stderr, False, run.ess)

    def of_lengths(self, machine: Machine, lengths: Array) -> Array:
        """log Z for rows of these lengths."""
        if not isinstance(machine.visible, MultinomialUnits):
            return np.full(len(lengths), self.of(machine).value)
        distinct, which = np.unique(lengths, return_inverse=True)
        if self.is_exact(machine):
            every = machine._replace(visible=MultinomialUnits(distinct[:, None]))
            return exact_log_partition(every)[which]

        def at(length: float) -> LogPartition:
            return self.of(machine._replace(visible=MultinomialUnits(length)))

        return interpolate_convex(at, distinct)[which]

    def is_exact(self, machine: Machine) -> bool:
        """Whether the states will be listed."""
        cost = enumeration_cost(machine)
        if self.method == "exact" and cost > MOST_EXACT_COST:
            n_visible, n_hidden = machine.parameters.weights.shape
            raise ValueError(
                f"both layers have too many states to list, with {n_visible} visible and "
                f'{n_hidden} hidden units; use method="ais"'
            )
        return self.method == "exact" or (self.method == "auto" and cost <= MOST_AUTOMATIC_COST)


def interpolate_convex(function: Callable[[float], LogPartition], lengths: Array) -> Array:
    """log Z at sorted whole lengths, from its values at as few as bisection needs.

    It is convex in the length. So if its value at the middle of an interval is near the chord, the
    chords of the two halves are as near to it everywhere.
    """
    known = {end: function(end) for end in {float(lengths[0]), float(lengths[-1])}}
    intervals = [(min(known), max(known))]
    while intervals:  # each is halved, and ends with no length inside it
        low, high = intervals.pop()
        inside = lengths[(lengths > low) & (lengths < high)]
        if len(inside) == 1:
            known[float(inside[0])] = function(float(inside[0]))
        elif len(inside):
            middle = (low + high) // 2
            known[middle] = found = function(middle)
            chord = np.interp(middle, (low, high), (known[low].value, known[high].value))
            if chord - found.value > _CHORD_TOLERANCE + found.stderr:
                intervals += [(low, middle), (middle, high)]
    knots = sorted(known)
    return np.interp(lengths, knots, [known[knot].value for knot in knots])
