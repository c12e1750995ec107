"""Tables of numbers, categories and text: from their columns to visible units, and back."""

import sys
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cardinf._runtime.lazy import lazy

from .._linalg.arrays import Array, Indices, check_size
from .._model.units import MixedUnits
from .dask_chunks import as_dask_array
from .rows import refuse_masked

_LIBRARIES, _KINDS = ("numpy", "pandas", "polars"), ("categorical", "bernoulli", "gaussian")
_MOST_LEVELS = 1000
_LEAST_ONE_HOT_ROWS = 20  # so that columns are not taken for a category by chance
_SLACK = 1e-4  # of chances that should sum to 1


class Column(NamedTuple):
    """What training found in a column."""

    name: Any
    dtype: str  # as its library names it
    kind: str  # of its units
    group: int  # the number of its first column, if it is one of a one-hot group; else its own
    levels: list[Any] | None = None  # of a column of labels, each of which has a unit
    is_ordered: bool = False


class _Cells(NamedTuple):
    """A column as it was given: floats with NaN for gaps, or else labels with None."""

    name: Any
    dtype: str
    values: NDArray[Any]
    declared: list[Any] | None = None  # the categories of its dtype
    is_ordered: bool = False


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of a table, whose units follow each other in the same order."""

    library: str
    columns: list[Column]

    @classmethod
    def of(cls, X: Any) -> Self:
        """Give each column its kind."""
        library, cells = _read(X)
        columns = [_describe(number, own) for number, own in enumerate(cells)]
        first = 0
        while first < len(columns):
            size = _one_hot_size(columns[first:], cells[first:])
            for number in range(first, first + size):
                columns[number] = columns[number]._replace(kind="categorical", group=first)
            first += size or 1
        return cls(library, columns)

    def is_sound(self) -> bool:
        """Whether `of` could have made it, which a stored one must show."""
        for number, own in enumerate(self.columns):
            before = self.columns[number - 1]
            joins = number > 0 and _is_one_hot(own) and _is_one_hot(before)
            groups = (number, before.group) if joins else (number,)
            kinds = _KINDS if own.levels is None else _KINDS[:1]
            if own.levels is not None and not 0 < len(set(own.levels)) == len(own.levels):
                return False
            if own.kind not in kinds or own.group not in groups or not isinstance(own.dtype, str):
                return False
        return self.library in _LIBRARIES

    @lazy
    def owners(self) -> Indices:
        """Each unit's column."""
        sizes = [1 if column.levels is None else len(column.levels) for column in self.columns]
        return np.repeat(np.arange(len(sizes)), sizes)

    @lazy
    def units(self) -> MixedUnits:
        """The visible layer, with variances of 1."""
        kinds, groups = zip(*((column.kind, column.group) for column in self.columns), strict=True)
        return MixedUnits.of(np.array(kinds)[self.owners], np.array(groups)[self.owners])

    def encode(self, X: Any) -> Array:
        """The units' states, with NaN for gaps."""
        cells = _read(X)[1]
        if len(cells) != len(self.columns):
            raise ValueError(
                f"X has {len(cells)} features, but the model is expecting {len(self.columns)} "
                f"features as input"
            )
        shape = len(cells[0].values), len(self.owners)
        check_size("the encoded table", shape, "use partial_fit, or pass fewer rows at a time")
        rows = np.column_stack([*map(_encode, self.columns, cells)])
        for group in {column.group for column in self.columns if _is_one_hot(column)}:
            own = rows[:, self.units.groups == group]
            totals, gaps = np.nansum(own, axis=1), np.isnan(own)
            is_open = gaps.any(axis=1) & (totals == 0)
            if (bad := np.flatnonzero(~is_open & (np.abs(totals - 1) > _SLACK))).size:
                raise ValueError(
                    f"the {own.shape[1]} columns from {self.columns[group].name!r} on were one-hot "
                    f"in training, but sum to {totals[bad[0]]:g} in row {bad[0]}; turn one on, or "
                    f"make them all NaN"
                )
            rows[:, self.units.groups == group] = np.where(gaps & ~is_open[:, None], 0, own)
        return rows

    def decode(self, rows: Array, like: Any = None) -> Any:
        """A table of states or means, with the likeliest labels and each column in its dtype.

        With `like`, it is a copy of that table in which only the gaps are taken from `rows`.
        """
        library, given = (self.library, None) if like is None else _read(like)
        built = []
        for number, column in enumerate(self.columns):
            own, cells = rows[:, self.owners == number], given and given[number]
            if cells and library != "numpy" and not _gaps(cells.values).any():
                built.append(like.iloc[:, number] if library == "pandas" else like[:, number])
                continue
            if cells and (column.levels is None or library != self.library):
                column = column._replace(dtype=cells.dtype)
            if column.levels is None:
                values = _rounded(own[:, 0], column.dtype)
            else:
                values = np.fromiter(column.levels, object)[own.argmax(axis=1)]
            if cells and library == "pandas" and column.levels is None:
                # Through the column itself, since a float cannot hold every integer.
                series, gaps = like.iloc[:, number].copy(), _gaps(cells.values)
                series[gaps] = values[gaps]
                built.append(series)
            elif cells and library == "polars" and column.levels is None:
                series, at = like[:, number].clone(), np.flatnonzero(_gaps(cells.values))
                built.append(series.scatter(at, _series(library, column, values[at])))
            else:
                built.append(_series(library, column, values))
        return _join(library, [cells.name for cells in given or self.columns], built, like)


