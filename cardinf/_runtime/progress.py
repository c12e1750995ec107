"""The progress bar of both packages."""

from collections.abc import Iterable, Iterator
from typing import Any, Self, TypeVar

Item = TypeVar("Item")


class Bar:
    """A tqdm bar that starts once the first step is done, since that one may wait for the compiler.

    It takes tqdm's keyword arguments.
    """

    def __init__(self, description: str, total: float, **options: Any) -> None:
        self._options: dict[str, Any] = {"desc": description, "total": total, **options}
        self._bar: Any = None
        self.note = ""  # shown after the bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, amount: float = 1) -> None:
        """Count work that has been done."""
        if self._bar is None:
            from tqdm import tqdm  # slow to import

            self._bar = tqdm(initial=amount, postfix=self.note or None, **self._options)
        else:
            self._bar.set_postfix_str(self.note, refresh=False)
            self._bar.update(amount)

    def track(self, items: Iterable[Item]) -> Iterator[Item]:
        """Advance by one after each item."""
        for item in items:
            yield item
            self.advance()
