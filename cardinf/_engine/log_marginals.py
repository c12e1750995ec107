"""log P(h_j = 1) however small, and its gradient.

The value comes from the messages, which are right in relative terms. With a cotangent c, the
gradient in the parameter of a statistic T is

    Σ_j c_j·(E[T | h_j = 1] - E[T]) = Cov(T, Σ_j c_j·h_j / μ_j).
"""

import numpy as np

from .._kernels.common.rows import FORM, GENERAL, Cotangents
from .._kernels.numerics.arrays import Flags, Floats
from .._kernels.scores.log_marginals import add_messages
from .._runtime.floats import ignoring_float_errors
from .._runtime.memory import allocate
from .._runtime.simd import padded
from .batch import row_potentials, with_logits
from .engine import Engine

# Dividing by a marginal with a lower log could leave the range that the routes scale to.
_LEAST_LOG = -140.0
_RAISED_LOG, _RAISED_SLACK = -120.0, 20.0


def log_marginals(engine: Engine) -> Floats:
    """log P(h_j = 1) for every row."""
    if engine.method == "chain":
        return engine.solve("log_marginals")
    out = allocate((engine.n_rows, engine.n), engine.batch.logits.dtype, "the result")
    for rows, piece in engine.in_pieces():
        with np.errstate(over="ignore", under="ignore"):  # in float32
            out[rows[0] : rows[-1] + 1] = _of_piece(piece)[0]
    return out


def _of_piece(piece: Engine) -> tuple[Floats, Floats]:
    """The log marginals and the messages."""
    messages = piece.solve("messages")
    both = allocate((2, padded(messages.size)), np.float64, "the messages")
    both[:, messages.size :] = 0.0
    both[0, : messages.size] = piece.batch.logits.ravel()
    both[1, : messages.size] = messages.ravel()
    add_messages(*both)
    logs = both[0, : messages.size].reshape(messages.shape)
    if np.isnan(logs.min(initial=0.0)):
        rows = np.isnan(logs).any(axis=1).nonzero()[0]
        logs[rows] = piece.select(rows).solve("log_marginals")
    return logs, messages


@ignoring_float_errors
def log_marginals_vjp(engine: Engine, cotangents: Cotangents, *, in_table: bool) -> Floats:
    """The gradient in the logits or in the table. A marginal of exactly 0 adds nothing."""
    out = allocate((engine.n_rows, engine.n + in_table), engine.batch.logits.dtype, "the result")
    for rows, piece in engine.in_pieces():
        c = cotangents.values[cotangents.lookup[rows]].astype(np.float64)
        logs, messages = _of_piece(piece)
        c[logs == -np.inf] = 0.0
        if (is_tiny := (logs < _LEAST_LOG) & (c != 0)).any():
            piece, logs = _lift_tiny_marginals(piece, logs, messages, is_tiny)
            is_tiny &= logs < _LEAST_LOG
        size = np.abs(c).max(axis=1, keepdims=True, initial=np.finfo(np.float64).tiny)
        g = np.where(is_tiny | (c == 0), 0.0, c / size * np.exp(-logs))
        g.setflags(write=False)
        query = "potential_gradients" if in_table else "logit_gradients"
        result = piece.solve(query, out.shape[1], Cotangents(g, np.arange(rows.size))) * size
        _add_one_by_one(piece, np.where(is_tiny, c, 0.0), result, in_table=in_table)
        out[rows] = result
    return out


def _lift_tiny_marginals(
    piece: Engine, logs: Floats, messages: Floats, is_tiny: Flags
) -> tuple[Engine, Floats]:
    """Raise tiny marginals into range, in the rows where that changes no conditional mean.

    E[T | h_j = 1] does not depend on the unit's own logit. Under a concave potential a unit that is
    on only makes the others less likely, so the raised ones stay too rare to matter to each other.
    """
    x, is_concave = piece.batch.logits, row_potentials(piece.batch)[:, FORM, None] != GENERAL
    raised = np.where(is_tiny & is_concave & np.isfinite(messages), _RAISED_LOG - messages, x)
    new_logs = _of_piece(piece.with_batch(with_logits(piece.batch, raised)))[0]
    is_near = (raised == x) | (np.abs(new_logs - _RAISED_LOG) <= _RAISED_SLACK)
    is_kept = is_near.all(axis=1, keepdims=True)
    batch = with_logits(piece.batch, np.where(is_kept, raised, x))
    return piece.with_batch(batch), np.where(is_kept, new_logs, logs)


def _add_one_by_one(piece: Engine, c: Floats, out: Floats, *, in_table: bool) -> None:
    """Add the terms of some units by fixing each on in turn."""

    def means(engine: Engine) -> Floats:
        return np.exp(engine.count_log_pmf()) if in_table else engine.solve("marginals")

    if (rows := np.flatnonzero(c.any(axis=1))).size:
        out[rows] -= c[rows].sum(axis=1, keepdims=True) * means(piece.select(rows))
    for unit in np.flatnonzero(c.any(axis=0)):
        rows = c[:, unit].nonzero()[0]
        some, x = piece.select(rows), piece.batch.logits[rows]
        x[:, unit] = np.inf
        out[rows] += c[rows, unit, None] * means(some.with_batch(with_logits(some.batch, x)))
