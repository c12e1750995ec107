"""The distribution, as a pytree."""

import math
from collections.abc import Iterable
from typing import Any, Self, SupportsIndex

import jax
import jax.numpy as jnp

from .. import _checks
from .._adapters import edges
from .._adapters.base import ShapedAdapter
from .._adapters.operands import Backend, Request, TensorMethod
from .._potentials import Bounds, labels_for
from . import _ops


def _as_floats(value: Any, name: str) -> jax.Array:
    if not isinstance(value, jax.Array):
        array = _checks.as_real_array(value, name)
        value = array.astype(_checks.result_dtype(array))
    if jnp.iscomplexobj(value):
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}; convert it to float")
    return jnp.asarray(value, None if jnp.issubdtype(value.dtype, jnp.floating) else float)


@jax.tree_util.register_pytree_node_class
class Cardinality(ShapedAdapter[jax.Array]):
    """p(h) ∝ exp(logits·h + f(Σh)), as a pytree with the queries of `cardinf.Cardinality`.

    Results have the dtype of the logits, and half precision is computed in float32. A row with no
    allowed state has a `log_partition` of -inf. Its other queries raise `InfeasibleError`, and when
    they are traced give NaN, as all its gradients do. NaN stays within its row.

    Parameters
    ----------
    logits : array of shape (..., n)
        -inf fixes a unit off, and +inf on.
    potential : Bounds, array of shape (..., n + 1), callable or None
        Tables and bounds may be traced. A callable gets the counts as a NumPy array.
    method : {"auto", "chain", "tensor"}
        "tensor" computes in JAX's own operations, on the logits' device. "auto" does so off the
        CPU and for export, wherever it can, and otherwise calls the kernels of
        `cardinf.Cardinality`, as "chain" always does.

    Examples
    --------
    >>> import cardinf as ci
    >>> jax.grad(lambda x: Cardinality(x, ci.exactly(1)).log_partition())(jnp.zeros(4)).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    _odds: jax.Array | None = None  # see `edges`

    def __init__(
        self, logits: Any, potential: Any = None, *, method: TensorMethod = "auto"
    ) -> None:
        self._set_up(_as_floats(logits, "logits"), potential, method, labels_for(logits, potential))

    @classmethod
    def from_probabilities(
        cls, p: Any, potential: Any = None, *, method: TensorMethod = "auto"
    ) -> Self:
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
        floats = _as_floats(p, "p")
        logits, odds = edges.logits_and_odds(jnp, floats, _ops.widened(floats))
        distribution = cls._labelled_like(p, logits, potential, method=method)
        distribution._odds = odds
        return distribution

    def mode(self) -> jax.Array:
        """A most probable state. Ties go to the lower count, then the lower index.

        Returns
        -------
        jax.Array of shape (..., n)
        """
        return self._ask("mode")

    def sample(
        self, key: jax.Array, shape: SupportsIndex | Iterable[SupportsIndex] = ()
    ) -> jax.Array:
        """Draw exact, independent states.

        Parameters
        ----------
        key : jax.Array
            A `jax.random` key, which fixes the draws.
        shape : int or tuple of int
            How many draws of each row.

        Returns
        -------
        jax.Array of shape ``shape + (..., n)``
        """
        draws, seed = _checks.check_shape(shape), jax.random.bits(key, (4,), jnp.uint32)
        return self._shape_draws(self._ask("sample", seed, math.prod(draws)), draws)

    def sample_straight_through(
        self, key: jax.Array, shape: SupportsIndex | Iterable[SupportsIndex] = ()
    ) -> jax.Array:
        """Exact draws whose gradient is that of the marginals.

        Parameters
        ----------
        key, shape
            As for `sample`.

        Returns
        -------
        jax.Array of shape ``shape + (..., n)``

        References
        ----------
        K. Ahmed et al., "SIMPLE: a gradient estimator for k-subset sampling", 2023.
        """
        marginals = self.marginals()
        with _ops.promoting():
            return self.sample(key, shape) + (marginals - jax.lax.stop_gradient(marginals))

    def tree_flatten(self) -> tuple[tuple[Any, Any], str]:
        """For `jax.tree_util`."""
        return (self._operands, self._odds), self._method

    @classmethod
    def tree_unflatten(cls, method: TensorMethod, children: tuple[Any, Any]) -> Self:
        """For `jax.tree_util`, whose leaves need not be arrays."""
        distribution = object.__new__(cls)
        (distribution._operands, distribution._odds), distribution._method = children, method
        return distribution

    @property
    def _backend(self) -> Backend:  # type: ignore[override]
        return _ops.backend(Request("", self._method, most=self._most))

    def _is_native(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def _convert(self, value: Any) -> jax.Array:
        return jnp.asarray(value)

    def _adopt(self, value: Any) -> Any:
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
        return jnp.asarray(value) if is_traced else value

    def _integers(self, value: Any) -> jax.Array:
        return jnp.asarray(value, int)

    @_ops.promoting()
    def _convert_bounds(self, bounds: Bounds) -> Any:
        return super()._convert_bounds(bounds)

    kl_divergence = _ops.promoting()(ShapedAdapter.kl_divergence)

    @_ops.promoting()
    def _ask(self, name: str, argument: Any = None, size: int = 0) -> jax.Array:
        request = Request(
            name, self._method, size=size, most=self._most_for(name), nan_if_infeasible=True
        )
        result = _ops.ask(request, operands := self._operands.with_argument(argument))
        _ops.require_answers(request, operands, result)
        result = result.astype((self.logits if self._odds is None else self._odds).dtype)
        if name == "marginals" and isinstance(result, jax.core.Tracer):
            result = _ops.stopped_at_ends(result)
        if name not in edges.QUERIES_WITH_EDGES or not isinstance(self._odds, jax.core.Tracer):
            return result
        constants = jax.lax.stop_gradient(jax.tree.map(_ops.widened, operands))
        return result + _ops.edge_term(request, constants, self._odds).astype(result.dtype)
