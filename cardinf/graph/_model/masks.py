"""The one rule for huge terms, such as masks of -1e30, which would round the others away.

A term far below zero, or far below a huge best entry of its table, is a *mask*, and is read as -inf
before any solver sees it. The answer stands if no state that includes a mask could rival it.
Otherwise masks that leave the other terms enough digits are kept finite, and the rest are refused.
"""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from ..._kernels.common.rows import FLAT, describe_all
from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.compiler import kernel
from .arrays import NO_SLOTS, Factors, Parameters, aranges, running_starts
from .problem import Problem

_Answer = TypeVar("_Answer")

_LEAST_MASK, _MOST_PAID = 1e8, 2.0**31  # in size
_NO_CHANCE = 1e3  # beside a state that is better by this much


class PaidMaskError(ValueError):
    """The likely states include masks, so those cannot be read as -inf."""

    def __str__(self) -> str:
        return (
            f"the likely states all involve terms beyond {_MOST_PAID:.0e} in size, which would "
            f"round the others away; use -inf or a constraint to forbid states, and scale down the "
            f"other terms"
        )


class Reading(NamedTuple):
    """A problem without huge terms. The arrays have an entry for each row, or one for all."""

    problem: Problem
    offsets: Floats  # what was taken out of log Z
    rivals: Floats  # a bound on the log Z of the states that pay a mask, without the offsets

    @property
    def has_masks(self) -> bool:
        """Whether any term became -inf."""
        return bool((self.rivals > -np.inf).any())

    def require_unrivalled(self, scores: Floats) -> None:
        """Raise if masked states could rival a row's log Z or score. -inf marks no state."""
        if ((scores > -np.inf) & (scores < self.rivals + _NO_CHANCE)).any():
            raise PaidMaskError


def solve(problem: Problem, run: Callable[[Reading], _Answer]) -> _Answer:
    """Apply the rule. `run` raises `PaidMaskError` if a reading will not do."""
    with contextlib.suppress(PaidMaskError):
        return run(read(problem))
    return run(read(problem, _MOST_PAID))


def read(problem: Problem, huge: float = _LEAST_MASK) -> Reading:
    """The problem with -inf for each term beyond this size, and huge offsets taken out."""
    layout, (logits, values, bounds, states) = problem.layout, problem.parameters
    factors, slots = layout.factors, layout.slots
    if not (problem.n_rows and _has_huge_terms(factors, problem.parameters, huge)):
        return Reading(problem, np.zeros(1), np.full(1, -np.inf))
    is_binary, logits, values = slots == NO_SLOTS, logits.copy(), values.copy()
    sizes = np.concatenate([layout.table_sizes(), layout.totals + 1])
    starts, firsts, uses = np.unique(factors.offsets, return_index=True, return_counts=True)
    odds = logits[:, : slots.size]
    pairs = np.stack([np.zeros_like(odds), np.where(odds < np.inf, odds, 0)], axis=2)
    found = [
        _harden(
            pairs.reshape(len(odds), -1), 2 * np.arange(slots.size), np.full(slots.size, 2), 1, huge
        ),
        _harden(logits, slots[~is_binary], layout.states.sizes[~is_binary], 1, huge),
        _harden(values, starts, sizes[firsts], uses, huge),
    ]
    np.subtract(pairs[..., 1], pairs[..., 0], out=odds, where=odds < np.inf)
    bounds = np.repeat(bounds, len(values) // len(bounds), axis=0)
    for c, (start, total) in enumerate(
        zip(factors.offsets[factors.first_count :], layout.totals, strict=True)
    ):
        table = np.ascontiguousarray(values[:, start : start + total + 1])
        is_changed = (table != problem.parameters.values[:, start : start + total + 1]).any(axis=1)
        table.setflags(write=False)  # as the engine's tables are
        if is_changed.any():
            bounds[is_changed, c] = describe_all(table)[is_changed]
    values.setflags(write=False)
    offsets, tops, masks = (np.broadcast_arrays(*each) for each in zip(*found, strict=True))
    rivals = np.max(masks, axis=0) + sum(tops) + np.log(layout.states.sizes, dtype=float).sum()
    hardened = problem.replaced(Parameters(logits, values, bounds, states))
    return Reading(hardened, np.sum(offsets, axis=0), rivals)


def _harden(
    terms: Floats, starts: Integers, sizes: Integers, uses: Integers | int, huge: float
) -> tuple[Floats, Floats, Floats]:
    """Turn masks to -inf in place. Return the offsets, the best score, and the mildest mask."""
    if not starts.size:
        return np.zeros(1), np.zeros(1), np.full(1, -np.inf)
    own = terms[:, places := aranges(starts, sizes)]
    tops = np.maximum.reduceat(own, running_starts(sizes)[:-1], axis=1)
    tops[tops == -np.inf] = 0.0
    offsets = np.where(abs(tops) > huge, tops, 0.0)
    is_finite, own = own > -np.inf, own - np.repeat(offsets, sizes, axis=1)
    terms[:, places] = np.where(own < -huge, -np.inf, own)
    gaps = np.maximum(own - np.repeat(tops - offsets, sizes, axis=1), np.finfo(float).min)
    masks = gaps.max(axis=1, where=is_finite & (own < -huge), initial=-np.inf)
    return (offsets * uses).sum(axis=1), ((tops - offsets) * uses).sum(axis=1), masks


@kernel
def _has_huge_terms(factors: Factors, parameters: Parameters, huge: float) -> bool:
    """Scan all the terms. Bounds have a long table of zeros, of which one entry is enough."""
    offsets, n_huge = factors.offsets[factors.first_count :], 0
    for row in range(len(parameters.logits)):
        for i in range(parameters.logits.shape[1]):
            n_huge += huge < abs(parameters.logits[row, i]) < math.inf
    for row in range(len(parameters.values)):
        values, bounds = parameters.values[row], parameters.bounds[row]
        for i in range(offsets[0] if offsets.size else values.size):
            n_huge += huge < abs(values[i]) < math.inf
        for c, start in enumerate(offsets):
            low, high = bounds[c, 0], bounds[c, 1]
            for i in range(low, 1 + (min(low, high) if bounds[c, 2] == FLAT else high)):
                n_huge += huge < abs(values[start + i]) < math.inf
    return n_huge > 0
