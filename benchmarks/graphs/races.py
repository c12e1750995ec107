"""Checking an answer, and timing cardinf beside other ways to get it."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.measure import Job, best_times
from benchmarks.report import format_error
from cardinf.graph import FactorGraph
from rbm._experiments.runner.tables import table

Row = tuple[str, ...]


def unplanned(g: FactorGraph) -> FactorGraph:
    """The same graph without the plans that it keeps, so that a query pays for its own."""
    return copy.copy(g)


def checked_error(got: ArrayLike, want: ArrayLike, tolerance: float) -> float:
    """The largest difference, relative where the value exceeds 1. A wrong answer stops the run."""
    error = float(np.max(np.abs(np.subtract(got, want)) / np.maximum(1, np.abs(want))))
    if not error <= tolerance:
        raise AssertionError(f"an answer is off by {error:.1e}, and {tolerance:.0e} is allowed")
    return error


def duration(seconds: float) -> str:
    """A time to three digits."""
    value, unit = (seconds, "s") if seconds >= 0.9995 else (seconds * 1e3, "ms")
    return f"{value:#.3g}".rstrip(".") + f" {unit}"


def ratio(value: float) -> str:
    """A ratio to two or three digits."""
    return f"{value:,.0f}" if value >= 10 else f"{value:#.2g}".rstrip(".")


def race(work: str, own: Job, error: float | None, others: Mapping[str, Job]) -> list[Row]:
    """A row for cardinf, and one for each of the others."""
    first, *rest = best_times(own, *others.values())
    return [
        (work, duration(first), "1", format_error(error)),
        *(
            (f"· {name}", duration(seconds), ratio(seconds / first), "")
            for name, seconds in zip(others, rest, strict=True)
        ),
    ]


def race_table(rows: Sequence[Row]) -> str:
    """The rows of some races."""
    return table(("Work", "Time", "× cardinf", "Error"), rows)
