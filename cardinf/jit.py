"""Inference on one row, for your own ``@numba.njit`` code.

Each function takes the logits `x`, of length n, and the potential's table `f`, of length n + 1,
as `cardinf.potential_table` makes it. It takes the routes of `cardinf.Cardinality`, with
the same accuracy. It returns log Z, or the best score, and leaves `out` alone when that is -inf.
NaN, +inf in `f`, wrong lengths and a read-only `out` raise `ValueError`.

The arrays may have any layout, and `out` may be `x`. The functions hold no state and release the
GIL, and Python can call them too.

Examples
--------
>>> import numba
>>> import cardinf as ci
>>> from cardinf import jit
>>> @numba.njit
... def inclusion(x, f):
...     out = np.empty(x.size)
...     jit.marginals(x, f, out)
...     return out
>>> inclusion(np.log([1, 2, 7]), ci.potential_table(ci.exactly(2), 3)) * 23
array([ 9., 16., 21.])
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._engine import row as routes
from ._kernels.numerics.arrays import Floats
from ._kernels.row.checks import check_output, clean, deliver
from ._kernels.scores.log_partition import log_partition_of
from ._runtime.compiler import guarded

__all__ = ["log_partition", "marginals", "max_messages", "messages", "sample"]


@guarded
def log_partition(x: Floats, f: Floats) -> float:
    """The log of the sum of all states' weights.

    Parameters
    ----------
    x : ndarray of shape (n,)
        The logits.
    f : ndarray of shape (n + 1,)
        The potential's table.

    Returns
    -------
    float
        log Z, or -inf if no state is allowed.
    """
    row, padded, potential = clean(x, f)
    return log_partition_of(padded, potential.table, routes.anchor(row, potential))


@guarded
def marginals(x: Floats, f: Floats, out: Floats) -> float:
    """Write P(h_j = 1) to `out`.

    Parameters
    ----------
    x, f : ndarray
        As for `log_partition`.
    out : ndarray of shape (n,)
        Of floats.

    Returns
    -------
    float
        log Z.
    """
    row, padded, potential = clean(x, f)
    check_output(out, row.size, True)
    result = np.empty(row.size)
    anchor = routes.marginals(row, potential, result)
    return deliver(result, log_partition_of(padded, potential.table, anchor), out)


@guarded
def messages(x: Floats, f: Floats, out: Floats) -> float:
    """Write the log-odds that the rest sends to each unit to `out`.

    Parameters
    ----------
    x, f : ndarray
        As for `log_partition`.
    out : ndarray of shape (n,)
        Of floats.

    Returns
    -------
    float
        log Z.
    """
    row, padded, potential = clean(x, f)
    check_output(out, row.size, True)
    result = np.empty(row.size)
    anchor = routes.messages(row, potential, True, result)
    return deliver(result, log_partition_of(padded, potential.table, anchor), out)


@guarded
def max_messages(x: Floats, f: Floats, out: Floats) -> float:
    """Write the max-product messages to `out`.

    Parameters
    ----------
    x, f : ndarray
        As for `log_partition`.
    out : ndarray of shape (n,)
        Of floats.

    Returns
    -------
    float
        The score of the best state.
    """
    row, padded, potential = clean(x, f)
    check_output(out, row.size, True)
    result = np.empty(row.size)
    anchor = routes.max_messages(row, potential, result)
    return deliver(result, log_partition_of(padded, potential.table, anchor), out)


@guarded
def sample(x: Floats, f: Floats, rng: np.random.Generator, out: NDArray[Any]) -> float:
    """Write an exact draw of zeros and ones to `out`.

    Parameters
    ----------
    x, f : ndarray
        As for `log_partition`.
    rng : numpy.random.Generator
        One number is drawn from it.
    out : ndarray of shape (n,)
        Of any real dtype.

    Returns
    -------
    float
        log Z.
    """
    row, padded, potential = clean(x, f)
    check_output(out, row.size, False)
    key, state = np.uint64(rng.random() * 2.0**53), np.empty((1, 1, row.size), np.uint8)
    log_z = log_partition_of(padded, potential.table, routes.anchor(row, potential))
    if log_z > -np.inf and row.size:
        routes.draw(row, potential, key, state)
    return deliver(state[0, 0], log_z, out)