def is_missing(label: Any) -> bool:
    """Missing values differ from themselves, or will not say."""
    return label is None or str(label == label) != "True"


def _read(X: Any) -> tuple[str, list[_Cells]]:
    if as_dask_array(X) is not None:
        raise ValueError(
            'visible="mixed" needs its table in memory; compute it, or give partial_fit its '
            "partitions, with categorical dtypes that list every category"
        )
    library = next((name for name in _LIBRARIES[1:] if _is_frame(X, name)), "numpy")
    if library == "numpy":
        X = _as_array(X)
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}; give a 2D table with rows and features")
    if library == "pandas":
        return library, [_from_pandas(series) for _, series in X.items()]
    if library == "polars":
        return library, [_from_polars(series) for series in X.get_columns()]
    return library, [_from_values(i, X.dtype.name, values) for i, values in enumerate(X.T)]


def _is_frame(X: Any, library: str) -> bool:
    """Without importing it."""
    return library in sys.modules and isinstance(X, sys.modules[library].DataFrame)


def _as_array(X: Any) -> NDArray[Any]:
    if sparse.issparse(X):
        check_size("the table", X.shape, "pass fewer rows at a time")
        X = X.toarray()
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float if X.dtype.kind in "biuf" else object), np.nan)
    refuse_masked(X, "X")
    array: NDArray[Any] = np.asarray(X)
    # From a list that has any text, NumPy would make text of the numbers too.
    return np.asarray(X, object) if array.dtype.kind in "UST" else array


def _from_pandas(series: Any) -> _Cells:
    name, dtype = series.name, str(series.dtype)
    if dtype == "category":
        levels = series.cat.categories.tolist()
        labels = np.fromiter([*levels, None], object)[series.cat.codes]
        return _Cells(name, dtype, labels, levels, series.cat.ordered)
    if series.dtype.kind in "biuf":
        return _Cells(name, dtype, series.to_numpy(np.float64, na_value=np.nan))
    return _from_values(name, dtype, series.to_numpy(object))


def _from_polars(series: Any) -> _Cells:
    name, dtype = series.name, series.dtype.base_type().__name__
    if series.dtype.is_numeric() or dtype == "Boolean":
        return _Cells(name, dtype.replace("Decimal", "Float64"), series.cast(float).to_numpy())
    cells = _from_values(name, dtype, np.fromiter(series.to_list(), object))
    return cells._replace(declared=series.dtype.categories.to_list()) if dtype == "Enum" else cells


def _from_values(name: Any, dtype: str, values: NDArray[Any]) -> _Cells:
    if values.dtype.kind in "biuf":
        return _Cells(name, dtype, values.astype(np.float64))
    labels = np.fromiter((None if is_missing(value) else value for value in values), object)
    types = {type(label) for label in labels} - {type(None)}
    if all(issubclass(own, str) for own in types) or types <= {bool, np.bool_}:
        return _Cells(name, dtype, labels)
    if all(issubclass(own, Real) and own.__name__ != "timedelta64" for own in types):
        return _Cells(name, dtype, labels.astype(np.float64))
    raise ValueError(
        f"column {name!r} holds {' and '.join(sorted(own.__name__ for own in types))} values; "
        f"convert it to numbers, to text or to a categorical dtype"
    )


def _gaps(values: NDArray[Any]) -> NDArray[np.bool_]:
    gaps: NDArray[np.bool_] = values == None if values.dtype == object else np.isnan(values)  # noqa: E711
    return gaps


