"""A factor graph's log Z as a JAX callback, with its derivative.

The tangent is a plain product with the beliefs, so it works in both modes.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ..graph import FactorGraph, Handle
from ..graph._options import Method
from .graphs import NO_SECOND_DERIVATIVE, GraphCall
from .jax_ops import promoting, varying_alike, widened


def _is_differentiable(call: GraphCall, index: int, array: Any) -> bool:
    return call.is_parameter(index) and bool(jnp.issubdtype(array.dtype, jnp.floating))


def _dtype_of(call: GraphCall, arrays: Sequence[Any]) -> Any:
    return jnp.result_type(
        float, *(array for i, array in enumerate(arrays) if _is_differentiable(call, i, array))
    )


def _on_host(call: GraphCall, wanted: tuple[int, ...], dtype: Any, arrays: list[Any]) -> Any:
    return call.answer([np.asarray(array) for array in arrays], wanted, dtype)


def _call(call: GraphCall, wanted: tuple[int, ...], arrays: list[Any]) -> Any:
    """log Z, and then the wanted beliefs."""
    answer = partial(_on_host, call, wanted, dtype := _dtype_of(call, arrays))
    # Outside a trace, JAX would compile each callback anew, and keep it.
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return [jnp.asarray(each) for each in answer(arrays)]
    batch, shapes = call.batch_shape(arrays), [(), *(call.shapes[i] for i in wanted)]
    results = [jax.ShapeDtypeStruct(batch + shape, dtype) for shape in shapes]
    found = jax.pure_callback(answer, results, arrays, vmap_method="expand_dims")
    return varying_alike((found, arrays))[0]


_value = jax.custom_jvp(lambda call, arrays: _call(call, (), arrays)[0], nondiff_argnums=(0,))
_with_beliefs = jax.custom_jvp(_call, nondiff_argnums=(0, 1))


@promoting()
def _value_jvp(call: GraphCall, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (arrays,), (moves,) = primals, tangents
    wanted = tuple(
        i
        for i, array in enumerate(arrays)
        if _is_differentiable(call, i, array) and not isinstance(moves[i], SymbolicZero)
    )
    value, *beliefs = _with_beliefs(call, wanted, arrays)
    change = jnp.zeros_like(value)
    for i, belief in zip(wanted, beliefs, strict=True):
        change += (belief * moves[i]).sum(tuple(range(value.ndim, belief.ndim)))
    # A case with no allowed state has no beliefs, and zeros would hide that.
    return value, change * jnp.where(value == -jnp.inf, jnp.nan, jnp.ones_like(value))


def _refuse(*_: Any) -> Any:
    raise NotImplementedError(NO_SECOND_DERIVATIVE)


_value.defjvp(_value_jvp, symbolic_zeros=True)
_with_beliefs.defjvp(_refuse)


@promoting()
def _log_partition(graph: FactorGraph, parameters: Any, evidence: Any, method: Any) -> jax.Array:
    """Answer in at least float32, and return the dtype of the parameters."""
    call = GraphCall(graph, method, strict=False)
    arrays = call.take(parameters, evidence, jax.Array, lambda n: np.arange(float(n)))
    result: jax.Array = _value(call, varying_alike([widened(array) for array in arrays]))
    return result.astype(_dtype_of(call, arrays))


def log_partition(
    graph: FactorGraph,
    parameters: Mapping[Handle, Any],
    evidence: Mapping[Any, Any] | None = None,
    *,
    method: Method = "exact",
) -> jax.Array:
    """log Z of a factor graph, differentiable once in the JAX arrays among its parameters.

    It is computed on the CPU, in float64. A bad row raises nothing. One with no allowed state gives
    -inf and gradients of NaN, and NaN stays within its row.

    Parameters
    ----------
    graph : cardinf.graph.FactorGraph
    parameters : mapping from handles to values
        As for `FactorGraph.infer`: logits, weights, tables or potentials, with any batch axes
        first. Values that are not JAX arrays are constants.
    evidence : mapping from names to values, optional
        As for `FactorGraph.infer`. Arrays of states, which may be traced, give a batch.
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
    return _log_partition(graph, parameters, evidence, method)
