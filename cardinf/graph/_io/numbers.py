"""A text file as a flat array of numbers, with errors that point back to its lines."""

import bz2
import decimal
import gzip
import itertools
import lzma
import math
import os
import re
import reprlib
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._kernels.numerics.arrays import Flags, Floats, Integers
from ..._runtime.memory import require_memory

_COMMENT = re.compile(r"^[ \t]*+(?:#|c(?!\S)).*", re.MULTILINE)
_SPACE, _WORD = re.compile(r"\s"), re.compile(r"\S+")
_CHUNK = 1 << 18  # characters that are split at once, since each word is a Python object
_BYTES_PER_CHARACTER = 16  # at the peak, if every other one is a number
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DECIMALS = decimal.Context(20, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
_DECIMALS.traps[decimal.Underflow] = True


class Numbers:
    """The words of a file, less the lines that start with "c" or "#", which are comments.

    Attributes
    ----------
    values : the number that each word stands for; a heading counts as 0
    suffix : of the file's name once it is unpacked, in lower case
    heading : the first word, in capitals, if the file has to start with one of `headings`
    """

    def __init__(self, path: str | os.PathLike[str], headings: tuple[str, ...] = ()) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"path must name a file, not be a {type(path).__name__}")
        self._path = Path(path)
        name = Path(self._path.name.lower())
        self.suffix = Path(name.stem).suffix if name.suffix in _OPENERS else name.suffix
        self._text = _COMMENT.sub("", self._read(_OPENERS.get(name.suffix, open)))
        self.heading = self._take_heading(headings) if headings else ""
        self.values = self._parse()

    def error(self, index: int, problem: str) -> ValueError:
        """An error that names the line of a word, or the last line if the file is too short."""
        return ValueError(f"{self._path}, line {self.line_of(index)}: {problem}")

    def line_of(self, index: int) -> int:
        """The line of a word, or else of the last one."""
        for start, words in self._chunks():
            if index < len(words):
                word = next(itertools.islice(_WORD.finditer(self._text, start), index, None))
                return 1 + self._text.count("\n", 0, word.start())
            index -= len(words)
        return 1 + self._text.rstrip().count("\n")

    def logs(self) -> Floats:
        """The logarithm of each word, even of one that is too small or too large for a float."""
        logs, first = np.log(self.values), 0
        is_extreme = (abs(self.values) < np.finfo(float).smallest_normal) | (self.values == np.inf)
        for _, words in self._chunks() if is_extreme.any() else ():
            places = np.flatnonzero(is_extreme[first : first + len(words)])
            own = [words[place] for place in places.tolist()]
            known = {word: _log_of(word) for word in set(own)}
            logs[first + places], first = [known[word] for word in own], first + len(words)
        return logs

    def starts_line(self) -> Flags:
        """Whether each word is the first of its line."""
        lines = map(str.split, self._text.split("\n"))
        return np.array([not place for words in lines for place in range(len(words))], np.bool_)

    def require(self, is_valid: Flags, places: Integers, problem: Callable[[int], str]) -> None:
        """Raise for the first of some words that is not valid."""
        if not is_valid.all():
            first = int(np.argmin(is_valid))
            raise self.error(int(places[first]), problem(first))

    def require_length(self, length: float, what: str) -> None:
        """Raise unless the file has at least so many words."""
        if length > self.values.size:
            raise self.error(
                self.values.size,
                f"the file ends too soon for {what}; check that it is whole, and its sizes right",
            )

    def require_end(self, length: int, what: str, cure: str) -> None:
        """Raise if the file has more words."""
        if (extra := self.values.size - length) > 0:
            raise self.error(length, f"the file has {extra:,} more numbers after {what}; {cure}")

    def whole(self, places: Integers, low: int, high: int, what: Callable[[int], str]) -> Integers:
        """The words at some places, which must be whole numbers within limits."""
        values = self.values[places]
        self.require(
            (values >= low) & (values <= high) & (values == np.floor(values)),
            places,
            lambda i: (
                f"{what(i)} is {values[i]:.15g}, but must be a whole number from {low} to "
                f"{high:,}; correct it, or a size before it"
            ),
        )
        return values.astype(np.int64)

    def count(self, index: int, high: int, what: str) -> int:
        """One word that says how many of something there are."""
        self.require_length(index + 1, what)
        return int(self.whole(np.array([index]), 0, high, lambda _: what)[0])

    def _read(self, opener: Callable[..., Any]) -> str:
        """Read the text in chunks, since a small compressed file can unpack to any size."""
        chunks: list[str] = []
        # Bytes that are not text end up in a word that is not a number, which has a line.
        with opener(self._path, "rt", encoding="utf-8-sig", errors="replace") as file:
            try:
                while chunk := file.read(_CHUNK):
                    chunks.append(chunk)
                    n_bytes = _BYTES_PER_CHARACTER * _CHUNK * len(chunks)
                    require_memory(n_bytes, f"reading {self._path}", "use a smaller model")
            except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
                raise ValueError(
                    f"{self._path} cannot be read ({error}); check that it is whole, and that "
                    f"its name ends as its format requires"
                ) from error
        return "".join(chunks)

    def _take_heading(self, headings: tuple[str, ...]) -> str:
        word = _WORD.search(self._text)
        if word is None or word[0][:20].upper() not in headings:
            found = "is empty" if word is None else f"starts with {reprlib.repr(word[0])}"
            raise self.error(
                0,
                f"the file {found}, but must start with {' or '.join(headings)}; pass a model "
                f"in UTF-8, whose name ends in .gz, .bz2 or .xz if it is compressed",
            )
        self._text = self._text.replace(word[0], "0", 1)
        return word[0].upper()

    def _chunks(self) -> Iterator[tuple[int, list[str]]]:
        start = 0
        while start < len(self._text):
            space = _SPACE.search(self._text, start + _CHUNK)
            stop = space.end() if space else len(self._text)
            yield start, self._text[start:stop].split()
            start = stop

    def _parse(self) -> Floats:
        parts = [np.empty(0)]
        for _, words in self._chunks():
            rest = iter(words)
            try:
                parts.append(np.fromiter(map(float, rest), np.float64, len(words)))
            except ValueError:
                index = len(words) - len(list(rest)) - 1
                raise self.error(sum(map(len, parts)) + index, _complaint(words[index])) from None
        return np.concatenate(parts)


def _log_of(word: str) -> float:
    """The logarithm of a decimal of any size, or NaN if it has none."""
    try:
        return float(_DECIMALS.create_decimal(word).ln(_DECIMALS))
    except decimal.DecimalException:
        return math.nan


def _complaint(word: str) -> str:
    if word.startswith("#"):
        # To skip these would be to misread the one program that is known to write them.
        return (
            "a comment needs a line of its own; move it, unless pyAgrum wrote the file, since its "
            "tables are not in this format's order, with the last variable changing fastest"
        )
    return (
        f"{reprlib.repr(word)} is not a number; write numbers such as 0.25 or 1e-3, with spaces "
        f"between them, in UTF-8"
    )
