"""What a distribution holds: its checked arguments, and the engine for their broadcast rows."""

import math
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import _checks
from .._checks import Shape
from .._engine.batch import as_rows, make_batch, row_numbers
from .._engine.calibration import FROM_SIZES, calibrate, logit
from .._engine.engine import Engine
from .._kernels.common.rows import Cotangents
from .._kernels.numerics.arrays import Floats
from .._labels import Labels
from .._potentials import (
    Bounds,
    PotentialLike,
    batch_shape_of,
    labels_for,
    matched_rows,
    resolve_potential,
)
from .._runtime.floats import ignoring_float_errors
from .._runtime.memory import require_memory

Method: TypeAlias = Literal["auto", "chain"]


class Parameters:
    """The constructors and attributes of `Cardinality`."""

    __slots__ = (
        "_batch_shape",
        "_cached_engine",
        "_labels",
        "_logits",
        "_method",
        "_n",
        "_potential",
    )

    def __init__(
        self, logits: ArrayLike, potential: PotentialLike = None, *, method: Method = "auto"
    ) -> None:
        _checks.check_choice(method, "method", "auto", "chain")
        self._method, self._logits = method, _checks.check_logits(logits)
        self._n, shape = int(self._logits.shape[-1]), self._logits.shape[:-1]
        self._labels = labels = labels_for(logits, potential)
        potential = matched_rows(potential, labels) if labels else potential
        self._potential = resolve_potential(potential, self._n)
        own = batch_shape_of(self._potential)
        self._batch_shape = _checks.broadcast(logits=shape, potential=own) if own else shape
        self._cached_engine: Engine | None = None

    @classmethod
    @ignoring_float_errors
    def from_probabilities(
        cls, p: ArrayLike, potential: PotentialLike = None, *, method: Method = "auto"
    ) -> Self:
        """``Cardinality(logit(p), potential)``, for independent units with probabilities `p`.

        Parameters
        ----------
        p : array_like of shape (..., n)
            In [0, 1]; 0 and 1 fix a unit.
        potential, method
            As for `Cardinality`.

        Returns
        -------
        Cardinality

        Examples
        --------
        >>> import cardinf as ci
        >>> np.exp(ci.Cardinality.from_probabilities([0.1, 0.5, 0.9]).count_log_pmf())
        array([0.045, 0.455, 0.455, 0.045])
        """
        checked = _checks.check_probabilities(
            p, "p", "clip it, or pass log-odds to Cardinality itself"
        )
        labels = labels_for(p, potential)
        logits = logit(checked).astype(checked.dtype)
        return cls(logits, matched_rows(potential, labels), method=method)._labelled(labels)

    @classmethod
    @ignoring_float_errors
    def from_marginals(
        cls, target: ArrayLike, potential: PotentialLike = None, *, method: Method = "auto"
    ) -> Self:
        """Find the logits that give these marginals, to 1e-10 (1e-5 in float32).

        With the default potential this is the maximum-entropy, or conditional Poisson, design;
        `cardinf.stats.inclusion_probabilities` makes its target from the units' sizes. A steep
        potential may need logits that float32 cannot hold so finely. They are then float64.

        Parameters
        ----------
        target : array_like of shape (..., n)
            In [0, 1]; 0 and 1 fix a unit.
        potential
            As for `Cardinality`, but the default is exactly the sum of each row's targets, which
            must be a whole number up to floating-point rounding. For a sum of 2.5, pass
            ``between(2, 3)``.
        method
            As for `Cardinality`.

        Returns
        -------
        Cardinality

        Raises
        ------
        ValueError
            If no distribution over the allowed counts has these marginals.

        Examples
        --------
        >>> import cardinf as ci
        >>> ci.Cardinality.from_marginals([0.9, 0.6, 0.3, 0.2]).marginals()
        array([0.9, 0.6, 0.3, 0.2])
        """
        _checks.check_choice(method, "method", "auto", "chain")
        checked = _checks.check_probabilities(target, "target", FROM_SIZES)
        labels = labels_for(target, potential)
        resolved = resolve_potential(matched_rows(potential, labels), checked.shape[-1])
        return cls(*calibrate(checked, resolved, method), method=method)._labelled(labels)

    @property
    def logits(self) -> Floats:
        """The logits, as a read-only array that is not broadcast."""
        return self._logits.view()

    @property
    def potential(self) -> Bounds | Floats | None:
        """The potential: bounds, a read-only table (also for a callable), or None."""
        return (
            self._potential.view() if isinstance(self._potential, np.ndarray) else self._potential
        )

    @property
    def batch_shape(self) -> Shape:
        """The broadcast of the batch shapes of the logits and the potential."""
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        """``(n,)``."""
        return (self._n,)

    def __repr__(self) -> str:
        potential = "<table>" if isinstance(self._potential, np.ndarray) else repr(self._potential)
        return (
            f"Cardinality(<{self._logits.dtype} logits of shape {self._logits.shape}>, "
            f"{potential}, method={self._method!r})"
        )

    def __getstate__(self) -> tuple[Any, ...]:
        return self._logits, self._potential, self._method, *self._labels

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Parameters.__init__(self, *state[:2], method=state[2])
        self._labels = state[3:]

    def _labelled(self, labels: Labels) -> Self:
        self._labels = labels
        return self

    def _mirrored(self) -> Self:
        """The distribution of 1 - h, in float64."""
        potential = self._potential
        if isinstance(potential, Bounds):
            potential = Bounds(self._n - potential.high, self._n - potential.low)
        elif potential is not None:
            potential = potential[..., ::-1]
        return type(self)(-self._logits.astype(np.float64), potential, method=self._method)

    @property
    def _engine(self) -> Engine:
        if self._cached_engine is None:
            batch = make_batch(self._logits, self._potential, self._batch_shape)
            self._cached_engine = Engine(batch, self._batch_shape, self._method)
        return self._cached_engine

    def _with_cotangent(self, cotangent: ArrayLike) -> tuple[Engine, Cotangents, Shape]:
        values = _checks.check_cotangent(cotangent, self._n, self._logits.dtype)
        shape = _checks.broadcast(distribution=self._batch_shape, cotangent=values.shape[:-1])
        g = Cotangents(as_rows(values), row_numbers(values.shape[:-1], shape))
        return self._engine.broadcast_to(shape), g, shape

    def _anchors_for(self, engine: Engine, shape: Shape) -> Floats:
        if shape == self._batch_shape:
            return engine.anchors()
        require_memory(72 * math.prod(shape), "the broadcast rows")
        return engine.anchors()[row_numbers(self._batch_shape, shape)]

    def _shaped(
        self, rows: Floats, shape: Shape | None = None, dtype: DTypeLike | None = None
    ) -> Floats:
        """Give flat rows their batch shape and dtype; a single number becomes a NumPy scalar."""
        shape, dtype = self._batch_shape if shape is None else shape, dtype or self._logits.dtype
        if rows.dtype != dtype:
            rows = rows.astype(dtype)
        return rows.reshape(shape + rows.shape[1:]) if shape else rows[0]
