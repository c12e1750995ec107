"""The queries' derivatives, in any array library.

They are array arithmetic and further queries, so they can be differentiated in turn as far as
those can. The statistics of the family are h and the one-hot count: the gradient of log Z is their
mean, and that of any mean is a covariance with them.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .operands import NO_LIMIT, Backend, Operands, dense_table, pack, pair_up, unpack

# In the logits, the table and the argument: which gradients are needed, and those or None.
Needs: TypeAlias = Sequence[bool]
Gradients: TypeAlias = Sequence[Any]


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


def of_log_partition(backend: Backend, operands: Operands[Any], _: Any, needs: Needs) -> Gradients:
    return *_means(backend, operands, needs), None


def of_log_prob(backend: Backend, operands: Operands[Any], value: Any, needs: Needs) -> Gradients:
    xp, h = backend.xp, operands.argument
    is_count = backend.counts(operands.logits) == xp.count_nonzero(h, -1)[..., None]
    found = _less([xp.where(h == 0, 0.0, 1.0), is_count * 1.0], _means(backend, operands, needs))
    return _zero_where(xp, xp.isinf(value), *found, None)


# An impossible event has no gradient. The sure one stands in for it, which leaves a distribution.
def of_event(backend: Backend, operands: Operands[Any], value: Any, needs: Needs) -> Gradients:
    xp, (logits, table, bounds, event) = backend.xp, operands
    within = xp.where(event | xp.isinf(value)[..., None], 0.0 if table is None else table, -xp.inf)
    return _of_condition(backend, operands, Operands(logits, within, bounds), value, needs)


def of_bounds(backend: Backend, operands: Operands[Any], value: Any, needs: Needs) -> Gradients:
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


def of_entropy(backend: Backend, operands: Operands[Any], _: Any, needs: Needs) -> Gradients:
    logits, table, _, _ = operands
    score = logits if table is None else pack(backend.xp, logits, table)
    return *_ask_both(backend, "score", operands.with_argument(-score), needs), None


def of_divergence(
    backend: Backend, operands: Operands[Any], value: Any, needs: Needs, *, is_flat: bool
) -> Gradients:
    xp, (own, table, _, packed) = backend.xp, operands
    assert packed is not None
    other = unpack(xp, packed, is_flat=is_flat)
    if not is_flat or table is not None:
        own = pack(xp, own, dense_table(backend, operands))
    theirs = packed[..., : own.shape[-1]]
    score = xp.where(xp.isinf(own), 0.0, own) - xp.where(xp.isinf(theirs), 0.0, theirs)
    in_own = _ask_both(backend, "score", operands.with_argument(score), needs)
    if not needs[2]:
        return _zero_where(xp, xp.isinf(value), *in_own, None)
    wanted = True, not is_flat
    by_unit, by_count = _less(_means(backend, other, wanted), _means(backend, operands, wanted))
    by_count = xp.zeros_like(packed[..., by_unit.shape[-1] :]) if is_flat else by_count
    # A distribution with no allowed state has no mass, and gives no gradient to the other.
    ours, theirs = (
        backend.ask("log_partition", each) for each in (operands.with_argument(None), other)
    )
    is_infeasible = xp.isinf(value) | ((value == 0) & (xp.minimum(ours, theirs) == -xp.inf))
    return _zero_where(xp, is_infeasible, *in_own, pack(xp, by_unit, by_count))


def by_queries(stem: str) -> Callable[..., Gradients]:
    """The derivative of a query whose gradients are queries themselves."""

    def derivative(backend: Backend, operands: Operands[Any], _: Any, needs: Needs, g: Any) -> Any:
        return *_ask_both(backend, stem, operands.with_argument(g), needs), None

    return derivative


def of_pmf(backend: Backend, operands: Operands[Any], pmf: Any, needs: Needs, g: Any) -> Gradients:
    in_logits = backend.ask("pmf_vjp", operands.with_argument(g)) if needs[0] else None
    return in_logits, deviations(pmf, g) if needs[1] else None, None


def deviations(pmf: Any, by_count: Any) -> Any:
    """The covariance of the one-hot count with a function of the count."""
    return pmf * (by_count - (pmf * by_count).sum(-1)[..., None])


def ask_along(backend: Backend, name: str, operands: Operands[Any], move: Any) -> Any:
    return 0.0 if move is None else backend.ask(name, operands.with_argument(move))


# The Jacobian of the means is a covariance, so their tangents use the gradients' own queries.
def along_marginals(backend: Backend, operands: Operands[Any], _: Any, moves: Gradients) -> Any:
    change = ask_along(backend, "vjp_in_logits", operands, moves[0])
    return change + ask_along(backend, "pmf_vjp", operands, moves[1])


def along_pmf(backend: Backend, operands: Operands[Any], pmf: Any, moves: Gradients) -> Any:
    change = ask_along(backend, "vjp_in_table", operands, moves[0])
    return change if moves[1] is None else change + deviations(pmf, moves[1])


def of_log_pmf(
    backend: Backend, operands: Operands[Any], value: Any, needs: Needs, g: Any
) -> Gradients:
    g = backend.xp.where(value == -backend.xp.inf, 0.0, g)
    in_table = g - backend.xp.exp(value) * g.sum(-1)[..., None] if needs[1] else None
    in_logits = backend.ask("log_pmf_vjp", operands.with_argument(g)) if needs[0] else None
    return in_logits, in_table, None
