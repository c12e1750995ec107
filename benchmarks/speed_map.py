"""Every common query over a grid of shapes, as multiples of `expit`, with its answers checked."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy.special import expit

import cardinf as ci
from benchmarks.measure import best_times
from benchmarks.pages import DOCS
from benchmarks.report import format_error, machine
from benchmarks.workloads import numpy_sigmoid
from rbm._experiments.runner.tables import table

_LENGTHS = 4, 8, 16, 64, 128, 256, 1024, 4096, 65536
_COUNTS = "1", "2", "8", "32", "n/10", "n/2"
_SPREADS, _BOUNDS = (1, 4, 16), (ci.exactly, ci.at_most)
_QUERIES = (
    "marginals",
    "log_partition",
    "marginals_vjp",
    "sample",
    "log_prob",
    "messages",
    "entropy",
)
_DTYPES = np.float32, np.float64
_UNITS = 1 << 18  # in a call
_CHAIN_STEPS = 3e7  # for the rows that the chain checks, of which there is at least one
_FLOOR = "NumPy's sigmoid"
_MOST_DEVIATIONS = 5.0
_COLUMNS = "× `expit`, median", "Worst", "Worst at", "× the floor, median", "Worst", "Largest error"


class Cell(NamedTuple):
    """One kind of input."""

    n: int
    k: int
    spread: int
    bound: Any

    def __str__(self) -> str:
        return f"{self.n:,} units, `{self.bound.__name__}({self.k})`, deviation {self.spread}"


def _count(n: int, name: str) -> int:
    return n // int(name[2:]) if name.startswith("n") else int(name)


def _cells() -> Iterator[Cell]:
    for n in _LENGTHS:
        counts = sorted({k for name in _COUNTS if 1 <= (k := _count(n, name)) <= n // 2})
        yield from itertools.starmap(partial(Cell, n), itertools.product(counts, _SPREADS, _BOUNDS))


def _ask(
    query: str, cell: Cell, x: np.ndarray, g: np.ndarray, h: np.ndarray, **options: str
) -> Any:
    d = ci.Cardinality(x, cell.bound(cell.k), **options)
    if query == "sample":
        return d.sample(rng=0)
    return getattr(d, query)(*{"marginals_vjp": [g], "log_prob": [h]}.get(query, []))


def _error(query: str, got: np.ndarray, want: np.ndarray, g: np.ndarray) -> float:
    """The largest error, on the scale of the accuracy rules. It must keep to them."""
    is_log = not query.startswith("marginals")
    scale = np.abs(want) if is_log else np.abs(g).sum(1, keepdims=True) * (query != "marginals")
    error = float(np.max(np.abs(got - want) / np.maximum(1.0, scale)))
    if not error <= (1e-5 if got.dtype == np.float32 else 1e-9 if is_log else 1e-10):
        raise AssertionError(f"{query} is off by {error:.1e} in {got.dtype}")
    return error


def _check_draws(
    cell: Cell, draws: np.ndarray, exact: dict[str, np.ndarray], g: np.ndarray
) -> None:
    """They must keep the bound, and their Σ g·h must lie near its mean."""
    counts, bounds = draws.sum(axis=1), cell.bound(cell.k)
    excess, variance = np.sum(g * (draws - exact["marginals"])), np.sum(g * exact["marginals_vjp"])
    is_near = abs(excess) <= _MOST_DEVIATIONS * max(1.0, np.sqrt(variance))
    if not (is_near and bounds.low <= counts.min() and counts.max() <= bounds.high):
        raise AssertionError(f"the draws are wrong for {cell}")


def _measure(cell: Cell) -> Iterator[tuple[str, type, float, float]]:
    """Each query's time and error in each precision."""
    rng = np.random.default_rng([cell.n, cell.k, cell.spread])
    x, g = rng.standard_normal((2, _UNITS // cell.n, cell.n), np.float32)
    x *= cell.spread
    h = ci.Cardinality(x, cell.bound(cell.k)).sample(rng=rng)
    inputs = {dtype: [array.astype(dtype) for array in (x, g, h)] for dtype in _DTYPES}
    double = {query: _ask(query, cell, *inputs[np.float64]) for query in _QUERIES}
    rows = slice(max(1, int(_CHAIN_STEPS / cell.n / cell.k)))
    errors = {}
    for query in _QUERIES:
        single = _ask(query, cell, *inputs[np.float32])
        if query == "sample":
            for draws in single, double[query]:
                _check_draws(cell, draws, double, g)
            continue
        want = _ask(query, cell, *(array[rows] for array in inputs[np.float64]), method="chain")
        errors[query, np.float64] = _error(query, double[query][rows], want, g[rows])
        errors[query, np.float32] = _error(query, single, double[query], g)
    for dtype, arrays in inputs.items():
        jobs = {query: partial(_ask, query, cell, *arrays) for query in _QUERIES}
        jobs[_FLOOR] = partial(numpy_sigmoid, arrays[0])
        with np.errstate(over="ignore"):
            unit, *times = best_times(partial(expit, arrays[0]), *jobs.values(), seconds=0)
        for name, time in zip(jobs, times, strict=True):
            yield name, dtype, time / unit, errors.get((name, dtype), np.nan)


def _save_plot(ratios: dict[tuple[str, type], dict[Cell, float]], dtype: type, path: Path) -> None:
    """The dearest of each shape's deviations and bounds."""
    figure = Figure(figsize=(12, 6), layout="constrained")
    figure.suptitle(f"{dtype.__name__}: time as a multiple of expit", fontweight="bold")
    panels = figure.subplots(2, 4, sharex=True, sharey=True)
    for name, axes in zip((*_QUERIES, _FLOOR), panels.flat, strict=True):
        grid = np.full((len(_LENGTHS), len(_COUNTS)), np.nan)
        for (i, n), (j, k) in itertools.product(enumerate(_LENGTHS), enumerate(_COUNTS)):
            own = [r for cell, r in ratios[name, dtype].items() if cell[:2] == (n, _count(n, k))]
            if own:
                grid[i, j] = max(own)
                colour = "white" if max(own) > 2.5 else "black"
                axes.text(j, i, f"{max(own):.1f}", ha="center", va="center", color=colour)
        axes.imshow(grid, cmap="YlGnBu", norm=LogNorm(0.25, 10), aspect="auto")
        axes.set_title(f"{name}, the floor" if name == _FLOOR else name)
        axes.set_xticks(range(len(_COUNTS)), _COUNTS)
        axes.set_yticks(range(len(_LENGTHS)), [f"{n:,}" for n in _LENGTHS])
    figure.supxlabel("k, the bound on the count")
    figure.supylabel("n, the units in a row")
    figure.savefig(path, dpi=80)


def speed_map() -> list[str]:
    """Every common query over a grid of shapes."""
    ratios: dict[tuple[str, type], dict[Cell, float]] = {}
    errors: dict[tuple[str, type], list[float]] = {}
    for n, cells in itertools.groupby(_cells(), lambda cell: cell.n):
        print(f"Rows of {n:,} units", flush=True)
        for cell in cells:
            for name, dtype, ratio, error in _measure(cell):
                ratios.setdefault((name, dtype), {})[cell] = ratio
                errors.setdefault((name, dtype), []).append(error)
    for dtype in _DTYPES:
        _save_plot(ratios, dtype, DOCS / f"speed-map-{dtype.__name__}.png")

    def row(name: str, dtype: type) -> tuple[str, ...]:
        own, error = ratios[name, dtype], max(errors[name, dtype])
        worst, is_floor = max(own, key=own.__getitem__), name == _FLOOR
        over_floor = [ratio / ratios[_FLOOR, dtype][cell] for cell, ratio in own.items()]
        return (
            name if is_floor else f"`{name}`",
            f"{np.median(list(own.values())):.2f}",
            f"{own[worst]:.1f}",
            "" if is_floor else str(worst),
            f"{np.median(over_floor):.2f}",
            f"{max(over_floor):.1f}",
            "" if np.isnan(error) else format_error(error),
        )

    tables = [
        table(
            (dtype.__name__, *_COLUMNS),
            [row(name, dtype) for name in (*_QUERIES, _FLOOR)],
        )
        for dtype in _DTYPES
    ]
    return [*tables, machine(["scipy"])]
