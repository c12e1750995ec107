"""Lazy inference over Dask arrays that are chunked by rows."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._adapters.base import needing

with needing("dask"):
    import dask.array as da

from . import _checks, _distribution
from ._adapters import host
from ._adapters.base import ShapedAdapter
from ._adapters.operands import Backend, Operands, Request, aligned, distribution
from ._checks import InfeasibleError, Shape
from ._distribution import Method, RngLike
from ._kernels.numerics.arrays import Integers
from ._kernels.numerics.random import key_from, skip_rows
from ._potentials import Bounds, labels_for
from ._runtime.memory import allocate

__all__ = ["Cardinality"]

_Answer = Callable[[Operands[NDArray[Any]], Integers], NDArray[Any]]


def _as_rows(value: Any, name: str) -> Any:
    """A Dask array with whole rows in each chunk."""
    if not isinstance(value, da.Array):
        array = _checks.as_real_array(value, name)
        return da.from_array(array, ("auto",) * (array.ndim - 1) + (-1,) * bool(array.ndim))
    if value.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}; convert it to float")
    if np.isnan(value.shape).any():
        raise ValueError(f"{name} has chunks of unknown size; call its compute_chunk_sizes() first")
    return value.rechunk({value.ndim - 1: -1}) if value.ndim else value


class Cardinality(ShapedAdapter[Any]):
    """p(h) ∝ exp(logits·h + f(Σh)), with the queries of `cardinf.Cardinality` as Dask arrays.

    Shapes are checked at once, and values when a result is computed. No result, seeded draws
    included, depends on the chunking.

    Parameters
    ----------
    logits : Dask array or array_like of shape (..., n)
        Chunks along the last axis are joined.
    potential : Bounds, Dask array or array_like of shape (..., n + 1), callable or None
        A table may be lazy, and bounds may not.
    method : {"auto", "chain"}
        As for `cardinf.Cardinality`.

    Examples
    --------
    >>> import cardinf as ci
    >>> d = Cardinality(da.zeros((1000, 4), chunks=(100, 4)), ci.exactly(1))
    >>> d.marginals().mean(axis=0).compute()
    array([0.25, 0.25, 0.25, 0.25])
    """

    _methods = "auto", "chain"

    def __init__(self, logits: Any, potential: Any = None, *, method: Method = "auto") -> None:
        rows = _as_rows(logits, "logits")
        labels = labels_for(logits, potential)
        self._set_up(rows.astype(_checks.result_dtype(rows)), potential, method, labels)

    @classmethod
    def from_probabilities(cls, p: Any, potential: Any = None, *, method: Method = "auto") -> Self:
        """``Cardinality(logit(p), potential)``, for independent units with probabilities `p`.

        Parameters
        ----------
        p : array of shape (..., n)
            In [0, 1]; 0 and 1 fix a unit.
        potential, method
            As for `Cardinality`.

        Returns
        -------
        Cardinality
        """
        rows = _as_rows(p, "p")
        meta = np.empty((0,) * rows.ndim, _checks.result_dtype(rows))
        return cls._labelled_like(
            p, rows.map_blocks(_logits_of, meta=meta), potential, method=method
        )

    def mode(self, *, dtype: DTypeLike | None = None) -> Any:
        """A most probable state. Ties go to the lower count, then the lower index.

        Parameters
        ----------
        dtype : dtype, optional
            As for `cardinf.Cardinality.mode`.

        Returns
        -------
        dask.array.Array of shape (..., n)
        """
        return self._ask("mode").astype(_checks.check_state_dtype(dtype, self.logits.dtype))

    def sample(
        self,
        shape: SupportsIndex | Iterable[SupportsIndex] = (),
        *,
        rng: RngLike = None,
        dtype: DTypeLike | None = None,
    ) -> Any:
        """Draw exact, independent states.

        A chunk of the result holds all the draws of its rows.

        Parameters
        ----------
        shape, rng, dtype
            As for `cardinf.Cardinality.sample`. One number is drawn from `rng`, at once.

        Returns
        -------
        dask.array.Array of shape ``shape + (..., n)``
        """
        draws = _checks.check_shape(shape)
        dtype = _checks.check_state_dtype(dtype, self.logits.dtype)
        key = key_from(_checks.check_rng(rng))
        request = Request("sample", self._method, True, math.prod(draws))
        states = self._map(partial(_draw, request, key), request, None, np.uint8)
        return self._shape_draws(states, draws).astype(dtype)

    @property
    def _backend(self) -> Backend:  # type: ignore[override]
        return Backend(np, lambda *_: None, lambda logits: np.arange(logits.shape[-1] + 1))

    def _is_native(self, value: Any) -> bool:
        return isinstance(value, da.Array)

    def _convert(self, value: Any) -> Any:
        return _as_rows(value, "an argument")

    def _convert_bounds(self, bounds: Bounds) -> Any:
        ends = np.broadcast_arrays((bounds := bounds._read()).low, bounds.high)
        return self._convert(np.stack(ends, -1).clip(min=-1))

    def _ask(self, name: str, argument: Any = None) -> Any:
        request = Request(name, self._method, strict=True)
        return self._map(partial(_answer, request), request, argument, self.logits.dtype)

    def _map(self, answer: _Answer, request: Request, argument: Any, dtype: DTypeLike) -> Any:
        operands = aligned(self._operands.with_argument(argument))
        present = {field: part for field, part in operands._asdict().items() if part is not None}
        batch, row = self._batch_shape_with(argument=argument), host.row_shape(request, operands)
        axes = {f"out{i}": length for i, length in enumerate(row)}
        return da.apply_gufunc(
            partial(_on_chunk, answer, tuple(present), batch),
            f"(),{','.join(f'({field})' for field in present)}->({','.join(axes)})",
            _row_numbers(batch, operands.logits),
            *present.values(),
            output_sizes=axes,
            allow_rechunk=True,
            meta=np.empty((0,) * (len(batch) + len(row)), dtype),
        )


def _logits_of(p: NDArray[Any]) -> NDArray[Any]:
    return _distribution.Cardinality.from_probabilities(p).logits


def _row_numbers(batch: Shape, logits: Any) -> Any:
    """Each row's flat index in the batch."""
    numbers = da.zeros((), dtype=np.int64)
    for length, own, chunks in zip(batch, logits.shape, logits.chunks, strict=False):
        axis = da.arange(length, chunks=(chunks if own == length else length,), dtype=np.int64)
        numbers = numbers[..., None] * length + axis
    return numbers


