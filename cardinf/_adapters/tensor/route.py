"""Which queries the tensor route covers, and its answers to them."""

import math
from collections.abc import Iterator

from ..._checks import InfeasibleError
from ..operands import NO_LIMIT, TRAINING, UNSOUND_BOUNDS, Operands, Request, unpack, unsound_bounds
from ..queries import QUERIES, if_infeasible
from .draws import draw
from .elementary import log_sigmoid
from .fourier import Spectrum, TwoSided
from .library import Library, Tensor, total
from .modes import is_cancelled, mode
from .rows import Rows
from .scores import Scores
from .tables import Tables

MOST_UNITS, MOST_UNITS_WITH_TABLE = 1 << 22, 512

_OF_MEANS = "marginals", "marginal_logits", "log_marginals"
_VJPS = "vjp_in_logits", "log_vjp_in_logits", "logit_vjp_in_logits"
_OF_SCORES = "entropy", "kl_to_bounds", "score_in_logits"
_OF_UNITS = *_OF_MEANS, *_VJPS, *_OF_SCORES, "log_partition", "log_prob", "bounds_log_prob"
_OF_COUNTS = (
    *("count_log_prob", "count_log_pmf", "count_pmf", "pmf_vjp", "log_pmf_vjp", "kl_divergence"),
    *("vjp_in_table", "log_vjp_in_table", "logit_vjp_in_table", "score_in_table"),
)
_OF_STATES = "mode", "sample"


def needs_table(request: Request, operands: Operands[Tensor]) -> bool:
    """Whether the work grows with the square of a row's length."""
    logits, table, _, argument = operands
    if request.name == "score_in_logits" and argument is not None:
        return table is not None or argument.shape[-1] != logits.shape[-1]
    return table is not None or request.name in _OF_COUNTS


def _gap(request: Request, operands: Operands[Tensor]) -> str | None:
    """What the route lacks for a request, if anything."""
    n = operands.logits.shape[-1]
    if request.name not in (*_OF_UNITS, *_OF_COUNTS, *_OF_STATES):
        return request.name
    if needs_table(request, operands) and n > MOST_UNITS_WITH_TABLE:
        return f"tables of counts on more than {MOST_UNITS_WITH_TABLE} units"
    return None if 0 < n <= MOST_UNITS else f"rows of no units, or of more than {MOST_UNITS:,}"


def is_taken(request: Request, operands: Operands[Tensor], is_off_host: bool) -> bool:
    """Whether the route answers a request, given whether the host is out of easy reach."""
    if request.method != "tensor":
        is_wanted = request.method == "triton" or (request.method == "auto" and is_off_host)
        return is_wanted and _gap(request, operands) is None
    if (gap := _gap(request, operands)) is not None:
        raise ValueError(
            f'method="tensor" does not cover {gap}; use method="auto", which asks the host'
        )
    return True


def blocks(request: Request, operands: Operands[Tensor], least: int) -> tuple[int, int, int] | None:
    """A batch axis, its length, and how much of it to answer at once; or None for all of it.

    Unless it is fused, a temporary array holds a value for each unit and each frequency or count.
    Blocks keep it to twice the input, or to `least` values if that is more.
    """
    shapes = [part.shape[:-1] for part in operands if part is not None]
    batch, n = [max(lengths) for lengths in zip(*shapes, strict=True)], operands.logits.shape[-1]
    growth = n if needs_table(request, operands) else 6 * operands.logits.dtype.itemsize
    growth *= 4 if request.name in _OF_SCORES else 2 if request.name in _OF_MEANS + _VJPS else 1
    size = math.prod(batch) * n * max(request.size, 1)
    if not batch or size * growth <= max(2 * size, least) or any(0 in shape for shape in shapes):
        return None
    return (
        batch.index(max(batch)),
        max(batch),
        math.ceil(max(2, least / size) / growth * max(batch)),
    )


def _prepare(library: Library, request: Request, operands: Operands[Tensor]) -> tuple[Rows, Tensor]:
    """The rows and the argument. That of a divergence is rows too, whose faults are shared."""
    rows, argument = Rows.of(library, operands, request.most), operands.argument
    has_table = needs_table(request, operands)
    if rows.table is None and has_table:
        rows = rows.tabulated()
    if (is_sound := QUERIES[request.name].is_sound) and QUERIES[request.name].other:
        other = Rows.of(library, unpack(library.xp, argument, is_flat=not has_table), NO_LIMIT)
        return rows.marked(total(~is_sound(argument)) > 0, other.is_infeasible), other
    return rows, library.cast(argument, rows.logits.dtype) if "vjp" in request.name else argument


