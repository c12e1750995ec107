"""Inclusion probabilities for sampling in proportion to size."""

import numpy as np
from numpy.typing import ArrayLike

from .._checks import as_real_array, broadcast, first_index, require_unit_axis
from .._kernels.numerics.arrays import Floats
from .._runtime.floats import ignoring_float_errors
from .._runtime.memory import require_memory
from ._frames import is_pandas, refuse_column, require_same_labels


@ignoring_float_errors
def inclusion_probabilities(sizes: ArrayLike, n: ArrayLike) -> Floats:
    """Each unit's chance of being in a sample of `n`, in proportion to its size.

    A unit whose chance would pass 1 is taken for certain, and the others share what is left.
    `cardinf.Cardinality.from_marginals` turns the result into a design to draw from.

    Parameters
    ----------
    sizes : array_like of shape (..., N)
        Numbers from 0 up. A unit of size 0 is never drawn.
    n : number or array_like of shape (...)
        The size of the sample, or its mean. It is at most the number of positive sizes.

    Returns
    -------
    ndarray of shape (..., N)
        Probabilities in float64, which sum to `n`.

    Examples
    --------
    >>> inclusion_probabilities([15, 25, 160], 2)
    array([0.375, 0.625, 1.   ])
    """
    values, wanted = as_real_array(sizes, "sizes"), as_real_array(n, "n")
    require_unit_axis(values, "sizes")
    refuse_column(sizes, "sizes")
    refuse_column(n, "n")
    if is_pandas(sizes) and values.ndim == 2:
        require_same_labels(0, sizes=sizes, n=n)
    shape = (*broadcast(sizes=values.shape[:-1], n=wanted.shape), values.shape[-1])
    require_memory(48 * int(np.prod(shape, dtype=object)), "the probabilities")
    values = np.broadcast_to(values, shape).astype(np.float64, order="C")
    wanted = np.broadcast_to(wanted, shape[:-1]).astype(np.float64)
    _check(values, wanted)
    # The i largest are certain if the next, beside the smaller ones, is the first to stay below 1.
    ascending, wanted = np.sort(values), wanted[..., None]
    places = wanted - np.arange(shape[-1])[::-1]
    is_certain = (places > 0) & (places * ascending >= ascending.cumsum(axis=-1))
    least_certain = np.where(is_certain, ascending, np.inf).min(-1, keepdims=True, initial=np.inf)
    is_certain = values >= least_certain
    rest = np.where(is_certain, 0.0, values)
    shares = np.nan_to_num(rest / rest.sum(axis=-1, keepdims=True))
    return np.where(is_certain, 1, shares * (wanted - is_certain.sum(-1, keepdims=True))).clip(0, 1)


def _check(sizes: Floats, n: Floats) -> None:
    if (is_bad := ~((sizes >= 0) & (sizes < np.inf))).any():
        index = first_index(is_bad)
        raise ValueError(
            f"sizes must be finite and from 0 up, but holds {sizes[index]} at {index}; "
            f"a size of 0 leaves a unit out"
        )
    if not np.isfinite(sizes.sum(axis=-1)).all():
        raise ValueError("the sum of the sizes overflows; divide them by a common factor")
    most = np.count_nonzero(sizes, axis=-1)
    if (is_bad := ~((n >= 0) & (n <= most))).any():
        index = first_index(is_bad)
        raise ValueError(
            f"n must lie between 0 and the number of units with a positive size, "
            f"{np.asarray(most)[index]}, but is {n[index]:g}"
        )
