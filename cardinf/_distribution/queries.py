"""What a distribution answers. Each query checks its arguments, and asks the engine."""

import math
from collections.abc import Iterable
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .. import _checks
from .._count.distribution import Count
from .._engine.batch import as_rows, restrict, row_numbers
from .._engine.divergence import kl_divergence
from .._engine.finite_difference import central_difference
from .._engine.log_marginals import log_marginals
from .._kernels.numerics.arrays import Floats
from .._kernels.numerics.random import key_from
from .._labels import matched, matched_mask, require_same_order
from .._potentials import Bounds, batch_shape_of, matched_rows, resolve_event
from .._runtime.floats import ignoring_float_errors
from .._runtime.memory import converted, require_memory
from .parameters import Parameters

RngLike: TypeAlias = (
    np.random.Generator | np.random.BitGenerator | np.random.SeedSequence | ArrayLike | None
)


class Cardinality(Parameters):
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

    __slots__ = ()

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
        return self._shaped(engine.log_share(restrict(engine.batch, counts, shape), wholes), shape)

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
        anchors = self._anchors_for(self._engine, shape)
        state_of = row_numbers(states.shape[:-1], shape)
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
