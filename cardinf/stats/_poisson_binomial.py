"""The public function: it checks the trials, and finds the lattice that their sum lies on."""

import math

import numpy as np
from numpy.typing import ArrayLike

from .._checks import InfeasibleError, as_real_array, broadcast, check_probabilities, first_index
from .._count.distribution import Count
from .._count.logs import pieces
from .._engine.calibration import logit
from .._kernels.numerics.arrays import Floats, Integers
from .._potentials import PotentialLike, potential_table
from .._runtime.floats import ignoring_float_errors
from .._runtime.memory import require_memory
from ._frames import refuse_column, require_same_labels
from ._sums.classes import CURE, count_laws
from ._sums.conditioned import allowed_range, conditioned_law
from ._sums.free import free_law

_LARGEST_SUM = 2**53  # of the weights; beyond it a float cannot name every count
_BYTES_PER_VALUE = 64


@ignoring_float_errors
def poisson_binomial(
    p: ArrayLike, weights: ArrayLike | None = None, *, given: PotentialLike = None
) -> Count:
    """The distribution of the number of successes in independent trials, or of their total weight.

    Without weights it takes O(n^1.5) time, or O(n) for equal chances. With them it takes n times
    the sum of the weights. `given` multiplies that by at most the largest number of successes that
    it allows, or of failures if less. Under ``exactly(m)``, two distinct weights cost no more than
    none.

    Parameters
    ----------
    p : array_like of shape (..., n)
        Each trial's chance of success.
    weights : array_like of shape (..., n), optional
        What each success adds, as whole numbers from 0 up; by default 1. It broadcasts with `p`, so
        one number for `p` serves all the trials. A common factor costs nothing. If both are pandas
        objects, they must have the same labels in the same order.
    given : Bounds, array_like of shape (..., n + 1) or callable, optional
        A potential on the number of successes, as for `cardinf.Cardinality`. With equal chances and
        ``exactly(m)``, the result is the law of the sum of m weights drawn without replacement.

    Returns
    -------
    Count

    Raises
    ------
    cardinf.InfeasibleError
        If `given` allows no number of successes that can occur.

    Examples
    --------
    >>> import cardinf as ci
    >>> poisson_binomial([0.1, 0.5, 0.9]).pmf([0, 1, 2, 3])
    array([0.045, 0.455, 0.455, 0.045])
    >>> poisson_binomial(0.5, [1, 2, 3, 4], given=ci.exactly(2)).pmf([3, 4, 5, 6, 7]) * 6
    array([1., 1., 2., 1., 1.])
    """
    chances = as_real_array(p, "p")
    whole = np.ones((), np.int64) if weights is None else _check_weights(weights)
    refuse_column(p, "p", whole.shape)
    refuse_column(weights, "weights", chances.shape)
    shape = broadcast(p=chances.shape, weights=whole.shape)
    for axis in -1, -2:
        require_same_labels(axis, p=p, weights=weights)
    logits = logit(check_probabilities(np.broadcast_to(chances, shape), "p", "clip it"))
    whole = np.broadcast_to(whole, (*whole.shape[:-1], shape[-1]))
    if not (whole.sum(axis=-1, dtype=np.float64) < _LARGEST_SUM).all():
        raise ValueError(f"the weights must sum to less than 2**53; {CURE}")
    step = _common_factor(whole)
    if given is None:
        if (whole <= step).all():
            law = count_laws(np.where(whole > 0, logits, -np.inf))
        else:
            law = _weighted_laws(logits, whole // step, None)[0]
        return Count(law, step, highest=whole.sum(axis=-1))
    if (whole == step).all():
        return Count(count_laws(logits, given), step)
    potential = _feasible_potential(logits, given)
    low, high = allowed_range(potential)
    # With a fixed number of successes, only the weights' differences need a place in the table.
    base = whole.min(axis=-1) * (low == high)
    step = _common_factor(excess := whole - base[..., None])
    law, least = _weighted_laws(logits, excess // step, potential)
    return Count(law, step, origin=low * base + step * least)


def _check_weights(value: ArrayLike) -> Integers:
    weights = as_real_array(value, "weights").astype(np.float64)
    if (is_bad := ~((weights >= 0) & (weights == weights.round()) & (weights < np.inf))).any():
        index = first_index(is_bad)
        raise ValueError(
            f"weights must be whole numbers from 0 up, but holds {weights[index]} at {index}; "
            f"scale fractions, as by doubling midranks, and write a weight of -w as w with the "
            f"chance 1 - p, which adds w to every sum"
        )
    return weights.clip(max=_LARGEST_SUM).astype(np.int64)


def _common_factor(weights: Integers) -> int:
    return int(np.gcd.reduce(weights, axis=None)) or 1


def _feasible_potential(logits: Floats, given: PotentialLike) -> Floats:
    """Its table for each row, without the counts that certain trials rule out."""
    n = logits.shape[-1]
    table, counts = potential_table(given, n), np.arange(n + 1)
    shape = broadcast(p=logits.shape[:-1], given=table.shape[:-1])
    require_memory(_BYTES_PER_VALUE * math.prod(shape) * n, "the trials")
    low, high = (flags.sum(-1, keepdims=True) for flags in (logits == np.inf, logits > -np.inf))
    table = np.where((low <= counts) & (counts <= high), table, -np.inf)
    if (is_infeasible := table.max(axis=-1) == -np.inf).any():
        where = f" in row {first_index(is_infeasible)}" if shape else ""
        raise InfeasibleError(
            f"given allows no number of successes that can occur{where}; compare it with the {n} "
            f"trials, and with those whose chance is 0 or 1"
        )
    return table


def _weighted_laws(
    logits: Floats, weights: Integers, potential: Floats | None
) -> tuple[Floats, Integers]:
    """The log-weights of the sums, and the sums that they start from.

    The rows that share their weights are computed together.
    """
    shape, n = (logits if potential is None else potential).shape[:-1], logits.shape[-1]
    low, high = (0, n) if potential is None else allowed_range(potential)
    orders, ascending = np.argsort(weights, kind="stable"), np.sort(weights)
    least, most = ascending[..., :low].sum(axis=-1), ascending[..., n - high :].sum(axis=-1)
    width = int((most - least).max(initial=0)) + 1
    require_memory(_BYTES_PER_VALUE * math.prod(shape) * width, "the distribution", CURE)
    logits, out = np.broadcast_to(logits, (*shape, n)), np.empty((*shape, width))
    for piece in pieces(out.shape):
        out[piece] = -np.inf
    for index in np.ndindex(weights.shape[:-1]) if out.size else ():
        sizes = zip(index, weights.shape, strict=False)
        rows = (..., *(i if size > 1 else slice(None) for i, size in sizes), slice(None))
        own, x = ascending[index], logits[rows].reshape(-1, n)[:, orders[index]]
        if potential is None:
            law, start = free_law(x, own), 0
        else:
            table = potential[rows].reshape(-1, n + 1)
            law, start = conditioned_law(x, own, table), own[low : allowed_range(table)[0]].sum()
        law = law.reshape(*out[rows].shape[:-1], law.shape[1])
        for piece in pieces(law.shape):
            out[rows][..., start:][piece] = law[piece]
    return out, least