def _refused(
    request: Request, operands: Operands[Tensor], rows: Rows, argument: Tensor
) -> list[tuple[Tensor, str]]:
    """The rows that give NaN though they hold none, by their cause."""
    found, query = [], QUERIES[request.name]
    if (is_unsound := unsound_bounds(request.name, operands)) is not False:
        found.append((is_unsound[..., None], UNSOUND_BOUNDS))
    if query.is_sound is not None and query.other is None:
        cause = "a state must hold only 0 and 1, and a cotangent be finite"
        found.append((total(~query.is_sound(argument)) > 0, cause))
    cause = "huge logits and table entries cancel each other; use infinities, or float64"
    if operands.table is not None and request.name != "mode":
        found.append((is_cancelled(rows), cause))
    if request.name == "kl_divergence":
        found.append((is_cancelled(argument), cause))
    return found


def _overflowed(request: Request, rows: Rows) -> Tensor:
    if request.strict != TRAINING or request.name == "log_partition":
        return rows.is_invalid
    return rows.is_invalid | (rows.is_infeasible & (total(rows.logits == math.inf) > 0))


def faults(
    library: Library, request: Request, operands: Operands[Tensor]
) -> Iterator[tuple[Tensor, type[ValueError], str]]:
    """What a strict request raises for: the rows, the error and its message."""
    rows, argument = _prepare(library, request, operands)
    cure = "to let such rows through, pass validate_args=False"
    if request.strict != TRAINING:
        yield rows.is_invalid, ValueError, f"logits hold NaN, or the potential NaN or +inf; {cure}"
    for is_refused, cause in _refused(request, operands, rows, argument):
        yield is_refused, ValueError, f"{cause}; {cure}"
    if request.name != "log_partition":
        cause = "its potential forbids every count that its units can reach"
        is_infeasible = rows.is_infeasible & ~_overflowed(request, rows)
        yield is_infeasible, InfeasibleError, f"a row has no allowed state: {cause}; {cure}"


def answer(library: Library, request: Request, operands: Operands[Tensor]) -> Tensor:
    """The result in the precision of the logits. A bad row is treated as on the host."""
    xp, query = library.xp, QUERIES[request.name]
    rows, argument = _prepare(library, request, operands)
    result = library.cast(_ask(rows, request, argument), rows.logits.dtype)
    by_row, is_invalid = (..., None) if query.is_random else ..., _overflowed(request, rows)
    for flags, _ in _refused(request, operands, rows, argument):
        is_invalid = is_invalid | flags
    result = xp.where(rows.is_infeasible[by_row], if_infeasible(request), result)
    result = xp.where(is_invalid[by_row], xp.nan, result)
    return result if query.axes else result[..., 0]


def _ask(rows: Rows, request: Request, argument: Tensor) -> Tensor:
    if (name := request.name) == "mode":
        return mode(rows)
    if name == "sample":
        return draw(rows, argument, request.size)
    if name == "log_marginals":
        return log_sigmoid(rows.library.xp, _ask(rows, request.following("marginal_logits"), None))
    if name == "entropy":
        return Scores(rows).entropy()
    if name.startswith("kl"):
        return Scores(rows).kl_divergence(argument)
    if name.startswith("score"):
        return Scores(rows).covariance(argument, in_table=name.endswith("table"))
    arguments = [] if argument is None else [argument != 0 if name == "log_prob" else argument]
    if rows.table is None:
        return getattr((TwoSided if name in _OF_MEANS + _VJPS else Spectrum)(rows), name)(
            *arguments
        )
    tables = Tables(rows)
    if "vjp_in" not in name:
        return getattr(tables, name)(*arguments)
    if name.startswith("vjp"):
        tables = tables.moving(argument)
    else:
        tables = tables.conditioned(
            -argument if name.startswith("logit") else 0 * argument, argument
        )
    return tables.vjp_in_table() if name.endswith("table") else tables.vjp_in_logits()
