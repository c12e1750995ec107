"""Finding the columns whose coefficients the data cannot determine."""

import numpy as np

from ...._kernels.numerics.arrays import Floats
from .strata import ROUNDING, Strata

_COLLINEAR = 1e-7  # the share of a column's length that must be its own
_BLOCK_ROWS = 1 << 12


def orthonormal_basis(strata: Strata) -> tuple[Floats, dict[int, list[int]]]:
    """A matrix B that makes the columns of ``X @ B`` orthonormal, and the columns that it omits.

    It is weighted Gram-Schmidt. An omitted column maps to the earlier ones that it is a combination
    of, which are none if it is constant within strata.
    """
    X, scales = strata.X, np.repeat(np.sqrt(strata.weights), strata.sizes)[:, None]
    p, step = X.shape[1], max(_BLOCK_ROWS, 4 * X.shape[1])
    # A triangular factor has the columns' lengths and angles, in few rows.
    pieces = (slice(start, start + step) for start in range(0, len(X), step))
    factors = [np.linalg.qr(X[rows] * scales[rows], "r") for rows in pieces]
    R = np.asarray(np.linalg.qr(np.concatenate([np.zeros((1, p)), *factors]), "r"))
    lengths, omitted, rank = np.linalg.norm(R, axis=0), {}, 0
    basis, Q = np.zeros((p, p)), np.zeros((len(R), p))  # Q = R @ basis
    for j in range(p):
        mixture, rest = np.eye(1, p, j)[0], R[:, j]
        for _ in range(2):  # the second pass removes the first one's rounding
            shares = rest @ Q
            mixture, rest = mixture - basis @ shares, rest - Q @ shares
        noise = _COLLINEAR * lengths[j] + ROUNDING * (np.abs(mixture) @ strata.raw_lengths)
        if (length := np.linalg.norm(rest)) > noise:
            basis[:, rank], Q[:, rank], rank = mixture / length, rest / length, rank + 1
        else:
            omitted[j] = np.flatnonzero(np.abs(mixture[:j]) * lengths[:j] > noise).tolist()
    return basis[:, :rank], omitted
