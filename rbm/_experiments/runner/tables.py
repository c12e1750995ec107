"""Results as Markdown tables and as figures."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .store import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def panels(
    title: str, shape: tuple[int, int], size: tuple[float, float], **options: Any
) -> tuple["Figure", Any]:
    """A figure of this size in inches, and its grid of axes. It needs no display."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, dpi=90, layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(*shape, **options)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def standard_error(rates: Sequence[float], n_test: int) -> float:
    """Of the mean rate: the draw of the test rows, which seeds share, and the seeds' own spread."""
    mean = statistics.fmean(rates)
    between_seeds = statistics.variance(rates) / len(rates) if len(rates) > 1 else 0
    return math.sqrt(mean * (1 - mean) / n_test + between_seeds)


def percentage(rates: Sequence[float], n_test: int, published: float | None = None) -> str:
    """The mean rate with its standard error, and the paper's percentage in brackets."""
    ours = f"{100 * statistics.fmean(rates):.2f} ± {100 * standard_error(rates, n_test):.2f}"
    return ours if published is None else f"{ours} ({published:.2f})"


def error_table(title: str, result: Json, published: Mapping[str, Sequence[float]]) -> str:
    """A result of `evaluate_all`, with a row for each network and a column for each noise.

    A later column such as "random 1%" is another reading of the paper's column "random".
    """
    noises = list(next(iter(result["errors"].values())))
    columns = [noises.index(noise.split()[0]) for noise in noises]
    rows = []
    for name, errors in result["errors"].items():
        papers = [published[name][column] if name in published else None for column in columns]
        pairs = zip(errors.values(), papers, strict=True)
        rows.append([name, *(percentage(rates, result["n_test"], paper) for rates, paper in pairs)])
    return table([title, *map(str.capitalize, noises)], rows)
