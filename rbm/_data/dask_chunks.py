"""A Dask array as a source of rows, of which only one chunk is in memory at a time."""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from .._linalg.arrays import Indices

# Smaller chunks are joined, or they would cut minibatches short and cost a task each.
_LEAST_ROWS, _ENOUGH_ENTRIES = 2048, 1 << 22


def as_dask_array(X: Any) -> Any:
    """A Dask array or DataFrame as an array, and None for anything else. It imports no Dask."""
    if hasattr(X, "to_dask_array"):
        return X.to_dask_array()
    module = sys.modules.get("dask.array")
    return X if module is not None and isinstance(X, module.Array) else None


class Chunks:
    """A matrix that can be indexed by rows. `check` vets each chunk as it is read."""

    def __init__(self, array: Any, check: Callable[[Any], Any], name: str) -> None:
        import dask  # an optional dependency, but the caller has it

        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        if array.ndim != 2 or not array.size:
            raise ValueError(
                f"{name} has shape {array.shape}; give a 2D array with rows and features"
            )
        least = min(_LEAST_ROWS, -(-_ENOUGH_ENTRIES // array.shape[1]))
        self.array, self.check = array.rechunk((_joined(array.chunks[0], least), -1)), check
        self.shape: tuple[int, int] = array.shape
        self.sizes: tuple[int, ...] = self.array.chunks[0]
        self._starts = np.cumsum([0, *self.sizes])
        self._held: dict[int, Any] = {}
        # Only its own client can read a persisted array, and that need not be the default one.
        distributed = sys.modules.get("distributed")
        futures = distributed.futures_of(array) if distributed else []
        self._scheduler = futures[0].client if futures else None
        # Optimising would drop the chunks that are futures already.
        (ready,) = [self.array] if futures else dask.optimize(self.array)
        self._graph = dict(ready.__dask_graph__())
        self._keys = [key for (key,) in ready.__dask_keys__()]

    def delayed(self, index: int) -> Any:
        """One chunk, with no more of the graph than it needs."""
        from dask.delayed import Delayed
        from dask.optimization import cull

        return Delayed(self._keys[index], cull(self._graph, [self._keys[index]])[0])

    def spans(self, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
        """Where each chunk starts and stops, in a random order."""
        for index in rng.permutation(len(self.sizes)):
            yield int(self._starts[index]), int(self._starts[index + 1])

    def __getitem__(self, rows: slice | Indices) -> Any:
        """Quick while successive requests stay within a chunk."""
        numbers = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        owners = np.searchsorted(self._starts, numbers, "right") - 1
        cuts = [0, *np.flatnonzero(np.diff(owners)) + 1, len(numbers)]
        pieces = [
            self._chunk(owners[start])[numbers[start:stop] - self._starts[owners[start]]]
            for start, stop in itertools.pairwise(cuts)
        ]
        if len(pieces) == 1:
            return pieces[0]
        return sparse.vstack(pieces, "csr") if sparse.issparse(pieces[0]) else np.vstack(pieces)

    def _chunk(self, index: int) -> Any:
        if index not in self._held:
            self._held.clear()
            self._held[index] = self.check(self.delayed(index).compute(scheduler=self._scheduler))
        return self._held[index]


def _joined(sizes: tuple[int, ...], least: int) -> tuple[int, ...]:
    """Neighbours joined until they have `least` rows; a short last one joins the one before."""
    joined = [0]
    for size in sizes:
        joined += [size] if joined[-1] >= least else [joined.pop() + size]
    if len(joined) > 1 and joined[-1] < least:
        joined += [joined.pop() + joined.pop()]
    return tuple(joined)