def _on_chunk(
    answer: _Answer, fields: tuple[str, ...], batch: Shape, rows: Integers, *parts: NDArray[Any]
) -> NDArray[Any]:
    try:
        return answer(Operands(**dict(zip(fields, parts, strict=True))), np.asarray(rows))
    except ValueError as error:
        if type(error) not in (ValueError, InfeasibleError) or not np.size(rows):
            raise
        first = tuple(map(int, np.unravel_index(np.min(rows), batch)))
        raise type(error)(f"counting from the chunk that starts at row {first}: {error}") from None


def _answer(request: Request, operands: Operands[NDArray[Any]], _: Integers) -> NDArray[Any]:
    return host.answer(request, operands)


def _draw(
    request: Request, key: np.uint64, operands: Operands[NDArray[Any]], rows: Integers
) -> NDArray[Any]:
    """Give each row the random stream that it has in the whole batch."""
    engine, flat = distribution(operands, request.method)._engine, rows.reshape(-1)
    out = allocate(
        (flat.size, request.size, engine.n), np.uint8, "the sample", "use smaller chunks"
    )
    for run in np.split(np.arange(flat.size), np.flatnonzero(np.diff(flat) != 1) + 1):
        if run.size:
            draws = engine.select(run).sample(request.size, skip_rows(key, int(flat[run[0]])))
            out[run] = draws.swapaxes(0, 1)
    return out.reshape(*rows.shape, *out.shape[1:])