def _describe(number: int, cells: _Cells) -> Column:
    known = cells.values[~_gaps(cells.values)]
    if not known.size:
        raise ValueError(f"column {cells.name!r} has no values to learn from; drop it")
    if cells.values.dtype != object:
        kind = "bernoulli" if np.isin(known, (0, 1)).all() else "gaussian"
        return Column(cells.name, cells.dtype, kind, number)
    if len(levels := cells.declared or sorted(set(known))) > _MOST_LEVELS:
        raise ValueError(
            f"column {cells.name!r} has {len(levels):,} categories, above {_MOST_LEVELS:,}; drop "
            f"it if it names the rows, convert it if it holds numbers, or merge the rare ones"
        )
    return Column(cells.name, cells.dtype, "categorical", number, levels, cells.is_ordered)


def _is_one_hot(column: Column) -> bool:
    return column.kind == "categorical" and column.levels is None


def _one_hot_size(columns: list[Column], cells: list[_Cells]) -> int:
    """How many of the first columns have exactly one on in every row, or else 0."""
    totals, is_whole = np.zeros(len(cells[0].values)), np.ones(len(cells[0].values), np.bool_)
    for size, (column, own) in enumerate(zip(columns, cells, strict=True), 1):
        if column.kind != "bernoulli" or (totals := totals + (own.values == 1)).max() > 1:
            break
        is_whole &= ~np.isnan(own.values)
        if size > 1 and is_whole.sum() >= _LEAST_ONE_HOT_ROWS and totals[is_whole].all():
            return size
    return 0


def _encode(column: Column, cells: _Cells) -> Array:
    values, gaps, name = cells.values, _gaps(cells.values), column.name
    if column.levels is not None:
        places = {level: place for place, level in enumerate(column.levels)}
        codes = np.array([places.get(label, -1) for label in values.tolist()])
        if (unknown := values[(codes < 0) & ~gaps]).size:
            raise ValueError(
                f"column {name!r} has the category {unknown.tolist()[0]!r}, which training did "
                f"not know; make it a missing value, or train with a dtype that lists it"
            )
        return np.where(gaps[:, None], np.nan, codes[:, None] == np.arange(len(places)))
    if any(isinstance(value, str) for value in values[~gaps][:1]):
        raise ValueError(f"column {name!r} holds text, but had numbers in training; convert it")
    numbers = values.astype(np.float64)
    if np.isinf(numbers).any():
        raise ValueError(f"column {name!r} holds infinity; give finite values, or NaN for a gap")
    if column.kind != "gaussian" and (np.abs(numbers - 0.5) > 0.5 + _SLACK).any():
        raise ValueError(
            f"column {name!r} held only 0 and 1 in training, but now has other values; make them "
            f"NaN, or train on rows that have some"
        )
    return numbers


def _rounded(values: Array, dtype: str) -> NDArray[Any]:
    """As the nearest booleans or integers, if the dtype holds nothing else."""
    plain = dtype.lower().removesuffix("[pyarrow]")
    if plain.startswith("bool"):
        return values > 0.5
    if plain.removeprefix("u") in ("int8", "int16", "int32", "int64"):
        limits = np.iinfo(plain)
        nearest: Array = np.rint(values.clip(limits.min, np.nextafter(limits.max, 0)))
        return nearest.astype(plain)
    return values.astype(np.float32) if plain == "float32" else values


def _series(library: str, column: Column, values: NDArray[Any]) -> Any:
    try:
        return _typed_series(library, column, values)
    except (TypeError, AttributeError) as error:  # a stored dtype may come from another version
        raise ValueError(
            f"{library} cannot give column {column.name!r} its dtype {column.dtype!r:.80}; train "
            f"on a table with a plainer one"
        ) from error


def _typed_series(library: str, column: Column, values: NDArray[Any]) -> Any:
    if library == "pandas":
        import pandas as pd

        if column.dtype == "category" and column.levels is not None:
            return pd.Series(pd.Categorical(values, column.levels, column.is_ordered))
        return pd.Series(values, dtype=values.dtype).astype(column.dtype)
    if library == "polars":
        import polars as pl

        dtype = (
            pl.Enum(column.levels or []) if column.dtype == "Enum" else getattr(pl, column.dtype)
        )
        return pl.Series(values.tolist() if values.dtype == object else values).cast(dtype)
    return values


def _join(library: str, names: list[Any], columns: list[Any], like: Any) -> Any:
    if library == "pandas":
        import pandas as pd

        index = None if like is None else like.index
        table = pd.DataFrame({i: own.reset_index(drop=True) for i, own in enumerate(columns)})
        table = table.set_axis(names if like is None else like.columns, axis=1)
        return table if index is None else table.set_axis(index)
    if library == "polars":
        import polars as pl

        return pl.DataFrame(dict(zip(names, columns, strict=True)))
    return np.column_stack(columns)
