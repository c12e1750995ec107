"""The law of a weighted sum of independent trials.

Trials of one weight are a count, whose law `Cardinality` gives. The counts are then added up by the
recursion that the factor graphs use for weights. To condition on the number of successes, each
success also adds a stride longer than any sum, so that one total tells both the number and the sum.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from .._checks import as_real_array, broadcast, check_probabilities, first_index
from .._count import Count, normalised, pieces
from .._distribution import Cardinality
from .._engine.calibration import logit
from .._kernels.numerics.arrays import Floats, Integers
from .._kernels.numerics.compensated import SHRINK
from .._kernels.numerics.vector_math import LOG_2
from .._kernels.polynomials.weighted_sum import add_multiples
from .._potentials import PotentialLike
from .._runtime.floats import ignoring_float_errors
from .._runtime.memory import require_memory
from .._runtime.simd import WIDTH
from ._tables import refuse_column, require_same_labels

_LARGEST_SUM = 2**53  # of the weights; beyond it a float cannot name every count
_MOST_TERMS = 1e12  # some minutes of work
_TERMS_AT_ONCE = 1 << 27  # between two chances for Ctrl-C
_MOST_TRIALS_AT_ONCE = 1 << 15
_BYTES_PER_CELL = 64
_CURE = "round the weights to a coarser unit"


@ignoring_float_errors
def poisson_binomial(
    p: ArrayLike, weights: ArrayLike | None = None, *, given: PotentialLike = None
) -> Count:
    """The distribution of the number of successes in independent trials, or of their total weight.

    Without weights it takes O(n^1.5) time, and with them n times the sum of the weights. `given`
    multiplies that by the largest number of successes that it allows, or of failures if less.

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
    trials, whole = (
        Cardinality(logits, given),
        np.broadcast_to(whole, (*whole.shape[:-1], shape[-1])),
    )
    if not (whole.sum(axis=-1, dtype=np.float64) < _LARGEST_SUM).all():
        raise ValueError(f"the weights must sum to less than 2**53; {_CURE}")
    step, highest = int(np.gcd.reduce(whole, axis=None)) or 1, whole.sum(axis=-1)
    if (whole == step).all():
        log_pmf = trials.count_log_pmf()
    else:
        log_pmf = _weighted_laws(trials, whole // step)
    return Count(log_pmf, step, highest if given is None else None)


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


def _weighted_laws(trials: Cardinality, weights: Integers) -> Floats:
    """The rows that share their weights are computed together."""
    shape, (n,) = trials.batch_shape, trials.event_shape
    width = int(weights.sum(axis=-1).max(initial=0)) + 1
    require_memory(_BYTES_PER_CELL * math.prod(shape) * width, "the distribution", _CURE)
    logits, out = np.broadcast_to(trials.logits, (*shape, n)), _impossible(math.prod(shape), width)
    out = out.reshape(*shape, width)
    counts = None if trials.potential is None else trials.count_log_pmf()
    for index in np.ndindex(weights.shape[:-1]):
        sizes = zip(index, weights.shape, strict=False)
        rows = (..., *(i if size > 1 else slice(None) for i, size in sizes), slice(None))
        own, x = weights[index], logits[rows].reshape(-1, n)
        if counts is None:
            law = _law(x, own, int(own.sum()) + 1)
        else:
            law = _conditional_law(x, own, counts[rows].reshape(-1, n + 1))
        law = law.reshape(*out[rows].shape[:-1], law.shape[1])
        for piece in pieces(law.shape):
            out[rows][piece] = law[piece]
    return out


def _impossible(n_rows: int, width: int) -> Floats:
    logs = np.empty((n_rows, width))
    for piece in pieces(logs.shape):
        logs[piece] = -np.inf
    return logs


def _law(logits: Floats, steps: Integers, width: int) -> Floats:
    """For each row, log P(Σ steps·h = c) for every c below `width`."""
    require_memory(_BYTES_PER_CELL * len(logits) * (width + WIDTH), "the table of sums", _CURE)
    order = np.argsort(steps, kind="stable")  # short steps first keep the table short for longest
    distinct, starts, sizes = np.unique(steps[order], return_index=True, return_counts=True)
    widths = np.minimum(np.cumsum(distinct * sizes.astype(np.float64)) + 1, width).astype(np.int64)
    if (n_terms := len(logits) * (widths @ (sizes + 1.0))) > _MOST_TERMS:
        raise ValueError(
            f"the distribution would take {n_terms:.0e} terms, and the limit is {_MOST_TERMS:.0e}; "
            f"{_CURE}"
        )
    cells, terms = np.empty((len(logits), 2, width + WIDTH)), np.empty((len(steps) + 1, 3))
    for piece in pieces(cells[:, 0].shape):
        cells[:, 0][piece], cells[:, 1][piece] = 1.0, -np.inf
    cells[:, 1, width - 1], reached = 0.0, 1
    for step, alike, most in zip(distinct, np.split(order, starts[1:]), widths, strict=True):
        size = int(np.clip(_TERMS_AT_ONCE // most, 1, _MOST_TRIALS_AT_ONCE))
        for members in np.split(alike, range(size, len(alike), size)):
            reached = min(reached + int(step) * len(members), width)
            n_rows = max(1, _TERMS_AT_ONCE // ((reached + WIDTH) * (len(members) + WIDTH)))
            for rows in (slice(row, row + n_rows) for row in range(0, len(logits), n_rows)):
                counts = Cardinality(logits[rows, members]).count_log_pmf()
                add_multiples(cells[rows], reached, step, counts, terms)
    mantissas, exponents = cells[:, :, width - 1 :: -1].swapaxes(0, 1)
    logs = np.empty(mantissas.shape)
    for piece in pieces(logs.shape):
        logs[piece] = np.log(mantissas[piece]) + exponents[piece] * (LOG_2 / SHRINK)
    return logs


def _conditional_law(logits: Floats, weights: Integers, count_log_pmf: Floats) -> Floats:
    """The law of Σ weights·h when that of Σh is given."""
    counts, n = np.flatnonzero((count_log_pmf > -np.inf).any(axis=0)), len(weights)
    out = _impossible(len(logits), int(weights.sum()) + 1)
    if not counts.size:
        return out
    if counts[0] + counts[-1] > n:  # the failures are fewer
        return _conditional_law(-logits, weights, count_log_pmf[:, ::-1])[:, ::-1]
    least, most = int(weights.min()), int(counts[-1])
    stride = int(np.sort(weights - least)[n - most :].sum()) + 1
    joint = _law(logits, stride + weights - least, (most + 1) * stride)
    for count in counts:
        sums = out[:, count * least : count * least + stride]
        given_count = normalised(joint[:, count * stride :][:, : sums.shape[1]])
        for piece in pieces(sums.shape):
            terms = given_count[piece] + count_log_pmf[:, count, None]
            np.logaddexp(sums[piece], terms, out=sums[piece])
    return out
