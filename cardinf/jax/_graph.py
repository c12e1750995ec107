"""A factor graph's queries as JAX callbacks, with their derivatives.

The tangent of log Z or of a score is a plain product with each row's gradient, so it works in both
modes. The marginals have only a pull-back.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from .._adapters.graph.answers import answer
from .._adapters.graph.call import NO_SECOND_DERIVATIVE, GraphCall, Query, Role
from .._adapters.operands import unbroadcast
from ..graph import FactorGraph, Handle
from ..graph._model.naming.evidence import EvidenceLike
from ..graph._options import Method
from ._ops import promoting, stopped_at_ends, varying_alike, widened


def _differentiable(call: GraphCall, arrays: Sequence[Any]) -> tuple[int, ...]:
    own = (i for i, slot in enumerate(call.slots) if slot.has_gradient)
    return tuple(i for i in own if jnp.issubdtype(arrays[i].dtype, jnp.floating))


def _dtype_of(call: GraphCall, arrays: Sequence[Any]) -> Any:
    return jnp.result_type(float, *(arrays[i] for i in _differentiable(call, arrays)))


def _call(call: GraphCall, wanted: tuple[int, ...], arrays: list[Any]) -> Any:
    """The result, and then each row's gradient in the wanted arrays."""
    dtype = _dtype_of(call, arrays)

    def on_host(arrays: list[Any], refuses_infeasible: bool = False) -> Any:
        return answer(
            call, [*map(np.asarray, arrays)], wanted, dtype, refuses_infeasible=refuses_infeasible
        )

    # Outside a trace, JAX would compile each callback anew, and keep it.
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return [jnp.asarray(each) for each in on_host(arrays, call.query == "marginals")]
    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in call.result_shapes(arrays, wanted)]
    found = jax.pure_callback(on_host, results, arrays, vmap_method="expand_dims")
    return varying_alike((found, arrays))[0]


_with_gradients = jax.custom_jvp(_call, nondiff_argnums=(0, 1))
_scalar = jax.custom_jvp(lambda call, arrays: _call(call, (), arrays)[0], nondiff_argnums=(0,))
_marginals = jax.custom_vjp(lambda call, arrays: _call(call, (), arrays)[0], nondiff_argnums=(0,))


def _unless_infeasible(call: GraphCall, is_infeasible: Any, like: Any) -> Any:
    """A factor of NaN for a model with no allowed state, since zero gradients would hide that.

    An impossible case is left at zero, so that it can be masked out of a loss.
    """
    is_fault = call.query != "log_score" and not call.has_cases
    return jnp.where(is_infeasible & is_fault, jnp.nan, jnp.ones((), like.dtype))


