"""A plan, as people read it."""

import math
from collections.abc import Iterable

from .._display import Displayed, Table
from ._choice.stages import Stage
from ._display import MOST_LINES
from ._model.naming.variables import Variables

_HEADER = "method", "components", "variables", "width", "work", "memory", "includes"


class Plan(Displayed):
    """What `FactorGraph.infer` would do, for one row of a batch. It prints as a table.

    A line stands for one connected component, or for several easy ones, the costliest first. Its
    width is log2 of the entries of its largest table. If cases with different gaps have plans of
    their own, the table is that of the costliest.

    Attributes
    ----------
    exact : bool
        Whether no component of any case needs an estimate. `FactorGraph.is_exact` also runs the
        check on a large count.
    work : float
        The estimated operations, each of about a nanosecond. An estimate stops as soon as it has
        passed its check, mostly long before the work shown.
    memory : float
        The estimated bytes that the largest line needs.
    n_plans : int
        1 if all the cases share a plan, and otherwise how many patterns of gaps they have.
    """

    def __init__(self, names: Variables, groups: Iterable[list[Stage]]) -> None:
        self.exact, self.work, self.memory, self.n_plans = True, 0.0, 0.0, 0
        costliest: list[Stage] = []
        for stages in groups:
            self.n_plans += 1
            self.exact &= all(stage.is_exact for stage in stages)
            self.memory = float(max([self.memory, *(stage.n_bytes for stage in stages)]))
            if (work := float(sum(stage.work for stage in stages))) >= self.work:
                self.work, costliest = work, sorted(stages, key=lambda stage: -stage.work)
        self._lines = [_HEADER, *(_line(names, stage) for stage in costliest[:MOST_LINES])]
        self._n_more = max(0, len(costliest) - MOST_LINES)

    def _table(self) -> Table:
        summary = "exact" if self.exact else "estimated, and checked"
        summary += f"; the costliest of {self.n_plans:,} plans" * (self.n_plans > 1)
        return Table(self._lines, "<>>>>><", self._n_more, summary)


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
