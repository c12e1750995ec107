"""Newton's method for the conditional likelihood, with a trust region and step halving."""

from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats
from .strata import Block

_MOST_STEPS, _MOST_HALVINGS = 200, 60
_FIRST_RADIUS = 16.0  # the most that a step may change any logit; it doubles while that works
_TOLERANCE = 1e-8  # of a step's change in a logit, over 1 plus its size
_NOISE = 1e-11  # of the log-likelihood, over the largest weight plus its size
_LEAST_CURVATURE, _LEAST_EIGENVALUE = 1e-200, 1e-14  # the second, of a unit diagonal


class Iterate(NamedTuple):
    """A point on the way, and the full Newton step from it."""

    beta: Floats
    log_likelihood: float
    score: Floats
    covariance: Floats  # of the free coordinates
    step: Floats
    gain: float  # in log-likelihood, that the step promises
    has_converged: bool

    @property
    def variance(self) -> float:
        """The largest variance of any coordinate."""
        return float(self.covariance.diagonal().max(initial=0))


def newton_ascent(
    blocks: list[Block], beta: Floats, most_variance: float = np.inf, n_fixed: int = 0
) -> Iterate:
    """Ascend until the steps are negligible or none is uphill, or a variance passes the limit.

    The last `n_fixed` coordinates stay as they are.
    """
    free, radius = slice(len(beta) - n_fixed), _FIRST_RADIUS
    value, score, information = evaluate(blocks, beta)
    for _ in range(_MOST_STEPS):
        covariance = inverse(information[free, free])
        step = np.append(covariance @ score[free], np.zeros(n_fixed))
        move, relative_move = np.max([(0, 0), *(_moves(b, beta, step) for b in blocks)], axis=0)
        if has_converged := bool(relative_move < _TOLERANCE):
            beta = beta + step
        last = Iterate(beta, value, score, covariance, step, float(score @ step) / 2, has_converged)
        if has_converged or last.variance > most_variance:
            break
        floor = value - _NOISE * (largest_weight(blocks) + abs(value))
        for length in min(1.0, radius / move) * 0.5 ** np.arange(_MOST_HALVINGS):
            value, score, information = evaluate(blocks, beta + length * step)
            if value >= floor:
                break
        else:
            break
        beta, radius = beta + length * step, max(_FIRST_RADIUS, 2 * length * move)
    return last


def largest_weight(blocks: list[Block]) -> float:
    """The largest weight of a stratum, which is the scale of the log-likelihood."""
    return max((float(block.weights.max()) for block in blocks), default=0.0)


def evaluate(blocks: list[Block], beta: Floats) -> tuple[float, Floats, Floats]:
    """The log-likelihood, its gradient, and minus its Hessian."""
    value, score, information = 0.0, np.zeros(len(beta)), np.zeros((len(beta), len(beta)))
    for block in blocks:
        d, X = block.distribution(beta), block.X.reshape(len(beta), block.offset.size)
        weighted = X * np.repeat(block.weights, block.offset.shape[1])
        value += (d.log_prob(block.is_case) * block.weights).sum()
        score += weighted @ (block.is_case - d.marginals()).ravel()
        information += weighted @ d.marginals_vjp(block.X).reshape(X.shape).T
    return float(value), score, (information + information.T) / 2


def inverse(information: Floats) -> Floats:
    """Invert with a floor on the eigenvalues, which saturated strata leave at rounding level."""
    scales = np.sqrt(np.maximum(information.diagonal(), _LEAST_CURVATURE))
    values, vectors = np.linalg.eigh((information / scales / scales[:, None]).clip(-1, 1))
    root = vectors / scales[:, None] / np.sqrt(np.maximum(values, _LEAST_EIGENVALUE))
    covariance: Floats = root @ root.T
    return covariance


def _moves(block: Block, beta: Floats, step: Floats) -> tuple[float, float]:
    logits, changes = np.abs(np.tensordot([beta, step], block.X, 1))
    return changes.max(), (changes / (1 + logits)).max()
