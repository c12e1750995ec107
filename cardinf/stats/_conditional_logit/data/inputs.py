"""Checking that a regression's arguments describe the same rows."""

from typing import Any, NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ..._frames import require_same_labels
from .columns import Column, read_columns
from .design import Design, design_of
from .missing import refuse_missing


class Data(NamedTuple):
    """Clean rows, in the order given."""

    X: Floats
    is_case: Flags
    strata: Integers  # numbered from 0
    offset: Floats
    weights: Floats
    clusters: Integers  # numbered from 0

    def take(self, rows: Any = slice(None), columns: Any = slice(None)) -> "Data":
        """Some rows or columns."""
        return Data(self.X[rows][:, columns], *(part[rows] for part in self[1:]))


class Arguments:
    """The arguments that were given, as columns of one length with no missing value."""

    def __init__(self, **arguments: Any) -> None:
        self._columns = {"X": read_columns(arguments["X"], "X")}
        if not self._columns["X"]:
            raise ValueError("X has no columns; give it one for each covariate, and no intercept")
        self.n_rows = len(self._columns["X"][0].values)
        self._given = {
            part: value
            for name, whole in arguments.items()
            if whole is not None or name in ("y", "groups")
            for part, value in self._parts(name, whole).items()
        }
        require_same_labels(0, **self._given)
        for name, value in self._given.items():
            if name != "X":
                self._columns[name] = self._read(name, value)
        refuse_missing(self._given, self._columns)

    @property
    def covariates(self) -> list[Column]:
        """The columns of X."""
        return self._columns["X"]

    def numbers(self, name: str, default: float = np.nan) -> Floats:
        """An argument with one number for each row."""
        if name not in self._columns:
            return np.full(self.n_rows, default)
        return self._columns[name][0].numbers()

    def labels(self, name: str) -> Integers:
        """A number from 0 up for each combination of an argument's labels."""
        codes, *others = (
            column.labels()[1]
            for part, own in self._columns.items()
            if part.startswith(name)
            for column in own
        )
        for other in others:
            codes = np.unique(codes * self.n_rows + other, return_inverse=True)[1]
        return codes

    def _parts(self, name: str, value: Any) -> dict[str, Any]:
        """Groups may be a list of columns, as for a data frame's groupby."""
        is_list = name == "groups" and isinstance(value, list | tuple)
        if is_list and 0 < len(value) != self.n_rows and np.ndim(value[0]) == 1:
            return {f"groups[{i}]": column for i, column in enumerate(value)}
        return {name: value}

    def _read(self, name: str, value: Any) -> list[Column]:
        columns = read_columns(value, name, are_labels=name.startswith(("groups", "clusters")))
        shape = len(columns[0].values) if columns else 0, len(columns)
        if shape[0] != self.n_rows or (shape[1] != 1 and not (name == "groups" and columns)):
            raise ValueError(
                f"{name} needs one value for each of the {self.n_rows} rows of X, but has "
                f"{shape[0]} rows of {shape[1]}"
            )
        return columns


def check_data(**given: Any) -> tuple[Data, Design]:
    """Check a fit's arguments and build its matrix. By default each stratum is a cluster."""
    arguments = Arguments(**given)
    design = design_of(given["X"], arguments.covariates)
    X, outcomes = design.matrix(arguments.covariates), arguments.numbers("y")
    if (others := outcomes[(outcomes != 0) & (outcomes != 1)]).size:
        raise ValueError(
            f"y must be 1 for a case and 0 for a control, but holds {others[0]:g}; "
            f"compare it with the cases' code, as in y == 2"
        )
    strata, weights = arguments.labels("groups"), arguments.numbers("weights", 1.0)
    if (weights < 0).any():
        raise ValueError(f"weights must be from 0 up, but holds {weights.min():g}")
    require_constant(weights, strata, "weights", "give all its rows one weight, such as the case's")
    clusters = strata if given["clusters"] is None else arguments.labels("clusters")
    cure = "if the strata are numbered anew in each cluster, pass groups=[clusters, groups]"
    require_constant(clusters, strata, "clusters", cure)
    offset = arguments.numbers("offset", 0.0)
    return Data(X, outcomes == 1, strata, offset, weights, clusters), design


def require_constant(values: Any, strata: Integers, name: str, cure: str) -> None:
    """Refuse values that differ within a stratum."""
    some_row = np.empty(len(strata), np.int64)
    some_row[strata] = np.arange(len(strata))
    if (rows := np.flatnonzero(values != values[some_row[strata]])).size:
        raise ValueError(
            f"{name} must be constant within a stratum, but differs between rows {rows[0]} and "
            f"{some_row[strata[rows[0]]]}, counted from 0; {cure}"
        )
