"""The distribution: it checks and broadcasts its arguments, and hands the rows to the engine."""

import math
from collections.abc import Iterable
from typing import Any, Literal, Self, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _checks
from ._checks import Shape
from ._count.distribution import Count
from ._engine.batch import as_rows, make_batch, restrict, row_numbers
from ._engine.calibration import FROM_SIZES, calibrate, logit
from ._engine.divergence import kl_divergence
from ._engine.engine import Engine
from ._engine.finite_difference import central_difference
from ._engine.log_marginals import log_marginals
from ._kernels.common.rows import Cotangents
from ._kernels.numerics.arrays import Floats
from ._kernels.numerics.random import key_from
from ._labels import Labels, matched, matched_mask, require_same_order
from ._potentials import (
    Bounds,
    PotentialLike,
    batch_shape_of,
    labels_for,
    matched_rows,
    resolve_event,
    resolve_potential,
)
from ._runtime.floats import ignoring_float_errors
from ._runtime.memory import converted, require_memory

Method: TypeAlias = Literal["auto", "chain"]
RngLike: TypeAlias = (
    np.random.Generator | np.random.BitGenerator | np.random.SeedSequence | ArrayLike | None
)


class Cardinality:
    """Binary units with a potential on their count: p(h) ∝ exp(logits·h + f(Σh)).

    The arguments are copied and checked; nothing is inferred until asked. Queries are
    thread-safe and return fresh arrays. A row with no allowed state has a `log_partition` of
    -inf, and raises `InfeasibleError` in every other query. pandas input is matched by its labels.

    Parameters
    ----------
    logits : array_like of shape (..., n)
        float32 gives float32 results, and everything else float64. -inf fixes a unit off, and
        +inf fixes it on. A fixed unit adds nothing to logits·h, but counts in Σh.
    potential : Bounds, array_like of shape (..., n + 1), callable or None
        f, as bounds such as ``at_most(k)``; as a table of f(0), ..., f(n) with -inf for forbidden
        counts; as a function that is called once, with the counts as float64, and returns such a
        table; or None for f = 0. Its batch shape broadcasts with that of the logits.
    method : {"auto", "chain"}
        "chain" is forward-backward over cumulative counts, O(nk). "auto" gives the same answers
        in O(n), and falls back to the chain for any row where it cannot vouch for them.

    References
    ----------
    D. Tarlow et al., "Fast exact inference for recursive cardinality models", 2012.

    K. Swersky et al., "Cardinality restricted Boltzmann machines", 2012.

    Examples
    --------
    >>> import cardinf as ci
    >>> d = ci.Cardinality(np.log([1, 2, 7]), ci.exactly(2))
    >>> d.marginals() * 23
    array([ 9., 16., 21.])
    >>> d.sample(4, rng=0).sum(axis=-1)
    array([2., 2., 2., 2.])
    """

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
        >>> np.exp(Cardinality.from_probabilities([0.1, 0.5, 0.9]).count_log_pmf())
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
        >>> Cardinality.from_marginals([0.9, 0.6, 0.3, 0.2]).marginals()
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

    def log_partition(self) -> Floats:
        """log Z, the log of the sum of all states' weights.

        Returns
        -------
        ndarray of shape (...)
            -inf for a row with no allowed state.
        """
        return self._shaped(self._engine.log_partition())

    def marginals(self) -> Floats:
        """P(h_j = 1), which is also the gradient of log Z in the logits.

        Returns
        -------
        ndarray of shape (..., n)
        """
        return self._shaped(self._engine.solve("marginals"))

    def log_marginals(self) -> Floats:
        """log P(h_j = 1), with all its digits however small the marginal is.

        Returns
        -------
        ndarray of shape (..., n)

        Examples
        --------
        >>> import cardinf as ci
        >>> ci.Cardinality([0, -1000], ci.exactly(1)).log_marginals()[1:]
        array([-1000.])
        """
        return self._shaped(log_marginals(self._engine))

    def marginal_logits(self) -> Floats:
        """log(μ / (1 - μ)) for the marginals μ, with all its digits at both ends.

        Returns
        -------
        ndarray of shape (..., n)

        Examples
        --------
        >>> import cardinf as ci
        >>> ci.Cardinality([0, -1000], ci.exactly(1)).marginal_logits()
        array([ 1000., -1000.])
        """
        if_on = log_marginals(self._engine.widened())
        with np.errstate(over="ignore", under="ignore"):  # in float32
            return self._shaped(if_on - log_marginals(self._mirrored()._engine))

    def messages(self) -> Floats:
        """The log-odds that the potential and the other units send to each unit.

        marginals = expit(logits + messages). A message does not depend on the unit's own logit,
        and is infinite exactly where the rest forces the unit.

        Returns
        -------
        ndarray of shape (..., n)
        """
        return self._shaped(self._engine.solve("messages"))

    def max_messages(self) -> Floats:
        """As `messages`, with the best state in place of the sum. O(n log n) at most.

        Returns
        -------
        ndarray of shape (..., n)
        """
        return self._shaped(self._engine.max_messages())

    def count_log_pmf(self) -> Floats:
        """log P(Σh = c) for every c from 0 to n. O(n^1.5).

        Its exponential is the gradient of log Z in the potential's table.

        Returns
        -------
        ndarray of shape (..., n + 1)
        """
        return self._shaped(self._engine.count_log_pmf())

    def count_distribution(self) -> Count:
        """The distribution of Σh, with the methods of a frozen one in SciPy. O(n^1.5).

        Returns
        -------
        cardinf.stats.Count
            With this distribution's batch shape, and always in float64.

        Examples
        --------
        >>> import cardinf as ci
        >>> count = ci.Cardinality(np.zeros(4), ci.at_most(2)).count_distribution()
        >>> count.pmf([0, 1, 2, 3]) * 11
        array([1., 4., 6., 0.])
        """
        return Count(self._shaped(self._engine.widened().count_log_pmf(), dtype=np.float64))

    @ignoring_float_errors
    def count_log_prob(self, event: Bounds | ArrayLike) -> Floats:
        """log P(Σh in event), however deep in a tail; -inf if it is impossible.

        Parameters
        ----------
        event : Bounds or boolean array_like of shape (..., n + 1)
            The counts. Its batch shape broadcasts with the distribution's.

        Returns
        -------
        ndarray of shape (...)

        Examples
        --------
        >>> import cardinf as ci
        >>> print(ci.Cardinality(np.zeros(2000)).count_log_prob(ci.at_most(1)).round(6))
        -1378.692959
        """
        counts = resolve_event(matched_rows(event, self._labels), self._n)
        shape = _checks.broadcast(distribution=self._batch_shape, event=batch_shape_of(counts))
        engine = self._engine.widened()  # the two totals may cancel
        wholes, engine = self._anchors_for(engine, shape), engine.broadcast_to(shape)
        parts = engine.with_batch(restrict(engine.batch, counts, shape)).anchors(
            allow_infeasible=True
        )
        return self._shaped(engine.log_share(parts, wholes), shape)

    def sample(
        self,
        shape: SupportsIndex | Iterable[SupportsIndex] = (),
        *,
        rng: RngLike = None,
        dtype: DTypeLike | None = None,
    ) -> NDArray[Any]:
        """Draw exact, independent states.

        Parameters
        ----------
        shape : int or tuple of int
            How many draws of each row.
        rng : numpy.random.Generator, seed or None
            Anything that `numpy.random.default_rng` takes. One number is drawn from it.
        dtype : dtype, optional
            Of the zeros and ones; by default that of the other results.

        Returns
        -------
        ndarray of shape ``shape + (..., n)``
        """
        draws = _checks.check_shape(shape)
        own = self._logits.dtype
        dtype = own if dtype is None else _checks.check_state_dtype(dtype, own)
        n_states = (n_draws := math.prod(draws)) * math.prod(self._batch_shape)
        require_memory(
            n_states * (self._n * (dtype.itemsize + 1) + 1), "the sample", "draw fewer at a time"
        )
        states = self._engine.sample(n_draws, key_from(_checks.check_rng(rng)))
        return converted(states, dtype, "the sample").reshape((*draws, *self._batch_shape, self._n))

    def mode(self, *, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """A most probable state. Ties go to the lower count, then the lower index.

        Parameters
        ----------
        dtype : dtype, optional
            Of the zeros and ones; by default that of the other results.

        Returns
        -------
        ndarray of shape (..., n)
        """
        dtype = _checks.check_state_dtype(dtype, self._logits.dtype)
        require_memory(math.prod(self._batch_shape) * self._n * (dtype.itemsize + 1), "the mode")
        return self._engine.mode().astype(dtype, copy=False).reshape(*self._batch_shape, self._n)

    @ignoring_float_errors
    def log_prob(self, h: ArrayLike) -> Floats:
        """log p(h); -inf for a forbidden state.

        Parameters
        ----------
        h : array_like of shape (..., n)
            Zeros and ones. Its batch shape broadcasts with the distribution's.

        Returns
        -------
        ndarray of shape (...)
        """
        states = _checks.check_states(matched(h, self._labels, "h"), self._n)
        shape = _checks.broadcast(distribution=self._batch_shape, h=states.shape[:-1])
        anchors, state_of = (
            self._anchors_for(self._engine, shape),
            row_numbers(states.shape[:-1], shape),
        )
        engine = self._engine.broadcast_to(shape)
        return self._shaped(engine.log_prob(anchors, as_rows(states), state_of), shape)

    def entropy(self) -> Floats:
        """The entropy of the states, in nats.

        Returns
        -------
        ndarray of shape (...)
        """
        return self._shaped(self._engine.solve("entropies", 1)[:, 0])

    @ignoring_float_errors
    def kl_divergence(self, other: "Cardinality") -> Floats:
        """KL(self ‖ other) in nats; inf exactly when self allows a state that other forbids.

        It costs about as much as `messages` and `count_log_pmf` together.

        Parameters
        ----------
        other : Cardinality
            Over the same units. The batch shapes broadcast.

        Returns
        -------
        ndarray of shape (...)
        """
        if not isinstance(other, Cardinality):
            raise ValueError(
                f"other must be a Cardinality, not {type(other).__name__}; wrap its logits in one"
            )
        _checks.require_same_units(self._n, other._n)
        require_same_order(self._labels, other._labels)
        shape = _checks.broadcast(distribution=self._batch_shape, other=other._batch_shape)
        self._engine.require_feasible()
        other._engine.require_feasible()
        divergence = kl_divergence(
            self._engine.broadcast_to(shape), other._engine.broadcast_to(shape)
        )
        return self._shaped(
            divergence, shape, np.promote_types(self._logits.dtype, other._logits.dtype)
        )

    def covariance(self, index: ArrayLike | slice | None = None) -> Floats:
        """The covariance of m units. O(n + m²).

        Parameters
        ----------
        index : array_like of int, boolean mask or slice, optional
            The units; all by default.

        Returns
        -------
        ndarray of shape (..., m, m)
        """
        units = _checks.check_index(matched_mask(index, self._labels), self._n)
        return self._shaped(self._engine.covariance(units))

    @ignoring_float_errors
    def marginals_vjp(
        self,
        cotangent: ArrayLike,
        *,
        wrt: Literal["logits", "potential"] = "logits",
        scheme: Literal["analytic", "finite_difference"] = "analytic",
        step: float | None = None,
    ) -> Floats:
        """For each row, the gradient of Σ cotangent·marginals.

        In the logits this is Cov·cotangent, the Hessian-vector product of log Z. Its error is small
        beside Σ|cotangent|·μ(1 - μ), for the marginals μ.

        Parameters
        ----------
        cotangent : array_like of shape (..., n)
            It broadcasts with the marginals, and may have extra leading axes.
        wrt : {"logits", "potential"}
            The result's last axis is n for the logits, and n + 1 for the potential's table.
        scheme : {"analytic", "finite_difference"}
            The second is (μ(x + εg) - μ(x - εg)) / 2ε, as in Swersky et al. (2012), in float64.
            It is approximate, and for the logits only.
        step : float, optional
            ε. By default it is scaled to each row's logits and cotangent.

        Returns
        -------
        ndarray of shape (..., n) or (..., n + 1)

        Examples
        --------
        >>> import cardinf as ci
        >>> ci.Cardinality([0, 0], ci.exactly(1)).marginals_vjp([1, 0])
        array([ 0.25, -0.25])
        """
        _checks.check_gradient_options(wrt, scheme, step)
        engine, g, shape = self._with_cotangent(matched(cotangent, self._labels, "cotangent"))
        if scheme == "finite_difference":
            return self._shaped(central_difference(engine, g, step), shape)
        if wrt == "logits":
            return self._shaped(engine.solve("logit_gradients", g=g), shape)
        return self._shaped(engine.solve("potential_gradients", self._n + 1, g), shape)

    def __repr__(self) -> str:
        potential = "<table>" if isinstance(self._potential, np.ndarray) else repr(self._potential)
        return (
            f"Cardinality(<{self._logits.dtype} logits of shape {self._logits.shape}>, "
            f"{potential}, method={self._method!r})"
        )

    def __getstate__(self) -> tuple[Any, ...]:
        return self._logits, self._potential, self._method, *self._labels

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Cardinality.__init__(self, *state[:2], method=state[2])
        self._labels = state[3:]

    def _labelled(self, labels: Labels) -> Self:
        self._labels = labels
        return self

    def _mirrored(self) -> "Cardinality":
        """The distribution of 1 - h, in float64."""
        potential = self._potential
        if isinstance(potential, Bounds):
            potential = Bounds(self._n - potential.high, self._n - potential.low)
        elif potential is not None:
            potential = potential[..., ::-1]
        return Cardinality(-self._logits.astype(np.float64), potential, method=self._method)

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
