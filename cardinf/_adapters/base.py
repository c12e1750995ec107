"""What the torch, JAX and Dask distributions share: their checks, and their queries by name.

Values are not checked here, since they may be traced or lazy.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, Generic, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Shape
from .._labels import Labels, matched, matched_mask, require_same_order
from .._potentials import (
    Bounds,
    labels_for,
    matched_rows,
    nearest_counts,
    require_table,
    resolve_event,
    resolve_potential,
)
from .operands import (
    NO_LIMIT,
    UNSOUND,
    Array,
    Backend,
    Operands,
    TorchMethod,
    dense_table,
    pack,
    pair_up,
)
from .queries import QUERIES


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a missing package into an error that names the command to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        cure = f'in a clone of cardinf, run: pip install ".[{extra}]"'
        message = f"cardinf.{extra} needs {error.name}; {cure}"
        raise ModuleNotFoundError(message, name=error.name) from error


def batch_shape_of(**parts: Any) -> Shape:
    """The broadcast of some operands' batch axes."""
    shapes = {name: tuple(part.shape[:-1]) for name, part in parts.items() if part is not None}
    rank = max(map(len, shapes.values()))
    result: list[int] = []
    for lengths in zip(*[(1,) * (rank - len(s)) + s for s in shapes.values()], strict=True):
        others = [length for length in lengths if length != 1] or [1]
        if any(length != others[0] for length in others):
            _checks.broadcast(**shapes)  # raises; NumPy cannot take symbolic lengths otherwise
        result.append(others[0])
    return tuple(result)


