"""Finding the columns whose coefficients the data cannot determine."""

import numpy as np

from ..._kernels.numerics.arrays import Floats
from .strata import Strata

_COLLINEAR = 1e-7  # the share of a column's length that must be its own
_ROUNDING = 1e-15  # of a column's values before centring
_TIED = 1e-7  # the share of a stratum's largest term below which two scores are equal
_BLOCK_ROWS = 1 << 12


def orthonormal_basis(X: Floats, raw_lengths: Floats) -> tuple[Floats, dict[int, list[int]]]:
    """A matrix B that makes the columns of ``X @ B`` orthonormal, and the columns that it omits.

    Each of those comes with the earlier ones that it is a combination of; with none, it is zero.
    """
    p, step = X.shape[1], max(_BLOCK_ROWS, 4 * X.shape[1])
    # A triangular factor has the columns' lengths and angles, in few rows.
    factors = [np.linalg.qr(X[start : start + step], "r") for start in range(0, len(X), step)]
    R = np.asarray(np.linalg.qr(np.concatenate(factors), "r"))
    lengths, omitted, rank = np.linalg.norm(R, axis=0), {}, 0
    basis, Q = np.zeros((p, p)), np.zeros((len(R), p))  # Q = R @ basis
    for j in range(p):
        mixture, rest = np.eye(1, p, j)[0], R[:, j]
        for _ in range(2):  # the second pass removes the first one's rounding
            shares = rest @ Q
            mixture, rest = mixture - basis @ shares, rest - Q @ shares
        noise = _COLLINEAR * lengths[j] + _ROUNDING * (np.abs(mixture) @ raw_lengths)
        if (length := np.linalg.norm(rest)) > noise:
            basis[:, rank], Q[:, rank], rank = mixture / length, rest / length, rank + 1
        else:
            omitted[j] = np.flatnonzero(np.abs(mixture[:j]) * lengths[:j] > noise).tolist()
    return basis[:, :rank], omitted


def separating_columns(strata: Strata, *directions: Floats) -> list[int]:
    """Columns that put no control above a case of its stratum, alone or along these directions.

    The likelihood then rises for ever. A direction is cut to the fewest of its largest terms.
    """
    lengths, found = np.linalg.norm(strata.X, axis=0), set()
    for j in np.flatnonzero(np.any(directions, axis=0)):
        if any(_separates(strata, sign * strata.X[:, j], 0 * strata.offset) for sign in (1, -1)):
            found.add(int(j))
    for direction in directions:
        order = np.argsort(-np.abs(direction) * lengths)[: np.count_nonzero(direction)]
        scores, sizes = np.zeros((2, len(strata.X)))
        for count, j in enumerate(order, 1):
            scores += (term := direction[j] * strata.X[:, j])
            sizes += np.abs(term)
            if _separates(strata, scores, sizes):
                return sorted({*found, *order[:count].tolist()})
    return sorted(found)


def _separates(strata: Strata, scores: Floats, sizes: Floats) -> bool:
    lowest_case = np.minimum.reduceat(np.where(strata.is_case, scores, np.inf), strata.starts)
    highest_control = np.maximum.reduceat(np.where(strata.is_case, -np.inf, scores), strata.starts)
    slack = _TIED * np.maximum.reduceat(sizes, strata.starts)
    return bool((lowest_case >= highest_control - slack).all())
