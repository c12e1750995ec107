"""The two ways to compute a query in JAX: a callback to the host, and JAX's own operations."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._adapters import host
from .._adapters.operands import Operands, Request
from .._adapters.queries import QUERIES
from .._adapters.tensor import route
from .._adapters.tensor.library import Library

_LEAST_BLOCK = 1 << 24  # values; XLA does not fuse all of the route


def _call_back(request: Request, operands: Operands[Any]) -> Any:
    return host.answer(request, jax.tree.map(np.asarray, operands))


def on_host(request: Request, operands: Operands[Any]) -> Any:
    """The answer of the NumPy class."""
    batch = jnp.broadcast_shapes(*(part.shape[:-1] for part in operands if part is not None))
    result = jax.ShapeDtypeStruct(batch + host.row_shape(request, operands), operands.logits.dtype)
    # One call for each key gives the draws that a loop would.
    mapping = "sequential" if QUERIES[request.name].is_random else "expand_dims"
    return jax.pure_callback(partial(_call_back, request), result, operands, vmap_method=mapping)


def _take(values: Any, places: Any) -> Any:
    rank = max(values.ndim, places.ndim)
    values, places = (part[(None,) * (rank - part.ndim)] for part in (values, places))
    return jnp.take_along_axis(values, places, -1, mode="promise_in_bounds")


def _key(seed: Any) -> Any:
    return jax.random.wrap_key_data(seed.ravel()[:2], impl="threefry2x32")


def on_device(request: Request, operands: Operands[Any]) -> Any:
    """The answer of the tensor route, with its sums in float64 if that is enabled."""
    library = Library(
        jnp,
        jnp.int32,
        jnp.result_type(float),
        lambda values, dtype: values.astype(dtype),
        partial(jnp.arange, dtype=jnp.int32),
        jax.nn.sigmoid,
        lambda values, n: jax.lax.top_k(values, n)[0],
        _take,
        lambda seed, shape, dtype: jax.random.uniform(_key(seed), shape, dtype),
    )
    is_known = all(isinstance(n, int) for part in jax.tree.leaves(operands) for n in part.shape)
    if not is_known or not (blocks := route.blocks(request, operands, _LEAST_BLOCK)):
        return route.answer(library, request, operands)
    axis, length, step = blocks

    def answer_slice(index: Any) -> Any:
        logits, table, bounds, argument = jax.tree.map(
            lambda part: part.take(index, axis, mode="clip"), operands
        )
        if QUERIES[request.name].is_random:
            argument = jax.random.key_data(jax.random.fold_in(_key(argument), index))
        return route.answer(library, request, Operands(logits, table, bounds, argument))

    return jnp.moveaxis(jax.lax.map(answer_slice, jnp.arange(length), batch_size=step), 0, axis)