@promoting()
def _scalar_jvp(call: GraphCall, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (arrays,), (moves,) = primals, tangents
    own = _differentiable(call, arrays)
    wanted = tuple(i for i in own if not isinstance(moves[i], SymbolicZero))
    value, *gradients = _with_gradients(call, wanted, arrays)
    change = jnp.zeros_like(value)
    for i, gradient in zip(wanted, gradients, strict=True):
        change += (gradient * moves[i]).sum(tuple(range(value.ndim, gradient.ndim)))
    return value, change * _unless_infeasible(call, value == -jnp.inf, value)


def _marginals_forward(call: GraphCall, arrays: list[Any]) -> tuple[Any, Any]:
    values = [each.value for each in arrays]
    moving = {i: None for i in _differentiable(call, values) if arrays[i].perturbed}
    return _with_gradients(call, (), values)[0], (values, moving)


@promoting()
def _marginals_backward(call: GraphCall, kept: Any, cotangent: Any) -> tuple[list[Any]]:
    (arrays, moving), gradients = kept, [None] * len(kept[0])
    if not isinstance(cotangent, SymbolicZero):
        value, *found = _with_gradients(call.pulled_back(), tuple(moving), [*arrays, cotangent])
        factor = _unless_infeasible(call, jnp.isnan(value), value)
        for i, each in zip(moving, found, strict=True):
            each *= factor[(..., *[None] * len(call.slots[i].shape))]
            gradients[i] = unbroadcast(each, arrays[i]).astype(arrays[i].dtype)
    return (gradients,)


def _refuse(*_: Any) -> Any:
    raise NotImplementedError(NO_SECOND_DERIVATIVE)


_with_gradients.defjvp(_refuse)
_scalar.defjvp(_scalar_jvp, symbolic_zeros=True)
_marginals.defvjp(_marginals_forward, _marginals_backward, symbolic_zeros=True)


@promoting()
def _ask(graph: FactorGraph, query: Query, method: Any, given: dict[Role, Any]) -> jax.Array:
    """Answer in at least float32, and return the dtype of the parameters."""
    call = GraphCall(graph, query, method, strict=False)
    arrays = call.take(given, jax.Array, lambda n: np.arange(float(n)))
    run = _marginals if query == "marginals" else _scalar
    result: jax.Array = run(call, varying_alike([widened(array) for array in arrays]))
    result = result.astype(_dtype_of(call, arrays))
    return stopped_at_ends(result) if query == "marginals" else result


def log_partition(
    graph: FactorGraph,
    parameters: Mapping[Handle, Any],
    evidence: EvidenceLike = None,
    *,
    likelihoods: Mapping[Any, Any] | None = None,
    method: Method = "exact",
) -> jax.Array:
    """log Z of a factor graph, differentiable once in its parameters and likelihoods.

    It is computed on the CPU, in float64. A bad row raises nothing. One with no allowed state gives
    -inf and gradients of NaN, and NaN stays within its row.

    Parameters
    ----------
    graph : cardinf.graph.FactorGraph
    parameters : mapping from handles to values
        As for `FactorGraph.infer`: logits, weights, tables or potentials, with any batch axes
        first. Values that are not JAX arrays are constants.
    evidence : mapping from names to values, or data frame, optional
        As for `FactorGraph.infer`. Arrays of states, which may be traced, give a batch of cases,
        with NaN for a gap. An impossible case has zero gradients, so that a loss can leave it out.
    likelihoods : mapping from names to weights, optional
        As for `FactorGraph.infer`. They may be traced.
    method : {"exact", "auto", "approximate"}
        As for `FactorGraph.infer`. Do not learn from an approximate log Z: an optimiser finds the
        parameters for which it is most wrong.

    Returns
    -------
    JAX array of the batch's shape, in the promoted dtype of the JAX arrays in `parameters`

    Examples
    --------
    >>> import cardinf as ci
    >>> g = FactorGraph()
    >>> units = g.add_variables(range(4))
    >>> _ = g.add_cardinality(range(4), ci.exactly(1))
    >>> jax.grad(lambda logits: log_partition(g, {units: logits}))(jnp.zeros(4)).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """
    given: dict[Role, Any] = {"parameters": parameters, "evidence": evidence}
    return _ask(graph, "log_partition", method, given | {"likelihoods": likelihoods})


def log_score(
    graph: FactorGraph,
    states: Any,
    parameters: Mapping[Handle, Any],
    *,
    likelihoods: Mapping[Any, Any] | None = None,
) -> jax.Array:
    """log p + log Z of states, differentiable once as `log_partition` is.

    Parameters
    ----------
    graph : cardinf.graph.FactorGraph
    states : array_like of shape (..., len(graph.variables))
        As for `FactorGraph.log_score`. They may be traced. A forbidden state has a score of -inf.
    parameters, likelihoods
        As for `log_partition`. All batch axes broadcast.

    Returns
    -------
    JAX array of the batch's shape

    Examples
    --------
    >>> g = FactorGraph()
    >>> units = g.add_variables(range(3))
    >>> float(log_score(g, jnp.array([1, 0, 1]), {units: jnp.array([1.0, 2.0, 4.0])}))
    5.0
    """
    given: dict[Role, Any] = {"parameters": parameters, "states": states}
    return _ask(graph, "log_score", "exact", given | {"likelihoods": likelihoods})


def marginals(
    graph: FactorGraph,
    parameters: Mapping[Handle, Any],
    evidence: EvidenceLike = None,
    *,
    likelihoods: Mapping[Any, Any] | None = None,
) -> jax.Array:
    """The exact marginals of a factor graph, differentiable once in reverse mode.

    One that is returned as exactly 0 or 1 passes no gradient, as with a sigmoid. A model with no
    allowed state raises `InfeasibleError`, or gives NaN when it is traced.

    Parameters
    ----------
    graph : cardinf.graph.FactorGraph
    parameters, evidence, likelihoods
        As for `log_partition`. An impossible case gives NaN, and zero gradients.

    Returns
    -------
    JAX array of shape (..., variables) or (..., variables, most states)
        As `Inference.marginals_array` if all the variables are binary, and otherwise as
        `Inference.probabilities`.

    Examples
    --------
    >>> import cardinf as ci
    >>> g = FactorGraph()
    >>> units = g.add_variables(range(3))
    >>> _ = g.add_cardinality(range(3), ci.exactly(1))
    >>> marginals(g, {units: jnp.zeros(3)}, {0: 0}).tolist()
    [0.0, 0.5, 0.5]
    """
    given: dict[Role, Any] = {"parameters": parameters, "evidence": evidence}
    return _ask(graph, "marginals", "exact", given | {"likelihoods": likelihoods})