class Adapter(Generic[Array]):
    """A cardinality distribution over another library's arrays."""

    _backend: Backend
    _method: TorchMethod
    _operands: Operands[Any]
    _methods: tuple[str, ...] = "auto", "chain", "tensor"
    _most = NO_LIMIT  # an upper bound that is known without reading an array
    _labels: Labels = ()

    def __repr__(self) -> str:
        logits = self._operands.logits
        name = f"{self._module}.{type(self).__name__}"
        return f"{name}(<{logits.dtype} logits of shape {tuple(logits.shape)}>)"

    @property
    def _module(self) -> str:
        return type(self).__module__.partition("._")[0]

    def _is_native(self, value: Any) -> bool:
        raise NotImplementedError

    def _convert(self, value: Any) -> Any:
        """NumPy or native data as a native array beside the logits."""
        raise NotImplementedError

    def _ask(self, name: str, argument: Any = None) -> Array:
        raise NotImplementedError

    def _counts_for_callable(self, n: int) -> Any:
        return np.arange(n + 1.0)

    def _adopt(self, value: Any) -> Any:
        """Other data as a native array, where it could not be checked as it is."""
        return value

    def _integers(self, value: Any) -> Any:
        """An integer or a native array, as the library's integers beside the logits."""
        raise NotImplementedError

    @classmethod
    def _labelled_like(cls, source: Any, logits: Any, potential: Any, **options: Any) -> Self:
        """A distribution of logits that were computed from an array which may have labels."""
        labels = labels_for(source, potential)
        distribution = cls(logits, matched_rows(potential, labels), **options)  # type: ignore[call-arg]
        distribution._labels = labels
        return distribution

    def _set_up(self, logits: Any, potential: Any, method: TorchMethod, labels: Labels) -> None:
        _checks.check_choice(method, "method", *self._methods)
        _checks.require_unit_axis(logits, "logits")
        self._method, self._operands, n = method, Operands(logits), logits.shape[-1]
        self._labels, potential = labels, matched_rows(potential, labels)
        if callable(potential):
            potential = potential(self._counts_for_callable(n))
        if isinstance(potential, Bounds):
            self._operands = Operands(logits, None, self._convert_bounds(potential))
            self._most = min(potential.high, n) if isinstance(potential.high, int) else NO_LIMIT
        elif potential is not None and self._is_native(potential := self._adopt(potential)):
            require_table(potential, n, "potential")
            self._operands = Operands(logits, self._convert(potential))
        elif potential is not None:
            self._operands = Operands(logits, self._convert(resolve_potential(potential, n)))
        self._batch_shape_with()

    def _convert_bounds(self, bounds: Bounds) -> Any:
        xp, low, high = self._backend.xp, bounds.low, bounds.high
        if isinstance(low, int) and isinstance(high, int):
            return xp.stack([self._integers(min(max(end, -1), NO_LIMIT)) for end in (low, high)])
        low, high = self._convert_end(low), self._convert_end(high)
        return pair_up(xp, xp.where((low > high) & (low > 0), UNSOUND, low), high)

    def _convert_end(self, end: Any) -> Any:
        """One bound for each row. A fraction cannot be refused here, so it is marked."""
        if isinstance(end, int):
            return self._integers(min(max(end, -1), NO_LIMIT))
        if not self._is_native(end := self._adopt(end)):
            return self._convert(np.clip(end, -1, NO_LIMIT))
        if "float" not in str(end.dtype):
            return self._integers(end).clip(-1, NO_LIMIT)
        xp = self._backend.xp
        wide = self._backend.widened(end).clip(-NO_LIMIT, NO_LIMIT)
        nearest, is_whole = nearest_counts(xp, wide, float(xp.finfo(end.dtype).eps))
        return self._integers(xp.where(is_whole, nearest.clip(min=-1), UNSOUND))

    @property
    def _n(self) -> int:
        n: int = self._operands.logits.shape[-1]
        return n

    def _most_for(self, name: str) -> int:
        """The gradient of a divergence asks about the other distribution too."""
        return self._most if QUERIES[name].other is None else NO_LIMIT

    def _batch_shape_with(self, **argument: Any) -> Shape:
        logits, table, bounds, _ = self._operands
        potential = bounds if table is None else table
        return batch_shape_of(logits=logits, potential=potential, **argument)

    def _per_unit(self, value: Any, name: str) -> Any:
        if not self._is_native(value := self._adopt(matched(value, self._labels, name))):
            value = _checks.as_real_array(value, name)
            if not value.dtype.isnative or value.itemsize > 8:  # only NumPy has these
                value = value.astype(_checks.result_dtype(value))
        array = _checks.spread_over_units(self._convert(value), self._n, name, self._backend.xp)
        self._batch_shape_with(**{name: array})
        return array

    def _shape_draws(self, draws: Any, shape: Shape) -> Array:
        """From (..., draws, n) to the draws' own shape in front."""
        moved = draws[None].swapaxes(0, -2)[..., 0, :]  # torch cannot map `moveaxis`
        shaped: Array = moved.reshape((*shape, *moved.shape[1:]))
        return shaped

    @property
    def logits(self) -> Array:
        """The logits, not broadcast."""
        logits: Array = self._operands.logits
        return logits

    def log_partition(self) -> Array:
        """log Z, the log of the sum of all states' weights.

        Returns
        -------
        array of shape (...)
            -inf for a row with no allowed state.
        """
        return self._ask("log_partition")

    def marginals(self) -> Array:
        """P(h_j = 1). Like a sigmoid, one that is returned as exactly 0 or 1 passes no gradient.

        Returns
        -------
        array of shape (..., n)
        """
        return self._ask("marginals")

    def log_marginals(self) -> Array:
        """log P(h_j = 1). It and its gradient are right however small the marginal is.

        Returns
        -------
        array of shape (..., n)
        """
        return self._ask("log_marginals")

    def marginal_logits(self) -> Array:
        """log(μ / (1 - μ)) for the marginals μ. It and its gradient are right at both ends.

        Returns
        -------
        array of shape (..., n)
            The input for a cross-entropy that takes logits.
        """
        return self._ask("marginal_logits")

    def messages(self) -> Array:
        """The log-odds that the potential and the other units send to each unit.

        Returns
        -------
        array of shape (..., n)
            It has no gradient.
        """
        return self._ask("messages")

    def max_messages(self) -> Array:
        """As `messages`, with the best state in place of the sum.

        Returns
        -------
        array of shape (..., n)
            It has no gradient.
        """
        return self._ask("max_messages")

    def count_log_pmf(self) -> Array:
        """log P(Σh = c) for every c from 0 to n.

        Returns
        -------
        array of shape (..., n + 1)
        """
        return self._ask("count_log_pmf")

    def count_log_prob(self, event: Any) -> Array:
        """log P(Σh in event), however deep in a tail; -inf if it is impossible.

        Parameters
        ----------
        event : Bounds or boolean array of shape (..., n + 1)
            The counts. Its batch shape broadcasts with the distribution's.

        Returns
        -------
        array of shape (...)
        """
        if isinstance(event := matched_rows(event, self._labels), Bounds):
            self._batch_shape_with(event=(pairs := self._convert_bounds(event)))
            return self._ask("bounds_log_prob", pairs)
        if not self._is_native(event := self._adopt(event)):
            event = resolve_event(event, self._n)
        elif not _checks.is_boolean(event) or tuple(event.shape[-1:]) != (self._n + 1,):
            raise ValueError(
                f"event must be a Bounds, or a boolean table over the counts 0..{self._n}"
            )
        self._batch_shape_with(event=(event := self._convert(event)))
        return self._ask("count_log_prob", event)

    def log_prob(self, h: Any) -> Array:
        """log p(h); -inf for a forbidden state.

        Parameters
        ----------
        h : array of shape (..., n)
            Zeros and ones. Its batch shape broadcasts with the distribution's.

        Returns
        -------
        array of shape (...)
        """
        return self._ask("log_prob", self._per_unit(h, "h"))

    def entropy(self) -> Array:
        """The entropy of the states, in nats.

        Returns
        -------
        array of shape (...)
        """
        return self._ask("entropy")

    def kl_divergence(self, other: Self) -> Array:
        """KL(self ‖ other) in nats; inf exactly when self allows a state that other forbids.

        Parameters
        ----------
        other : Cardinality
            Of the same class, and over the same units. The batch shapes broadcast.

        Returns
        -------
        array of shape (...)
        """
        if not isinstance(other, Adapter) or other._backend.xp is not self._backend.xp:
            raise ValueError(
                f"other must be a {self._module}.Cardinality too; wrap its logits in one"
            )
        _checks.require_same_units(self._n, other._n)
        require_same_order(self._labels, other._labels)
        table = dense_table(other._backend, other._operands)
        packed = self._convert(pack(self._backend.xp, other._operands.logits, table))
        self._batch_shape_with(other=packed)
        return self._ask(
            "kl_to_bounds" if other._operands.table is None else "kl_divergence", packed
        )

    def covariance(self, index: ArrayLike | slice | None = None) -> Array:
        """The covariance of m units. It has no gradient.

        Parameters
        ----------
        index : array_like of int, boolean mask or slice, optional
            The units; all by default.

        Returns
        -------
        array of shape (..., m, m)
        """
        return self._ask("covariance", self._convert_index(matched_mask(index, self._labels)))

    def _convert_index(self, index: Any) -> Any:
        return self._convert(_checks.check_index(index, self._n))

    def marginals_vjp(
        self, cotangent: Any, *, wrt: Literal["logits", "potential"] = "logits"
    ) -> Array:
        """For each row, the gradient of Σ cotangent·marginals in the logits or the table.

        Parameters
        ----------
        cotangent : array of shape (..., n)
            It broadcasts with the marginals.
        wrt : {"logits", "potential"}
            The result's last axis is n for the logits, and n + 1 for the potential's table.

        Returns
        -------
        array of shape (..., n) or (..., n + 1)
        """
        _checks.check_choice(wrt, "wrt", "logits", "potential")
        name = "vjp_in_logits" if wrt == "logits" else "vjp_in_table"
        return self._ask(name, self._per_unit(cotangent, "cotangent"))


class ShapedAdapter(Adapter[Array]):
    """For a library without a distribution class of its own to hold the shapes."""

    @property
    def batch_shape(self) -> Shape:
        """The broadcast of the batch shapes of the logits and the potential."""
        return self._batch_shape_with()

    @property
    def event_shape(self) -> Shape:
        """``(n,)``."""
        return (self._n,)
