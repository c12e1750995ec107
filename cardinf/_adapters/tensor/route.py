"""Which queries the tensor route covers, and its answers to them."""

import math
from collections.abc import Iterator

from ..._checks import InfeasibleError
from ..operands import UNSOUND_BOUNDS, Operands, Request, unsound_bounds
from ..queries import QUERIES, if_infeasible
from .draws import draw
from .fourier import Leaning, Spectrum
from .library import Library, Tensor
from .modes import is_cancelled, mode
from .rows import Rows
from .tables import Tables

MOST_UNITS, MOST_UNITS_WITH_TABLE = 1 << 22, 512

_OF_MEANS = "marginals", "vjp_in_logits"
_OF_UNITS = *_OF_MEANS, "log_partition", "log_prob", "bounds_log_prob"
_OF_COUNTS = (
    "count_log_prob",
    "count_log_pmf",
    "count_pmf",
    "vjp_in_table",
    "pmf_vjp",
    "log_pmf_vjp",
)
_OF_STATES = "mode", "sample"


def needs_table(request: Request, operands: Operands[Tensor]) -> bool:
    """Whether the work grows with the square of a row's length."""
    return operands.table is not None or request.name in _OF_COUNTS


def _gap(request: Request, operands: Operands[Tensor]) -> str | None:
    """What the route lacks for a request, if anything."""
    n = operands.logits.shape[-1]
    if request.name not in (*_OF_UNITS, *_OF_COUNTS, *_OF_STATES):
        return request.name
    if needs_table(request, operands) and n > MOST_UNITS_WITH_TABLE:
        return f"tables of counts on more than {MOST_UNITS_WITH_TABLE} units"
    return None if 0 < n <= MOST_UNITS else f"rows of no units, or of more than {MOST_UNITS:,}"


def is_taken(request: Request, operands: Operands[Tensor], is_away: bool) -> bool:
    """Whether the route answers a request, given whether the host is out of easy reach."""
    if request.method != "tensor":
        return request.method == "auto" and is_away and _gap(request, operands) is None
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
    growth *= 2 if request.name in _OF_MEANS else 1
    size = math.prod(batch) * n * max(request.size, 1)
    if not batch or size * growth <= max(2 * size, least) or any(0 in shape for shape in shapes):
        return None
    return (
        batch.index(max(batch)),
        max(batch),
        math.ceil(max(2, least / size) / growth * max(batch)),
    )


def _prepare(library: Library, request: Request, operands: Operands[Tensor]) -> tuple[Rows, Tensor]:
    """The rows and the argument."""
    rows, argument = Rows.of(library, operands, request.most), operands.argument
    if rows.table is None and needs_table(request, operands):
        rows = rows.tabulated()
    return rows, library.cast(argument, rows.logits.dtype) if "vjp" in request.name else argument


def _invalid(
    request: Request, operands: Operands[Tensor], rows: Rows, argument: Tensor
) -> list[tuple[Tensor, str]]:
    """The rows that give NaN, by their cause."""
    found = [(rows.is_invalid, "logits hold NaN, or the potential NaN or +inf")]
    if (is_unsound := unsound_bounds(request.name, operands)) is not False:
        found.append((is_unsound[..., None], UNSOUND_BOUNDS))
    if (is_sound := QUERIES[request.name].is_sound) is not None:
        flags: Tensor = is_sound(argument)
        found.append(
            (~flags.all(-1)[..., None], "a state must hold only 0 and 1, and a cotangent be finite")
        )
    if operands.table is not None and request.name != "mode":
        cause = "huge logits and table entries cancel each other; use infinities, or float64"
        found.append((is_cancelled(rows), cause))
    return found


def faults(
    library: Library, request: Request, operands: Operands[Tensor]
) -> Iterator[tuple[Tensor, type[ValueError], str]]:
    """What a strict request raises for: the rows, the error and its message."""
    rows, argument = _prepare(library, request, operands)
    cure = "to let such rows through, pass validate_args=False"
    for is_invalid, cause in _invalid(request, operands, rows, argument):
        yield is_invalid, ValueError, f"{cause}; {cure}"
    if request.name != "log_partition":
        cause = "its potential forbids every count that its units can reach"
        yield rows.is_infeasible, InfeasibleError, f"a row has no allowed state: {cause}; {cure}"


def answer(library: Library, request: Request, operands: Operands[Tensor]) -> Tensor:
    """The result in the precision of the logits. A bad row is treated as on the host."""
    xp, query = library.xp, QUERIES[request.name]
    rows, argument = _prepare(library, request, operands)
    result = library.cast(_ask(rows, request, argument), rows.logits.dtype)
    by_row, is_invalid = (..., None) if query.is_random else ..., rows.is_invalid
    for flags, _ in _invalid(request, operands, rows, argument):
        is_invalid = is_invalid | flags
    result = xp.where(rows.is_infeasible[by_row], if_infeasible(request), result)
    result = xp.where(is_invalid[by_row], xp.nan, result)
    return result if query.axes else result[..., 0]


def _ask(rows: Rows, request: Request, argument: Tensor) -> Tensor:
    if (name := request.name) == "mode":
        return mode(rows)
    if name == "sample":
        return draw(rows, argument, request.size)
    arguments = [] if argument is None else [argument != 0 if name == "log_prob" else argument]
    if rows.table is None:
        return getattr((Leaning if name in _OF_MEANS else Spectrum)(rows), name)(*arguments)
    if name.startswith("vjp"):
        return getattr(Tables(rows, argument), name)()
    return getattr(Tables(rows), name)(*arguments)
