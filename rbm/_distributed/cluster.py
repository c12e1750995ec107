"""Shards of the data on Dask workers, and pure tasks over them that survive the loss of one."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cardinf._runtime.floats import ignoring_float_errors

from .._data.dask_chunks import Chunks
from .._data.rows import Rows, interleaved_rows
from .._linalg.arrays import Indices

Result = TypeVar("Result")

_ATTEMPTS = 4
_PATIENCE = 60.0  # seconds without any worker
_POLL = 1.0


class ClusterError(RuntimeError):
    """The workers could not finish."""


class Assignment(NamedTuple):
    """``function(rows of the shard, shared, *arguments)``, on a slot's worker if that is alive."""

    slot: int
    shard: int
    arguments: tuple[Any, ...] = ()


@contextlib.contextmanager
def sharded(data: Rows, client: Any) -> Iterator[Rows]:
    """The rows with their shards on the client's workers, or as they are without a client."""
    if client is None:
        yield data
        return
    if not all(hasattr(client, name) for name in ("submit", "scatter", "nthreads")):
        raise TypeError(
            f"client must be a dask.distributed.Client or None, not {client!r}; "
            f'to install Dask, in a clone of cardinf run: pip install ".[dask]"'
        )
    with contextlib.closing(Cluster(client, data.root)) as cluster:
        yield replace(data, cluster=cluster)


class Cluster:
    """One fit's use of a client. There is a slot for each worker that it had at the start.

    An array in memory is dealt out once, a shard to a slot. A Dask array's shards are its chunks,
    and a slot holds only the one that it is working on, unless the caller has persisted them.
    """

    def __init__(self, client: Any, source: Any) -> None:
        self._client, self._source = client, source
        self._workers: list[str] = self._live_workers()
        self.n_slots = len(self._workers)
        if isinstance(source, Chunks):
            self.sizes = source.sizes
        else:
            n_shards = min(self.n_slots, n_rows := source.shape[0])
            self.sizes = tuple((n_rows + i) // n_shards for i in range(n_shards))
        self._held: dict[int, Any] = {}

    def each(self, data: Rows, function: Callable[[Rows], Result]) -> Iterator[Result]:
        """The function's result for each shard, in order."""
        for first in range(0, len(self.sizes), self.n_slots):
            shards = range(first, min(first + self.n_slots, len(self.sizes)))
            yield from self.run(
                data, _call, function, [Assignment(*pair) for pair in enumerate(shards)]
            )

    def run(
        self, data: Rows, function: Callable[..., Result], shared: Any, tasks: Sequence[Assignment]
    ) -> list[Result]:
        """Run tasks side by side. They are pure, so a repeat after a loss changes nothing."""
        import dask
        from distributed import KilledWorker

        payload = function, shared, data.over(None), getattr(self._source, "check", None)
        for _ in range(_ATTEMPTS):
            try:
                # Parameters travel in the tasks, where the scheduler keeps them safe from a loss.
                with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
                    return self._attempt(data, payload, tasks)
            except (CancelledError, KilledWorker, ConnectionError, _TransferError) as error:
                cause = error
                self._held.clear()
        raise ClusterError(
            f"workers were lost {_ATTEMPTS} times over one step ({cause!r}); if they ran out of "
            f"memory, use smaller chunks"
        ) from cause

    def close(self) -> None:
        """Let the workers drop their shards."""
        self._held.clear()

    def _attempt(self, data: Rows, payload: Any, tasks: Sequence[Assignment]) -> list[Any]:
        self._replace_the_lost()
        if isinstance(self._source, Chunks):
            self._held = {t.shard: self._held[t.shard] for t in tasks if t.shard in self._held}
        futures = []
        for slot, shard, arguments in tasks:
            place = {"workers": [self._workers[slot]], "allow_other_workers": True}
            if shard not in self._held or self._held[shard].status in ("lost", "cancelled"):
                self._held[shard] = self._load(shard, place)
            weights = None if data.weights is None else data.weights[self._rows_of(shard)]
            job = _Job(*payload, weights, arguments)
            futures.append(self._client.submit(job, self._held[shard], pure=False, **place))
        self._wait(futures)
        results: list[Any] = self._client.gather(futures)
        return results

    def _rows_of(self, shard: int) -> slice | Indices:
        start, n_rows = sum(self.sizes[:shard]), sum(self.sizes)
        if isinstance(self._source, Chunks):
            return slice(start, start + self.sizes[shard])
        return np.sort(interleaved_rows(n_rows, start, start + self.sizes[shard]))

    def _load(self, shard: int, place: dict[str, Any]) -> Any:
        if isinstance(self._source, Chunks):
            return self._client.compute(self._source.delayed(shard), **place)
        rows = self._source[self._rows_of(shard)]
        try:
            return self._client.scatter([rows], workers=place["workers"], hash=False)[0]
        except (OSError, KeyError) as error:  # the worker has gone since it was listed
            raise _TransferError from error

    def _wait(self, futures: list[Any]) -> None:
        """Dask itself would wait for ever for a worker to come back."""
        for future in futures:
            while not future.done():
                try:
                    future.exception(_POLL)
                except TimeoutError:
                    self._live_workers()

    def _replace_the_lost(self) -> None:
        live = self._live_workers()
        spare = itertools.chain((w for w in live if w not in self._workers), itertools.cycle(live))
        self._workers = [worker if worker in live else next(spare) for worker in self._workers]

    def _live_workers(self) -> list[str]:
        deadline = time.monotonic() + _PATIENCE
        while not (workers := self._client.nthreads()):
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"the cluster has had no worker for {_PATIENCE:.0f} s; start some, and call "
                    f"client.wait_for_workers(n) before fitting"
                )
            time.sleep(_POLL / 10)
        return sorted(workers)


class _TransferError(Exception):
    """Data could not be sent to a worker."""


class _Job:
    """A task as one callable, whose parts Dask does not search for keys or collections."""

    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    @ignoring_float_errors
    def __call__(self, shard: Any) -> Any:
        function, shared, reader, check, weights, arguments = self._parts
        rows = reader.over(shard if check is None else check(shard), weights)
        return function(rows, shared, *arguments)


def _call(rows: Rows, function: Callable[[Rows], Result]) -> Result:
    return function(rows)
