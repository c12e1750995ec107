"""How the covariates become a matrix of numbers, for a fit and again for its predictions."""

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from ...._kernels.numerics.arrays import Floats
from ...._runtime.memory import require_memory
from .columns import Column, as_table

_BYTES_PER_VALUE = 40  # of the matrix, for all its copies
_FEW_LEVELS = 20  # text with more levels, and few rows for each, is names or misread numbers


class Term(NamedTuple):
    """A covariate. One with levels becomes contrasts against the first."""

    name: Any
    levels: list[Any] | None

    @property
    def names(self) -> list[Any]:
        """Its coefficients' names. A single level gets one, so that it is reported as constant."""
        return [f"{self.name}[T.{level}]" for level in (self.levels or [])[1:]] or [self.name]


class Design(NamedTuple):
    """The covariates of a fit."""

    terms: list[Term]
    library: nw.Implementation | None  # of the data frame that named them

    @property
    def names(self) -> list[Any]:
        """The names of all the coefficients."""
        return [name for term in self.terms for name in term.names]

    def select(self, X: Any) -> Any:
        """The covariates of a data frame, by name. Anything else is matched by position."""
        if self.library is None or not isinstance(table := as_table(X), nw.DataFrame):
            return X
        places = {name: j for j, name in enumerate(table.columns)}
        if absent := [term.name for term in self.terms if term.name not in places]:
            raise ValueError(
                f"X lacks the fitted columns {absent}; add them, or pass .to_numpy() to match by "
                f"position"
            )
        return table[:, [places[term.name] for term in self.terms]].to_native()

    def matrix(self, columns: list[Column]) -> Floats:
        """A column for each coefficient."""
        if len(columns) != len(self.terms):
            raise ValueError(f"X needs the {len(self.terms)} fitted columns, not {len(columns)}")
        n, p = len(columns[0].values), len(self.names)
        cure = "use fewer columns, or merge categories"
        require_memory(_BYTES_PER_VALUE * (n + p) * (p + 2), "the regression", cure)
        matrix, j = np.empty((n, p), order="F"), 0
        for term, column in zip(self.terms, columns, strict=True):
            values = column.numbers() if term.levels is None else _places(column, term.levels)
            for level in range(1, len(term.names) + 1):
                matrix[:, j], j = values if term.levels is None else values == level, j + 1
        return matrix


def design_of(X: Any, columns: list[Column]) -> Design:
    """Name the columns of X, and find the levels of the categorical ones."""
    table = as_table(X)
    frame = table.to_frame() if isinstance(table, nw.Series) else table
    own = [] if frame is None else frame.columns
    names = own if own and own != [""] else [f"x{j + 1}" for j in range(len(columns))]
    terms = [Term(name, _levels(column)) for name, column in zip(names, columns, strict=True)]
    return Design(terms, None if table is None else table.implementation)


def _levels(column: Column) -> list[Any] | None:
    """The levels that occur, in their declared order or else sorted. None for numbers."""
    values = column.values
    if (declared := column.categories()) is not None:
        present = set(column.labels()[0])
        return [level for level in declared if level in present]
    if values.dtype.kind not in "OUST" or not any(isinstance(x, str | bytes) for x in values):
        return None
    levels = column.labels()[0]
    if odd := [level for level in levels if not isinstance(level, str | bytes)]:
        raise ValueError(
            f"{column.title} mixes text with values such as {odd[0]!r}; give it one type"
        )
    if len(levels) > max(_FEW_LEVELS, len(values) / 2):
        raise ValueError(
            f"{column.title} holds {len(levels):,} different texts in {len(values):,} rows, each "
            f"of which would be a level; drop it, or convert it to numbers"
        )
    return sorted(levels)


def _places(column: Column, levels: list[Any]) -> Any:
    """The index of each row's label among the levels."""
    (labels, codes), places = column.labels(), {level: i for i, level in enumerate(levels)}
    if unseen := [label for label in labels if label not in places]:
        raise ValueError(
            f"{column.title} holds {unseen[0]!r}, a level that the fit did not see; drop such rows"
        )
    return np.array([places[label] for label in labels], np.int64)[codes]
