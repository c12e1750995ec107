"""Huge terms, such as masks of -1e30, which would round the others away or overflow.

Terms fall into *tiers*, where any change in a tier's sum outweighs all the terms below it. Masks
are the top tiers, if those are negative. A state that pays one has no chance beside a state that
does not, so they are first read as -inf. If that leaves no state, the tiers are scaled down as far
as keeps their order.
"""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from ..._checks import InfeasibleError
from ..._kernels.common.rows import FLAT, describe
from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.compiler import kernel
from .._errors import SearchError
from .._model.arrays import Factors
from .._model.layout import Layout
from .._model.problem import Row

_Result = TypeVar("_Result")

_HUGE = 1e8  # smaller terms are left as they are
_NO_CHANCE = 1e3  # beside a state that is better by this much
_APART = 1e30  # tiers this far apart can still be told from log Z
_LARGEST = 1e140  # sums of such terms stay below the largest message
_MOST_DIVISIONS = 2200  # each at least halves a float


class Tier(NamedTuple):
    """Terms from `least` up in size, all multiples of `unit`, for which `new_unit` stands."""

    least: float
    unit: float
    new_unit: float


class Reading(NamedTuple):
    """A row as it is solved, and the tiers that were scaled, from the lowest up."""

    row: Row
    tiers: tuple[Tier, ...] = ()

    def restore(self, log_partition: float) -> float:
        """Undo the scaling, if tiers were kept apart. The top one in log Z hides the others."""
        paid = [tier for tier in self.tiers if abs(log_partition) > tier.new_unit * 1e-15]
        restored = log_partition / paid[-1].new_unit * paid[-1].unit if paid else log_partition
        if math.isinf(restored):
            raise ValueError(
                "every allowed state involves terms whose sum overflows, so log Z is beyond the "
                "range of a float; use -inf for a hard constraint, or scale the parameters down"
            )
        return restored


def solve(
    run: Callable[[Row], _Result], layout: Layout, row: Row, *, exact_ranks: bool
) -> tuple[_Result, Reading]:
    """Run a solver on the first reading of a row that allows a state.

    With `exact_ranks`, states that pay the same masks keep the digits of their other terms.
    Without it, log Z can be restored.
    """
    if max(_largest(row.logits), _largest_of_factors(row.factors)) < _HUGE:
        return run(row), Reading(row)
    terms = np.unique(np.concatenate([row.logits, row.factors.values]))
    terms = terms[np.isfinite(terms)]
    sizes = np.unique(np.abs(np.append(terms, 0.0)))
    n_terms = row.states.size + row.factors.offsets.size
    found = _find_tiers(sizes, n_terms)
    if masks := [least for least, _ in found if least > terms[-1]]:
        hard = _rewritten(layout, row, lambda x: np.where(x <= -masks[0], -np.inf, x))
        with contextlib.suppress(InfeasibleError, SearchError):
            return run(hard), Reading(hard)
    tiers = _scale(found, sizes, n_terms, 1.0 if exact_ranks else _APART)
    scaled = _rewritten(layout, row, lambda x: _scaled(x, tiers))
    return run(scaled), Reading(scaled, tuple(tier for tier in tiers if tier.new_unit < tier.unit))


def _outweighing(sizes: Floats, n_terms: int) -> Floats:
    """More than terms of these sizes, and the number of states, can make up for."""
    return 4 * n_terms * (sizes + _NO_CHANCE)


def _find_tiers(sizes: Floats, n_terms: int) -> list[tuple[float, float]]:
    """Each tier's least size and unit, from the lowest up. `sizes` ascend from 0."""
    floors = _outweighing(sizes[:-1], n_terms)
    tiers, stop = [], sizes.size
    for start in 1 + np.flatnonzero(sizes[1:] >= np.maximum(floors, _HUGE))[::-1]:
        if (unit := _common_unit(sizes[start:stop])) >= floors[start - 1]:
            tiers.append((float(sizes[start]), unit))
            stop = start
    return tiers[::-1]


def _common_unit(sizes: Floats) -> float:
    """The greatest common divisor. Remainders of floats are exact."""
    unit = sizes[0]
    for _ in range(_MOST_DIVISIONS):
        remainders = np.fmod(sizes, unit)
        if not remainders.any():
            break
        remainders = remainders[remainders > 0]
        sizes = np.append(remainders, unit)
        unit = np.minimum(remainders, unit - remainders).min()
    return float(unit)


def _scale(found: list[tuple[float, float]], sizes: Floats, n_terms: int, gap: float) -> list[Tier]:
    tiers: list[Tier] = []
    for least, unit in found:
        below = _scaled(sizes[sizes < least][-1:], tiers)
        wanted = min(gap * float(_outweighing(below, n_terms)[0]), unit)
        new_unit = 2.0 ** math.ceil(math.log2(wanted)) if wanted < unit / 2 else unit
        tiers.append(Tier(least, unit, new_unit))
    if _scaled(sizes[-1:], tiers)[0] > _LARGEST:
        raise ValueError(
            f"the parameters have too many different sizes up to {sizes[-1]:.0e} for their sums to "
            f"be compared; use -inf for a hard constraint, or scale the parameters down"
        )
    return tiers


def _scaled(terms: Floats, tiers: list[Tier]) -> Floats:
    scaled = terms
    for least, unit, new_unit in tiers:
        scaled = np.where(np.abs(terms) >= least, terms / unit * new_unit, scaled)
    return scaled


def _rewritten(layout: Layout, row: Row, change: Callable[[Floats], Floats]) -> Row:
    values, bounds = change(row.factors.values), row.factors.bounds.copy()
    values.setflags(write=False)  # as the engine's tables are
    factors = row.factors._replace(values=values, bounds=bounds)
    _describe_changed(factors, row.factors.values, layout.totals)
    return Row(factors, change(row.logits), row.states)


@kernel
def _largest(terms: Floats) -> float:
    largest = 0.0
    for term in terms:
        if largest < abs(term) < math.inf:
            largest = abs(term)
    return largest


@kernel
def _largest_of_factors(factors: Factors) -> float:
    """Mere bounds have a long table of zeros, of which one entry is enough."""
    offsets = factors.offsets[factors.first_count :]
    largest = _largest(factors.values[: offsets[0] if offsets.size else factors.values.size])
    for row, start in enumerate(offsets):
        low, high = factors.bounds[row, 0], factors.bounds[row, 1]
        last = min(low, high) if factors.bounds[row, 2] == FLAT else high
        if low <= high:
            largest = max(largest, _largest(factors.values[start + low : start + last + 1]))
    return largest


@kernel
def _describe_changed(factors: Factors, old: Floats, totals: Integers) -> None:
    for row, total in enumerate(totals):
        start = factors.offsets[factors.first_count + row]
        for entry in range(start, start + total + 1):
            if factors.values[entry] != old[entry]:
                low, high, form = describe(factors.values[start : start + total + 1])
                factors.bounds[row, 0], factors.bounds[row, 1] = low, high
                factors.bounds[row, 2] = form
                break
