"""Turning measurements into the tables and the plot of the docs."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from llvmlite.binding import get_host_cpu_features, get_host_cpu_name
from matplotlib.figure import Figure

from benchmarks.workloads import Contender, Result
from rbm._experiments.runner.tables import table


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 1 else f"{value:#.2g}"


def format_error(value: float | None) -> str:
    """An error to one digit."""
    return "" if value is None else f"{value:.0e}" if value else "0"


def machine(peers: Sequence[str]) -> str:
    """The processor and the versions."""
    features = get_host_cpu_features()
    vectors = (
        "AVX-512" if features.get("avx512f") else "AVX2" if features.get("avx2") else "no AVX2"
    )
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", *peers))
    python = platform.python_version()
    return f"Processor: `{get_host_cpu_name()}`, {vectors}. Python {python}, {packages}."


def results_table(results: Sequence[Result]) -> str:
    """cardinf's figures, a row for each."""
    rows = [
        (
            result.work,
            f"{_figure(result.value)} {result.unit}",
            result.time,
            format_error(result.error),
        )
        for result in results
    ]
    return table(("Work", "Measured", "Time", "Error"), rows)


def race_table(task: str, contenders: Sequence[Contender], *, counts_errors: bool = False) -> str:
    """Several libraries on one task."""
    own = next(contender.seconds for contender in contenders if contender.name == "cardinf")
    rows = [
        (
            contender.name,
            _figure(contender.seconds * 1e3),
            _figure(contender.seconds / own),
            f"{contender.error:.0%}" if counts_errors else format_error(contender.error),
        )
        for contender in contenders
    ]
    return table((task, "ms", "× cardinf", "Counts wrong" if counts_errors else "Error"), rows)


def save_plot(marginals: Sequence[Contender], counts: Sequence[Contender], path: Path) -> None:
    """Both races as bars on a log scale."""
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=[len(marginals), len(counts)])
    for axes, contenders, title in [
        (upper, marginals, "Marginals of 64 × 1,000 units, exactly 100 on"),
        (lower, counts, "Log-probability of every count of 10,000 units"),
    ]:
        ranked = sorted(contenders, key=lambda contender: -contender.seconds)
        names, times = [c.name for c in ranked], [c.seconds * 1e3 for c in ranked]
        colours = ["#1f6fb2" if name.startswith("cardinf") else "#a6a6a6" for name in names]
        labels = [
            _figure(time)
            + (f" ({c.error:.0%} of counts wrong)" if axes is lower and c.error else "")
            for time, c in zip(times, ranked, strict=True)
        ]
        axes.bar_label(axes.barh(names, times, color=colours, log=True), labels, padding=3)
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    lower.set(
        xlabel="milliseconds on one thread (log scale)",
        xlim=(lower.get_xlim()[0], lower.get_xlim()[1] * 300),
    )
    figure.savefig(path, dpi=110)
