"""The variables' names, and their numbers in the flat arrays."""

import collections
import copy
import reprlib
from collections.abc import Hashable, Iterable, Sequence, Sized
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...._checks import Shape
from ...._kernels.numerics.arrays import Integers
from ...._runtime.memory import require_memory

Listed: TypeAlias = Sequence[Hashable] | NDArray[np.integer[Any]]

MOST_VARIABLES = 2**31 - 1
_BYTES_PER_VARIABLE = 64
_FEW = 64


def listed(names: Iterable[Hashable]) -> Listed:
    """Names as a flat list, or as a flat array if they come as integers in an array or a range."""
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise ValueError(f"expected a list of names, not {names!r}; for one name, pass [{names!r}]")
    if isinstance(names, Sized):
        _require_room(len(names))
    if isinstance(names, range):
        return np.arange(names.start, names.stop, names.step)
    if not hasattr(names, "ndim"):
        return list(names)
    if has_masked_entries(names):
        raise ValueError("some names are masked, and stand for no variable; leave them out")
    array = np.asarray(names).reshape(-1)
    return array if array.dtype.kind in "iu" else array.tolist()


def require_order(names: object) -> None:
    """Refuse a set, where values are matched to names by position."""
    if isinstance(names, set | frozenset):
        raise ValueError("a set has no order to match the values by; pass a list")


def has_masked_entries(value: Any) -> bool:
    """Whether it is a masked array with something masked. Importing numpy.ma would be slow."""
    return isinstance(value, np.ndarray) and bool(np.any(getattr(value, "mask", False)))


def _require_room(n: int) -> None:
    require_memory(_BYTES_PER_VARIABLE * n, "the variables", "use a smaller graph")
    if n > MOST_VARIABLES:
        raise ValueError(f"a graph holds up to {MOST_VARIABLES:,} variables; use a smaller one")


def _plain(names: Listed) -> Sequence[Hashable]:
    plain: Sequence[Hashable] = names.tolist() if isinstance(names, np.ndarray) else names
    return plain


class Names:
    """Names in the order of their numbers. They can only be added.

    Names that are their own numbers, as in a grid or a matrix, are never stored or looked up.
    """

    def __init__(self) -> None:
        self.size = 0
        self._are_numbers = True
        self._numbers: dict[Hashable, int] = {}
        self._tuple: tuple[Hashable, ...] = ()

    def copy(self) -> Self:
        """The same names, to be added to separately."""
        other = copy.copy(self)
        other._numbers = dict(self._numbers)
        return other

    def as_tuple(self) -> tuple[Hashable, ...]:
        """All the names."""
        if len(self._tuple) < self.size:
            self._tuple = tuple(range(self.size) if self._are_numbers else self._numbers)
        return self._tuple

    def as_dict(self) -> dict[Hashable, int]:
        """The number of each name."""
        if missing := range(len(self._numbers), self.size):
            self._numbers.update(zip(missing, missing, strict=True))
        return self._numbers

    def names_of(self, numbers: Integers) -> list[Hashable]:
        """The names of some variables."""
        return list(map(self.as_tuple().__getitem__, numbers.tolist()))

    def describe(self, numbers: Integers) -> str:
        """Some names, for a message."""
        return reprlib.repr(self.names_of(numbers[:7]))

    def name_of(self, number: int) -> str:
        """One name, for a message."""
        return reprlib.repr(self.as_tuple()[number])

    def extend(self, names: Listed) -> None:
        """Add new names, or none of them if one is refused."""
        start, stop = self.size, self.size + len(names)
        _require_room(stop)
        counts_on = isinstance(names, np.ndarray) and np.array_equal(names, np.arange(start, stop))
        if not (self._are_numbers and counts_on):
            names, known = _plain(names), self.as_dict()
            try:
                new = dict(zip(names, range(start, stop), strict=True))
            except TypeError as error:
                raise ValueError(f"names must be hashable ({error}); use tuples") from None
            if len(new) < len(names) or not known.keys().isdisjoint(new):
                times = collections.Counter(names)
                name = next(name for name in names if times[name] > 1 or name in known)
                raise ValueError(f"variable {name!r} is repeated; give each variable its own name")
            known.update(new)
            self._are_numbers = False
        self.size = stop

    def look_up(self, names: Listed) -> Integers:
        """The numbers of known names, as a new array."""
        if self._are_numbers and isinstance(names, np.ndarray):
            if not names.size or (names.min() >= 0 and names.max() < self.size):
                return names.astype(np.int32)
            raise _unknown(names[(names < 0) | (names >= self.size)][0].item())
        if self._are_numbers and all(type(name) is int and 0 <= name < self.size for name in names):
            return np.array(names, np.int32)  # a dict of them all may take far longer
        try:
            return np.fromiter(map(self.as_dict().__getitem__, _plain(names)), np.int32, len(names))
        except KeyError as error:
            raise _unknown(error.args[0]) from None
        except TypeError as error:
            raise ValueError(
                f"names must be hashable ({error}); pass a flat list of names for each factor"
            ) from None

    def scope(self, names: Iterable[Hashable]) -> Integers:
        """The numbers of one factor's variables."""
        # A range cannot repeat, and its ends bound it. Scans would slow a graph of many factors.
        known = range(self.size if self._are_numbers else 0)
        if isinstance(names, range) and names and names[0] in known and names[-1] in known:
            return np.arange(names.start, names.stop, names.step).astype(np.int32)
        if len(shape := getattr(names, "shape", ())) > 1:
            raise ValueError(
                f"names has shape {shape}; pass names.ravel() for one factor "
                f"over them all, or add a factor for each row"
            )
        scope = self.look_up(listed(names))
        if scope.size <= _FEW and len(set(scope.tolist())) == scope.size:
            return scope
        ranked = np.sort(scope)
        self.refuse_repeats(ranked[1:][ranked[1:] == ranked[:-1]], "one factor; list it once")
        return scope

    def scopes(self, rows: Iterable[Iterable[Hashable]], name: str, width: int | None) -> Integers:
        """The numbers of many factors' variables, with each factor's along the last axis."""
        flat: Any = rows
        shape: Shape = getattr(rows, "shape", ())
        if len(shape) < 2:
            flat, shape = _flatten(rows, name, width)
        if width not in {None, shape[-1]}:
            raise ValueError(
                f"{name} must have shape (..., {width}), not {shape}; put each factor in a row"
            )
        return self.look_up(listed(flat)).reshape(shape)

    def refuse_repeats(self, repeated: Integers, where: str) -> None:
        """Raise if any variables are repeated, and name the first."""
        if repeated.size:
            raise ValueError(f"variable {self.as_tuple()[repeated[0]]!r} is repeated in {where}")


def _flatten(rows: Iterable[Any], name: str, width: int | None) -> tuple[list[Any], Shape]:
    flat: list[Hashable] = []
    what = "pairs of names" if width == 2 else "equally long rows of names"
    for row in (every_row := listed(rows)):
        names = tuple(row) if isinstance(row, Iterable) and not isinstance(row, str) else ()
        if isinstance(row, set | frozenset) and name != "pairs":
            raise ValueError(f"{name} holds a set, which has no order to match axes by; use tuples")
        if len(names) != (width := width or len(names) or 1):
            raise ValueError(f"{name} must list {what}, as in [('a', 'b')], but has {row!r}")
        flat += names
    return flat, (len(every_row), width or 0)


def _unknown(name: Hashable) -> ValueError:
    return ValueError(
        f"unknown variable {name!r}; leave it out, or add it first with add_variables or "
        f"add_categorical"
    )
