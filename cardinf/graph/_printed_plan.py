"""A plan, as people read it."""

import math

from ._choice.stages import Stage
from ._model.naming.variables import Variables

_MOST_LINES = 20
_HEADER = "method", "components", "variables", "width", "work", "memory", "includes"


class Plan:
    """What `FactorGraph.infer` would do, for one row of a batch. It prints as a table.

    A line stands for one connected component, or for several easy ones, the dearest first. Its
    width is log2 of the entries of its largest table.

    Attributes
    ----------
    exact : bool
        Whether no component needs an estimate. `FactorGraph.is_exact` also runs the check on a
        large count.
    work : float
        The estimated operations, each of about a nanosecond. An estimate stops as soon as it has
        passed its check, mostly long before the work shown.
    memory : float
        The estimated bytes that the largest line needs.
    """

    def __init__(self, names: Variables, stages: list[Stage]) -> None:
        self.exact = all(stage.is_exact for stage in stages)
        self.work = float(sum(stage.work for stage in stages))
        self.memory = float(max((stage.n_bytes for stage in stages), default=0))
        stages = sorted(stages, key=lambda stage: -stage.work)
        self._lines = [_HEADER, *(_line(names, stage) for stage in stages[:_MOST_LINES])]
        self._n_more = max(0, len(stages) - _MOST_LINES)

    def __repr__(self) -> str:
        first, *widths, _ = (max(map(len, column)) for column in zip(*self._lines, strict=True))
        lines = [
            "  ".join([method.ljust(first), *map(str.rjust, numbers, widths), name]).rstrip()
            for method, *numbers, name in self._lines
        ]
        more = [f"and {self._n_more:,} more"] * bool(self._n_more)
        return "\n".join([*lines, *more, "exact" if self.exact else "estimated, and checked"])


def _line(names: Variables, stage: Stage) -> tuple[str, ...]:
    width = f"{stage.width:.1f}" if stage.width < math.inf else "?"
    costs = width, f"{stage.work:.0e}", _size(stage.n_bytes)
    return (
        stage.method,
        f"{stage.n_components:,}",
        f"{stage.variables.size:,}",
        *costs,
        names.name_of(stage.variables[0]) if stage.variables.size else "",
    )


def _size(n_bytes: float) -> str:
    power = min(3, int(math.log10(max(1, n_bytes))) // 3)
    return f"{n_bytes / 1000**power:,.0f} {('B', 'kB', 'MB', 'GB')[power]}"
