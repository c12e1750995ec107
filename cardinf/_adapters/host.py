"""Answering the adapters' queries on NumPy arrays.

Unless a request is strict, a bad row raises nothing: a valid row is answered in its place, and
that result is then overwritten.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Shape
from .._distribution import Cardinality
from .._engine.batch import allowed_counts, extract
from .._kernels.numerics.arrays import Flags
from .._potentials import potential_table
from .._runtime.floats import ignoring_float_errors
from .operands import STRICT, UNSOUND_BOUNDS, Operands, Request, distribution, unsound_bounds
from .queries import QUERIES, if_infeasible


def row_shape(request: Request, operands: Operands[Any]) -> Shape:
    """The shape of one row's result."""
    n, argument = operands.logits.shape[-1], operands.argument
    lengths = {"n": n, "c": n + 1, "s": request.size}
    lengths["m"] = 0 if argument is None else argument.shape[-1]
    return tuple(lengths[axis] for axis in QUERIES[request.name].axes)


@ignoring_float_errors
def answer(request: Request, operands: Operands[NDArray[Any]]) -> NDArray[Any]:
    """The result, contiguous and in the precision of the logits."""
    try:
        if np.any(unsound_bounds(request.name, operands)):
            raise ValueError(UNSOUND_BOUNDS)
        result = _ask(request, distribution(operands, request.method), operands.argument)
    except ValueError:
        if request.strict == STRICT:
            raise
        result = (_pass_overflow if request.strict else _answer_leniently)(request, operands)
    return np.asarray(result, operands.logits.dtype, order="C")


def require_feasible(request: Request, operands: Operands[Any]) -> None:
    """Raise `InfeasibleError` for a row with no allowed state. NaN is taken for a finite value."""
    parts: list[Any] = [p if p is None else np.where(np.isnan(p), 0, p) for p in operands]
    logits, table, bounds, argument = parts
    table = table if table is None else np.where(table < np.inf, table, 0)
    (d := distribution(Operands(logits, table, bounds), "auto"))._engine.require_feasible()
    if (query := QUERIES[request.name]).other is not None and query.is_sound is not None:
        query.other(d, np.where(query.is_sound(argument), argument, 0))._engine.require_feasible()


def _ask(request: Request, d: Cardinality, argument: Any) -> NDArray[Any]:
    query, arguments = QUERIES[request.name], [] if argument is None else [argument]
    return query.answer(d, *arguments, *[request.size] * query.is_random)


def _pass_overflow(request: Request, operands: Operands[NDArray[Any]]) -> NDArray[Any]:
    """NaN for the rows that have overflowed, and a strict answer for the others."""
    query, (logits, table, bounds, argument) = QUERIES[request.name], operands
    is_lost, logits = np.isnan(logits).any(axis=-1), np.where(np.isnan(logits), 0, logits)
    if table is not None:
        is_lost = is_lost | ~(table < np.inf).all(axis=-1)
        table = np.where(is_lost[..., None], 0, table)
    if request.name != "log_partition":
        d = distribution(Operands(logits, table, bounds), request.method)
        is_lost = is_lost | ((logits == np.inf).any(axis=-1) & _is_infeasible(d))
    if query.other is not None and query.is_sound is not None and argument is not None:
        is_lost = is_lost | ~query.is_sound(argument).all(axis=-1)
        argument = np.where(is_lost[..., None], 0, argument)
    harmless = Operands(np.where(is_lost[..., None], 0, logits), table, bounds, argument)
    result = answer(request._replace(strict=STRICT), harmless)
    return np.where(is_lost[(..., *[None] * len(query.axes))], np.nan, result)


def _answer_leniently(request: Request, operands: Operands[NDArray[Any]]) -> NDArray[Any]:
    query, (logits, table, bounds, argument) = QUERIES[request.name], operands
    is_invalid = np.isnan(logits).any(axis=-1)
    logits = np.where(is_invalid[..., None], 0, logits)
    is_invalid = is_invalid | unsound_bounds(request.name, operands)
    if table is not None:
        is_sound = table < np.inf
        is_invalid, table = is_invalid | ~is_sound.all(axis=-1), np.where(is_sound, table, 0)
    d = distribution(Operands(logits, table, bounds), request.method)
    is_infeasible = _is_infeasible(d)
    if query.is_sound is not None and argument is not None:
        is_sound = query.is_sound(argument)
        is_invalid, argument = is_invalid | ~is_sound.all(axis=-1), np.where(is_sound, argument, 0)
    if query.other is not None and argument is not None:
        is_other_infeasible = _is_infeasible(query.other(d, argument))
        is_infeasible = is_infeasible | is_other_infeasible
        argument = np.where(is_other_infeasible[..., None], 0, argument)
    table = np.where(is_infeasible[..., None], 0, potential_table(d.potential, logits.shape[-1]))
    result = _ask(request, distribution(Operands(logits, table), request.method), argument)
    by_row = (..., *[None] * len(query.axes))
    result = np.where(is_infeasible[by_row], if_infeasible(request), result)
    return np.where(np.asarray(is_invalid)[by_row], np.nan, result)


def _is_infeasible(d: Cardinality) -> Flags:
    """By the counts within reach, since log Z can also overflow to -inf."""
    engine = d._engine
    allowed = allowed_counts(extract(engine.batch, slice(0, engine.n_rows)))
    return ~np.reshape(allowed.any(axis=1), d.batch_shape)
