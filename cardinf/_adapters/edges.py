"""The gradient in probabilities of exactly 0 or 1, which their infinite logits cannot carry.

To first order, such a unit takes its other state with odds ε, the distance of its probability from
the edge. The distribution is then a mixture with the one in which that unit is flipped. All units
fixed the same way are alike, so one flipped distribution serves them all.
"""

import math
from typing import Any

from .operands import Backend, Operands
from .tensor.elementary import log, log_sigmoid

# The entropy and the divergence are left out, since their slopes there are infinite.
QUERIES_WITH_EDGES = (
    "log_partition",
    "marginals",
    "log_marginals",
    "marginal_logits",
    "log_prob",
    "count_log_pmf",
    "count_log_prob",
    "bounds_log_prob",
)


def logits_and_odds(xp: Any, p: Any, wide: Any) -> tuple[Any, Any]:
    """logit(p), with no gradient at the edges, and ε, which is 0 with a gradient only there.

    `wide` is p in at least float32, which is the precision of the logits.
    """
    inner = xp.where((p == 0) | (p == 1), 0.5, wide)
    logits = log(xp, inner) - log(xp, 1 - inner)
    logits = xp.where(p == 0, -math.inf, xp.where(p == 1, math.inf, logits))
    return logits, xp.where(p == 0, p, xp.where(p == 1, 1 - p, 0.0))


def edge_term(backend: Backend, name: str, operands: Operands[Any], odds: Any) -> Any:
    """Zeros that carry a query's gradient in ε. The operands must carry none."""
    xp, (logits, table, bounds, argument) = backend.xp, operands
    value, term = backend.ask(name, operands), 0.0
    log_z = backend.ask("log_partition", operands.with_argument(None))
    by_row = (..., None) if value.ndim > _rank(operands) else ...

    def times(zeros: Any, slope: Any) -> Any:
        return zeros * xp.nan_to_num(xp.where(xp.isinf(value), 0.0, slope))

    for fixed in -math.inf, math.inf:
        is_fixed = logits == fixed
        flipped = xp.where(is_fixed & (is_fixed.cumsum(-1) == 1), -fixed, logits)
        log_ratio = backend.ask("log_partition", Operands(flipped, table, bounds))
        log_ratio = xp.where(xp.isinf(log_z), -math.inf, log_ratio - xp.nan_to_num(log_z))[by_row]
        ratio, own = xp.exp(log_ratio), xp.where(is_fixed, odds, 0.0)
        slope = ratio
        if name != "log_partition":
            other = backend.ask(name, Operands(flipped, table, bounds, argument))
            slope = _slope(xp, name, xp.nan_to_num(value), other, log_ratio)
        if "marginal" in name:  # a fixed unit moves with its own odds alone
            term = term + times(own, ratio if fixed < 0 else -ratio)
            slope = xp.where(is_fixed, 0.0, slope)
        term = term + times(own.sum(-1)[by_row], slope)
    return term


def _slope(xp: Any, name: str, value: Any, other: Any, log_ratio: Any) -> Any:
    """Of a value in ε, as a distribution with the other value and that much weight is mixed in."""
    if name == "marginals":
        return xp.exp(log_ratio) * (other - value)
    if name != "marginal_logits":
        return xp.exp(log_ratio + (other - value)) - xp.exp(log_ratio)

    if_on, if_off = (log_sigmoid(xp, s * other) - log_sigmoid(xp, s * value) for s in (1, -1))
    return xp.exp(log_ratio + if_on) - xp.exp(log_ratio + if_off)


def _rank(operands: Operands[Any]) -> int:
    return max(int(part.ndim) for part in operands if part is not None) - 1
