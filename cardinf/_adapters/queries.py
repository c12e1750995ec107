"""One record for each query, from which every adapter learns its shape and its derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._distribution import Cardinality
from .._kernels.numerics.arrays import Flags, Floats
from . import covariances, formulas
from .covariances import is_cotangent
from .formulas import Gradients, Needs
from .operands import Backend, Operands, Request, as_bounds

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
    is_sound: Callable[[Any], Flags] | None = None  # which entries of the argument are valid
    other: Callable[[Cardinality, Any], Cardinality] | None = None  # if the argument describes one
    # With no axes it gives each row's gradient, and otherwise takes a cotangent too.
    derivative: Callable[..., Gradients] | None = None
    tangent: Callable[..., Any] | None = None  # forward mode, for a query with axes
    in_distribution: bool = False  # whether those cover the logits and the table
    in_argument: bool = False
    uses_value: bool = False  # whether the derivative reads the result
    refusal: str = _TOO_HIGH  # the message for any other derivative, given the query's name
    is_state: bool = False  # the result is zeros and ones, which stop a gradient
    is_log: bool = False  # half precision is too coarse for differences of such results

    @property
    def is_random(self) -> bool:
        """Whether the argument is a seed."""
        return "s" in self.axes


def if_infeasible(request: Request) -> float:
    """The answer for a row with no allowed state."""
    is_nan = request.nan_if_infeasible and request.name != "log_partition"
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


def _linear(name: str, transposed: str, answer: Any, axes: str) -> Query:
    """A query that is linear in its argument, and has a derivative only in that."""

    def derivative(backend: Backend, operands: Operands[Any], _: Any, needs: Needs, g: Any) -> Any:
        return (
            None,
            None,
            formulas.ask_along(backend, transposed, operands, g) if needs[2] else None,
        )

    def tangent(backend: Backend, operands: Operands[Any], _: Any, moves: Gradients) -> Any:
        return formulas.ask_along(backend, name, operands, moves[2])

    return Query(answer, axes, 0, is_cotangent, None, derivative, tangent, in_argument=True)


def _other(d: Cardinality, packed: Floats) -> Cardinality:
    n = d.event_shape[0]
    return Cardinality(packed[..., :n], packed[..., n:], method=d._method)


def _is_packed(values: Any) -> Any:
    """Logits may be +inf, and the table after them may not."""
    places = ((values == values) | True).cumsum(-1)  # in any library
    return (values < np.inf) | ((values == np.inf) & (places <= values.shape[-1] // 2))


def _draw(d: Cardinality, seed: NDArray[Any], n_draws: int) -> NDArray[Any]:
    return np.moveaxis(d.sample(n_draws, rng=seed.ravel().tolist()), 0, -2)


def _differentiable(answer: Any, axes: str, derivative: Any, **fields: Any) -> Query:
    return Query(answer, axes, derivative=derivative, in_distribution=True, **fields)


def _divergence(*, is_flat: bool) -> Query:
    return _differentiable(
        lambda d, packed: d.kl_divergence(_other(d, packed)),
        "",
        partial(formulas.of_divergence, is_flat=is_flat),
        is_sound=_is_packed,
        other=_other,
        in_argument=True,
        uses_value=True,
        is_log=True,
    )


_LOG: dict[str, Any] = {"if_infeasible": -np.inf, "is_log": True}
_LOG_PROB = _LOG | {"uses_value": True}
QUERIES = {
    "log_partition": _differentiable(
        Cardinality.log_partition, "", formulas.of_log_partition, **_LOG
    ),
    "marginals": _differentiable(
        Cardinality.marginals, "n", formulas.by_queries("vjp"), tangent=formulas.along_marginals
    ),
    "log_marginals": _differentiable(
        Cardinality.log_marginals, "n", formulas.by_queries("log_vjp"), **_LOG
    ),
    "marginal_logits": _differentiable(
        Cardinality.marginal_logits, "n", formulas.by_queries("logit_vjp"), **_LOG
    ),
    "entropy": _differentiable(Cardinality.entropy, "", formulas.of_entropy, is_log=True),
    "count_log_pmf": _differentiable(
        Cardinality.count_log_pmf, "c", formulas.of_log_pmf, **_LOG_PROB
    ),
    "count_log_prob": _differentiable(
        Cardinality.count_log_prob, "", formulas.of_event, **_LOG_PROB
    ),
    "bounds_log_prob": _differentiable(
        lambda d, pairs: d.count_log_prob(as_bounds(pairs)), "", formulas.of_bounds, **_LOG_PROB
    ),
    "log_prob": _differentiable(
        Cardinality.log_prob,
        "",
        formulas.of_log_prob,
        is_sound=lambda h: (h == 0) | (h == 1),
        refusal="log_prob has no gradient in the state; detach it, or stop its gradient",
        **_LOG_PROB,
    ),
    "kl_divergence": _divergence(is_flat=False),
    "kl_to_bounds": _divergence(is_flat=True),  # which needs no table of counts on a device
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
    # Only the formulas ask for these.
    "count_pmf": _differentiable(
        lambda d: np.exp(d.count_log_pmf()),
        "c",
        formulas.of_pmf,
        tangent=formulas.along_pmf,
        uses_value=True,
    ),
    "pmf_vjp": _linear("pmf_vjp", "vjp_in_table", covariances.pmf_vjp, "n"),
    "log_vjp_in_logits": Query(partial(covariances.log_vjp, in_table=False), "n", 0, is_cotangent),
    "log_vjp_in_table": Query(partial(covariances.log_vjp, in_table=True), "c", 0, is_cotangent),
    "logit_vjp_in_logits": Query(
        partial(covariances.logit_vjp, in_table=False), "n", 0, is_cotangent
    ),
    "logit_vjp_in_table": Query(
        partial(covariances.logit_vjp, in_table=True), "c", 0, is_cotangent
    ),
    "log_pmf_vjp": Query(covariances.log_pmf_vjp, "n", 0, is_cotangent),
    "score_in_logits": Query(lambda d, s: covariances.score_covariance(d, s, in_table=False), "n"),
    "score_in_table": Query(lambda d, s: covariances.score_covariance(d, s, in_table=True), "c"),
}
