"""One record for each query, from which every adapter learns its shape and its derivatives.

The gradient formulas are array arithmetic and further queries, so they can be differentiated in
turn as far as those can. The statistics of the family are h and the one-hot count: the gradient of
log Z is their mean, and that of any mean is a covariance with them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._checks import LARGEST_COTANGENT
from .._distribution import Cardinality
from .._engine.log_marginals import log_marginals_vjp
from .._kernels.numerics.arrays import Flags, Floats
from .._potentials import potential_table
from .operands import NO_LIMIT, Backend, Operands, Request, as_bounds, dense_table, pack, pair_up

# In the logits, the table and the argument: which gradients are needed, and those or None.
Needs: TypeAlias = Sequence[bool]
Gradients: TypeAlias = Sequence[Any]

_LARGEST = float(LARGEST_COTANGENT)
_TOO_HIGH = (
    "cardinf has second derivatives of log_partition, log_prob and count_log_prob, and first "
    "derivatives of its other queries; this needs a higher one, so use finite differences"
)
_NO_GRADIENT = "{} has no gradient; detach it, or differentiate marginals instead"


class Query(NamedTuple):
    """All that the adapters know about a query."""

    answer: Callable[..., NDArray[Any]]  # of a `Cardinality`, and any argument and draws
    axes: str  # of a row's result: n units, c counts, s draws, or m, the length of the argument
    if_infeasible: float = 0.0
    is_sound: Callable[[Any], Flags] | None = None  # which entries of the argument are
    other: Callable[[Cardinality, Any], Cardinality] | None = None  # if the argument describes one
    # With no axes it gives each row's gradient, and otherwise takes a cotangent too.
    derivative: Callable[..., Gradients] | None = None
    tangent: Callable[..., Any] | None = None  # forward mode, for a query with axes
    in_distribution: bool = False  # whether those cover the logits and the table
    in_argument: bool = False
    uses_value: bool = False  # whether it reads the result
    refusal: str = _TOO_HIGH  # the message for any other derivative, given the query's name
    is_state: bool = False  # the result is zeros and ones, which stop a gradient
    is_log: bool = False  # half precision is too coarse for differences of such results

    @property
    def is_random(self) -> bool:
        """Whether the argument is a seed."""
        return "s" in self.axes


def if_infeasible(request: Request) -> float:
    """The answer for a row with no allowed state."""
    is_nan = request.is_void_nan and request.name != "log_partition"
    return np.nan if is_nan else QUERIES[request.name].if_infeasible


def vjp(
    query: Query,
    backend: Backend,
    operands: Operands[Any],
    value: Any,
    cotangent: Any,
    needs: Needs,
) -> Gradients:
    """The gradients of Σ cotangent·value, row by row."""
    if query.derivative is None:
        return None, None, None
    if query.axes:
        return query.derivative(backend, operands, value, needs, cotangent)
    found = query.derivative(backend, operands, value, needs)
    return [None if part is None else cotangent[..., None] * part for part in found]


def require_derivative(name: str, needs: Needs) -> None:
    """Raise if a query lacks a needed derivative."""
    query = QUERIES[name]
    if (any(needs[:2]) and not query.in_distribution) or (needs[2] and not query.in_argument):
        raise NotImplementedError(query.refusal.format(name))


def jvp(name: str, backend: Backend, operands: Operands[Any], value: Any, moves: Gradients) -> Any:
    """The change in a value as the logits, the table and the argument move, or stay if None."""
    query, needs = QUERIES[name], [move is not None for move in moves]
    require_derivative(name, needs)
    if query.tangent is not None:
        return query.tangent(backend, operands, value, moves)
    if query.axes or query.derivative is None:
        raise NotImplementedError(f"{name} has no forward-mode derivative; use reverse mode")
    pairs = zip(query.derivative(backend, operands, value, needs), moves, strict=True)
    return sum((gradient * move).sum(-1) for gradient, move in pairs if move is not None)


def _means(backend: Backend, operands: Operands[Any], needs: Needs) -> list[Any]:
    own = operands.with_argument(None)
    return [
        backend.ask("marginals", own) if needs[0] else None,
        backend.ask("count_pmf", own) if needs[1] else None,
    ]


def _ask_both(backend: Backend, stem: str, operands: Operands[Any], needs: Needs) -> list[Any]:
    return [
        backend.ask(f"{stem}_in_logits", operands) if needs[0] else None,
        backend.ask(f"{stem}_in_table", operands) if needs[1] else None,
    ]


def _less(first: Gradients, second: Gradients) -> list[Any]:
    return [None if b is None else a - b for a, b in zip(first, second, strict=True)]


def _zero_where(xp: Any, is_zero: Any, *parts: Any) -> Gradients:
    return [None if part is None else xp.where(is_zero[..., None], 0.0, part) for part in parts]


def _of_log_partition(backend: Backend, operands: Operands[Any], _: Any, needs: Needs) -> Gradients:
    return *_means(backend, operands, needs), None


def _of_log_prob(backend: Backend, operands: Operands[Any], value: Any, needs: Needs) -> Gradients:
    xp, h = backend.xp, operands.argument
    is_count = backend.counts(operands.logits) == xp.count_nonzero(h, -1)[..., None]
    found = _less([xp.where(h == 0, 0.0, 1.0), is_count * 1.0], _means(backend, operands, needs))
    return _zero_where(xp, xp.isinf(value), *found, None)


# An impossible event has no gradient. The sure one stands in for it, which leaves a distribution.
def _of_event(backend: Backend, operands: Operands[Any], value: Any, needs: Needs) -> Gradients:
    xp, (logits, table, bounds, event) = backend.xp, operands
    within = xp.where(event | xp.isinf(value)[..., None], 0.0 if table is None else table, -xp.inf)
    return _of_condition(backend, operands, Operands(logits, within, bounds), value, needs)


def _of_bounds(backend: Backend, operands: Operands[Any], value: Any, needs: Needs) -> Gradients:
    xp, (logits, table, bounds, event) = backend.xp, operands
    assert event is not None
    low = xp.where(xp.isinf(value), 0, event[..., 0])
    high = xp.where(xp.isinf(value), NO_LIMIT, event[..., 1])
    if bounds is not None:
        low, high = xp.maximum(bounds[..., 0], low), xp.minimum(bounds[..., 1], high)
    given = Operands(logits, table, pair_up(xp, low, high))
    return _of_condition(backend, operands, given, value, needs)


def _of_condition(
    backend: Backend, operands: Operands[Any], given: Operands[Any], value: Any, needs: Needs
) -> Gradients:
    found = _less(_means(backend, given, needs), _means(backend, operands, needs))
    return _zero_where(backend.xp, backend.xp.isinf(value), *found, None)


def _of_entropy(backend: Backend, operands: Operands[Any], _: Any, needs: Needs) -> Gradients:
    logits, table, _, _ = operands
    score = logits if table is None else pack(backend.xp, logits, table)
    return *_ask_both(backend, "score", operands.with_argument(-score), needs), None


def _of_divergence(
    backend: Backend, operands: Operands[Any], value: Any, needs: Needs
) -> Gradients:
    xp, n, other = backend.xp, operands.logits.shape[-1], operands.argument
    assert other is not None
    own = pack(xp, operands.logits, dense_table(backend, operands))
    score = xp.where(xp.isinf(own), 0.0, own) - xp.where(xp.isinf(other), 0.0, other)
    in_own = _ask_both(backend, "score", operands.with_argument(score), needs)
    if not needs[2]:
        return _zero_where(xp, xp.isinf(value), *in_own, None)
    theirs = _means(backend, Operands(other[..., :n], other[..., n:]), (True, True))
    ours = _means(backend, operands, (True, True))
    # A distribution with no allowed state has no mass, and gives no gradient to the other.
    is_void = xp.isinf(value) | (theirs[1].sum(-1) * ours[1].sum(-1) == 0)
    return _zero_where(xp, is_void, *in_own, pack(xp, *_less(theirs, ours)))


def _by_queries(stem: str) -> Callable[..., Gradients]:
    """The derivative of a query whose gradients are queries themselves."""

    def derivative(backend: Backend, operands: Operands[Any], _: Any, needs: Needs, g: Any) -> Any:
        return *_ask_both(backend, stem, operands.with_argument(g), needs), None

    return derivative


def _of_pmf(backend: Backend, operands: Operands[Any], pmf: Any, needs: Needs, g: Any) -> Gradients:
    in_logits = backend.ask("pmf_vjp", operands.with_argument(g)) if needs[0] else None
    return in_logits, _deviations(pmf, g) if needs[1] else None, None


def _deviations(pmf: Any, by_count: Any) -> Any:
    """The covariance of the one-hot count with a function of the count."""
    return pmf * (by_count - (pmf * by_count).sum(-1)[..., None])


def _ask_along(backend: Backend, name: str, operands: Operands[Any], move: Any) -> Any:
    return 0.0 if move is None else backend.ask(name, operands.with_argument(move))


# The Jacobian of the means is a covariance, so their tangents use the gradients' own queries.
def _along_marginals(backend: Backend, operands: Operands[Any], _: Any, moves: Gradients) -> Any:
    change = _ask_along(backend, "vjp_in_logits", operands, moves[0])
    return change + _ask_along(backend, "pmf_vjp", operands, moves[1])


def _along_pmf(backend: Backend, operands: Operands[Any], pmf: Any, moves: Gradients) -> Any:
    change = _ask_along(backend, "vjp_in_table", operands, moves[0])
    return change if moves[1] is None else change + _deviations(pmf, moves[1])


def _linear(name: str, transposed: str, answer: Any, axes: str) -> Query:
    """A query that is linear in its argument, and has a derivative only in that."""

    def derivative(backend: Backend, operands: Operands[Any], _: Any, needs: Needs, g: Any) -> Any:
        return None, None, _ask_along(backend, transposed, operands, g) if needs[2] else None

    def tangent(backend: Backend, operands: Operands[Any], _: Any, moves: Gradients) -> Any:
        return _ask_along(backend, name, operands, moves[2])

    return Query(answer, axes, 0, _is_cotangent, None, derivative, tangent, in_argument=True)


def _of_log_pmf(
    backend: Backend, operands: Operands[Any], value: Any, needs: Needs, g: Any
) -> Gradients:
    g = backend.xp.where(value == -backend.xp.inf, 0.0, g)
    in_table = g - backend.xp.exp(value) * g.sum(-1)[..., None] if needs[1] else None
    in_logits = backend.ask("log_pmf_vjp", operands.with_argument(g)) if needs[0] else None
    return in_logits, in_table, None


def _log_vjp(d: Cardinality, cotangent: Floats, *, in_table: bool) -> Floats:
    engine, g, shape = d._with_cotangent(cotangent)
    return d._shaped(log_marginals_vjp(engine, g, in_table=in_table), shape)


def _logit_vjp(d: Cardinality, cotangent: Floats, *, in_table: bool) -> Floats:
    """log(1 - μ) is a log marginal of the mirrored distribution."""
    if_on, if_off = (_log_vjp(each, cotangent, in_table=in_table) for each in (d, d._mirrored()))
    return if_on - if_off[..., ::-1] if in_table else if_on + if_off


def _in_float64(d: Cardinality) -> Cardinality:
    return Cardinality(d.logits.astype(np.float64), d.potential, method=d._method)


def _log_pmf_vjp(d: Cardinality, cotangent: Floats) -> Floats:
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


def _score_covariance(d: Cardinality, score: Floats, *, in_table: bool) -> Floats:
    """Cov(h, s) or Cov(one-hot count, s), for s = score[:n]·h, plus score[n + Σh] if it is there.

    The terms of units and counts that never vary are dropped first, since they may be masks.
    """
    d, n = _in_float64(d), d.event_shape[0]
    score, marginals = np.where(_is_cotangent(score), score, np.float64(0)), d.marginals()
    by_unit = np.where((marginals > 0) & (marginals < 1), score[..., :n], 0.0)
    result = d.marginals_vjp(by_unit, wrt="potential" if in_table else "logits")
    if score.shape[-1] == n:
        return result
    return result + (_count_deviations if in_table else _pmf_vjp)(d, score[..., n:])


def _count_deviations(d: Cardinality, by_count: Floats) -> Floats:
    pmf = np.exp(_in_float64(d).count_log_pmf())
    deviations: Floats = _deviations(pmf, np.where(pmf > 0, by_count, 0.0))
    deviations[np.abs(deviations) < 1e-20] = 0.0  # each far count would cost a window
    return deviations


def _pmf_vjp(d: Cardinality, by_count: Floats) -> Floats:
    """Cov(h, by_count[Σh])."""
    return _log_pmf_vjp(d, _count_deviations(d, by_count))


def _other(d: Cardinality, packed: Floats) -> Cardinality:
    n = d.event_shape[0]
    return Cardinality(packed[..., :n], packed[..., n:], method=d._method)


def _is_cotangent(values: Floats) -> Flags:
    is_small: Flags = abs(values) < (_LARGEST if values.dtype.itemsize > 4 else np.inf)
    return is_small


def _is_packed(values: Floats) -> Flags:
    is_logit = np.arange(values.shape[-1]) < values.shape[-1] // 2
    return np.where(is_logit, values <= np.inf, values < np.inf)


def _draw(d: Cardinality, seed: NDArray[Any], n_draws: int) -> NDArray[Any]:
    return np.moveaxis(d.sample(n_draws, rng=seed.ravel().tolist()), 0, -2)


def _differentiable(answer: Any, axes: str, derivative: Any, **fields: Any) -> Query:
    return Query(answer, axes, derivative=derivative, in_distribution=True, **fields)


_LOG: dict[str, Any] = {"if_infeasible": -np.inf, "is_log": True}
_LOG_PROB = _LOG | {"uses_value": True}
QUERIES = {
    "log_partition": _differentiable(Cardinality.log_partition, "", _of_log_partition, **_LOG),
    "marginals": _differentiable(
        Cardinality.marginals, "n", _by_queries("vjp"), tangent=_along_marginals
    ),
    "log_marginals": _differentiable(
        Cardinality.log_marginals, "n", _by_queries("log_vjp"), **_LOG
    ),
    "marginal_logits": _differentiable(
        Cardinality.marginal_logits, "n", _by_queries("logit_vjp"), **_LOG
    ),
    "entropy": _differentiable(Cardinality.entropy, "", _of_entropy, is_log=True),
    "count_log_pmf": _differentiable(Cardinality.count_log_pmf, "c", _of_log_pmf, **_LOG_PROB),
    "count_log_prob": _differentiable(Cardinality.count_log_prob, "", _of_event, **_LOG_PROB),
    "bounds_log_prob": _differentiable(
        lambda d, pairs: d.count_log_prob(as_bounds(pairs)), "", _of_bounds, **_LOG_PROB
    ),
    "log_prob": _differentiable(
        Cardinality.log_prob,
        "",
        _of_log_prob,
        is_sound=lambda h: (h == 0) | (h == 1),
        refusal="log_prob has no gradient in the state; detach it, or stop its gradient",
        **_LOG_PROB,
    ),
    "kl_divergence": _differentiable(
        lambda d, packed: d.kl_divergence(_other(d, packed)),
        "",
        _of_divergence,
        is_sound=_is_packed,
        other=_other,
        in_argument=True,
        uses_value=True,
        is_log=True,
    ),
    "messages": Query(Cardinality.messages, "n", -np.inf, refusal=_NO_GRADIENT),
    "max_messages": Query(Cardinality.max_messages, "n", -np.inf, refusal=_NO_GRADIENT),
    "covariance": Query(
        lambda d, i: d.covariance(i[(0,) * (i.ndim - 1)]), "mm", refusal=_NO_GRADIENT
    ),
    "mode": Query(Cardinality.mode, "n", is_state=True),
    "sample": Query(_draw, "sn", is_state=True),
    "vjp_in_logits": _linear("vjp_in_logits", "vjp_in_logits", Cardinality.marginals_vjp, "n"),
    "vjp_in_table": _linear(
        "vjp_in_table", "pmf_vjp", lambda d, g: d.marginals_vjp(g, wrt="potential"), "c"
    ),
    # Only the formulas above ask for these.
    "count_pmf": _differentiable(
        lambda d: np.exp(d.count_log_pmf()), "c", _of_pmf, tangent=_along_pmf, uses_value=True
    ),
    "pmf_vjp": _linear("pmf_vjp", "vjp_in_table", _pmf_vjp, "n"),
    "log_vjp_in_logits": Query(partial(_log_vjp, in_table=False), "n", 0, _is_cotangent),
    "log_vjp_in_table": Query(partial(_log_vjp, in_table=True), "c", 0, _is_cotangent),
    "logit_vjp_in_logits": Query(partial(_logit_vjp, in_table=False), "n", 0, _is_cotangent),
    "logit_vjp_in_table": Query(partial(_logit_vjp, in_table=True), "c", 0, _is_cotangent),
    "log_pmf_vjp": Query(_log_pmf_vjp, "n", 0, _is_cotangent),
    "score_in_logits": Query(lambda d, s: _score_covariance(d, s, in_table=False), "n"),
    "score_in_table": Query(lambda d, s: _score_covariance(d, s, in_table=True), "c"),
}
