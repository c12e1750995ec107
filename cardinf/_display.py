"""Printing a result as a table, in a terminal and in a notebook."""

import html
import unicodedata
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np


class Table(NamedTuple):
    """Cells of text, with the header first."""

    lines: list[tuple[str, ...]]
    sides: str  # for each column, "<" or ">" as it is aligned
    n_more: int  # lines that are left out
    summary: str

    def text(self) -> str:
        """For a terminal."""
        widths = [max(map(_width_of, column)) for column in zip(*self.lines, strict=True)]
        rows = ("  ".join(map(_padded, line, widths, self.sides)).rstrip() for line in self.lines)
        return "\n".join([*rows, *_notes(self)])


class Displayed(ABC):
    """Prints as its table."""

    @abstractmethod
    def _table(self) -> Table:
        """What to print."""

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        (header, *lines), sides, *_ = table = self._table()

        def row(tag: str, line: tuple[str, ...]) -> str:
            styles = ("left" if side == "<" else "right" for side in sides)
            cells = (
                f'<{tag} style="text-align: {style}">{html.escape(cell)}</{tag}>'
                for cell, style in zip(line, styles, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        # The classes keep MathJax from reading dollar signs as formulas.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table><thead>{row("th", header)}</thead>'
            f"<tbody>{''.join(row('td', line) for line in lines)}</tbody></table>"
            f"<p>{'<br>'.join(map(html.escape, _notes(table)))}</p></div>"
        )


def text_of(label: Any) -> str:
    """A user's name or label on one line, with any control characters spelled out."""
    text = str(label.item() if isinstance(label, np.number) else label)
    return text if text.isprintable() else repr(text)


def _notes(table: Table) -> list[str]:
    return [f"and {table.n_more:,} more"] * bool(table.n_more) + table.summary.splitlines()


def _width_of(text: str) -> int:
    """In a terminal's columns."""
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(bool(unicodedata.combining(each)) for each in text)


def _padded(cell: str, width: int, side: str) -> str:
    space = " " * (width - _width_of(cell))
    return cell + space if side == "<" else space + cell
