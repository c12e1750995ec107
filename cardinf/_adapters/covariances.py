"""The covariances that only derivatives ask for, on NumPy arrays."""

import numpy as np

from .._checks import LARGEST_COTANGENT
from .._distribution import Cardinality
from .._engine.log_marginals import log_marginals_vjp
from .._kernels.numerics.arrays import Flags, Floats
from .._potentials import potential_table
from .formulas import deviations

_LARGEST = float(LARGEST_COTANGENT)
_NEGLIGIBLE = 1e-20  # a term this small is dropped, since each far count would cost a window


def log_vjp(d: Cardinality, cotangent: Floats, *, in_table: bool) -> Floats:
    engine, g, shape = d._with_cotangent(cotangent)
    return d._shaped(log_marginals_vjp(engine, g, in_table=in_table), shape)


def logit_vjp(d: Cardinality, cotangent: Floats, *, in_table: bool) -> Floats:
    """log(1 - μ) is a log marginal of the mirrored distribution."""
    if_on, if_off = (log_vjp(each, cotangent, in_table=in_table) for each in (d, d._mirrored()))
    return if_on - if_off[..., ::-1] if in_table else if_on + if_off


def _in_float64(d: Cardinality) -> Cardinality:
    return Cardinality(d.logits.astype(np.float64), d.potential, method=d._method)


def log_pmf_vjp(d: Cardinality, cotangent: Floats) -> Floats:
    """Σ_c cotangent_c·(E[h | c] - E[h]), from tables that give the counts those weights."""
    d, n = _in_float64(d), d.event_shape[0]
    log_pmf, table, marginals = d.count_log_pmf(), potential_table(d.potential, n), d.marginals()
    result = np.zeros(np.broadcast_shapes(marginals.shape, (*cotangent.shape[:-1], n)))
    for sign in 1.0, -1.0:
        weights = np.where(log_pmf > -np.inf, np.maximum(sign * cotangent, 0), 0.0)
        whole = weights.sum(axis=-1, keepdims=True)
        if whole.any():
            lifted = np.where(weights > 0, (table - log_pmf) + np.log(weights), -np.inf)
            weighted = Cardinality(d.logits, np.where(whole > 0, lifted, table), method=d._method)
            result += sign * whole * (weighted.marginals() - marginals)
    return result


def score_covariance(d: Cardinality, score: Floats, *, in_table: bool) -> Floats:
    """Cov(h, s) or Cov(one-hot count, s), for s = score[:n]·h, plus score[n + Σh] if it is there.

    The terms of units and counts that never vary are dropped first, since they may be masks.
    """
    d, n = _in_float64(d), d.event_shape[0]
    score, marginals = np.where(is_cotangent(score), score, np.float64(0)), d.marginals()
    by_unit = np.where((marginals > 0) & (marginals < 1), score[..., :n], 0.0)
    result = d.marginals_vjp(by_unit, wrt="potential" if in_table else "logits")
    if score.shape[-1] == n:
        return result
    return result + (_count_deviations if in_table else pmf_vjp)(d, score[..., n:])


def _count_deviations(d: Cardinality, by_count: Floats) -> Floats:
    pmf = np.exp(_in_float64(d).count_log_pmf())
    result: Floats = deviations(pmf, np.where(pmf > 0, by_count, 0.0))
    result[np.abs(result) < _NEGLIGIBLE] = 0.0
    return result


def pmf_vjp(d: Cardinality, by_count: Floats) -> Floats:
    """Cov(h, by_count[Σh])."""
    return log_pmf_vjp(d, _count_deviations(d, by_count))


def is_cotangent(values: Floats) -> Flags:
    is_small: Flags = abs(values) < (_LARGEST if values.dtype.itemsize > 4 else np.inf)
    return is_small
