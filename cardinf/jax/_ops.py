"""The queries as a JAX primitive, with its derivatives.

A primitive chooses its route when it is compiled, which is when the device is known. The tangent of
a scalar query is a plain product with its gradient. That of any other is a second, linear
primitive, whose transpose is the gradient formula.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .._adapters import edges, host
from .._adapters.operands import (
    UNSOUND_BOUNDS,
    Backend,
    Operands,
    Request,
    aligned,
    unbroadcast,
    unsound_bounds,
)
from .._adapters.queries import QUERIES, jvp, require_derivative, vjp
from .._adapters.tensor import route
from . import _routes

_WITH_FLOAT64 = {"cpu", "cuda", "rocm"}
# The first takes the operands. The second takes them, the value, and the three operands' tangents.
_query, _tangent = Primitive("cardinf_query"), Primitive("cardinf_tangent")
_has_nan = jax.jit(lambda values: jnp.isnan(values).any())

Slots = tuple[bool, ...]  # which of a primitive's arguments are there


@contextlib.contextmanager
def promoting() -> Iterator[None]:
    """JAX's usual promotion of ranks and dtypes, which the formulas shared with torch rely on."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def _bind(primitive: Primitive, request: Request, parts: Sequence[Any], n_mapped: int = 0) -> Any:
    arrays, slots = [p for p in parts if p is not None], tuple(p is not None for p in parts)
    return primitive.bind(*arrays, request=request, slots=slots, n_mapped=n_mapped)


def _spread(arrays: Sequence[Any], slots: Slots) -> list[Any]:
    remaining = iter(arrays)
    return [next(remaining) if is_there else None for is_there in slots]


def _run(primitive: Primitive) -> Callable[..., Any]:
    """Outside `jit`, a primitive is compiled once for each shape."""
    compiled = jax.jit(primitive.bind, static_argnames=("request", "slots", "n_mapped"))

    def run(*arrays: Any, **options: Any) -> Any:
        with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):  # they recurse
            return compiled(*arrays, **options)

    return run


@promoting()
def _type_of_result(*types: Any, request: Request, slots: Slots, n_mapped: int) -> Any:
    """From a stand-in, so that JAX works out how the result is spread over devices."""

    def stand_in(*arrays: Any) -> Any:
        shape = host.row_shape(request, Operands(*_spread(arrays, slots)[:4]))
        rows = reduce(jnp.logical_or, (array.any(-1) for array in arrays)).astype(types[0].dtype)
        return jnp.broadcast_to(rows[(..., *[None] * len(shape))], (*rows.shape, *shape))

    return jax.make_jaxpr(stand_in)(*types).out_avals[0]


def _map(
    primitive: Primitive, arrays: Any, axes: Any, *, request: Request, slots: Slots, n_mapped: int
) -> tuple[Any, int]:
    fronts = [
        array[None] if axis is None else jnp.moveaxis(array, axis, 0)
        for array, axis in zip(arrays, axes, strict=True)
    ]
    n_mapped += QUERIES[request.name].is_random  # the others simply broadcast
    return _bind(primitive, request, _spread(fronts, slots), n_mapped), 0


def _with_a_seed_each(compute: Callable[..., Any], n_mapped: int, operands: Operands[Any]) -> Any:
    if not n_mapped:
        return compute(operands)
    size = jnp.broadcast_shapes(*(part.shape[:1] for part in operands if part is not None))
    whole = jax.tree.map(lambda part: jnp.broadcast_to(part, size + part.shape[1:]), operands)
    return jax.vmap(partial(_with_a_seed_each, compute, n_mapped - 1))(whole)


@promoting()
def _lower_query(context: Any, *values: Any, request: Request, slots: Slots, n_mapped: int) -> Any:
    module = context.module_context
    platforms = set(context.platforms or module.platforms)
    is_export = module.lowering_parameters.for_export
    operands = Operands(*_spread(context.avals_in, slots))
    is_taken = route.is_taken(request, operands, is_export or platforms != {"cpu"})
    compute = partial(_routes.on_device if is_taken else _routes.on_host, request)

    def answer(*arrays: Any) -> Any:
        return _with_a_seed_each(compute, n_mapped, Operands(*_spread(arrays, slots)))

    # An export's symbolic lengths must keep the width that they have outside.
    widens = is_taken and platforms <= _WITH_FLOAT64 and not is_export
    with jax.enable_x64(jax.config.jax_enable_x64 or widens):
        return mlir.lower_fun(answer, multiple_results=False)(context, *values)


@promoting()
def _query_jvp(arrays: Any, tangents: Any, *, request: Request, slots: Slots, n_mapped: int) -> Any:
    operands, query = Operands(*_spread(arrays, slots)), QUERIES[request.name]
    logits, table, _, argument = _spread(
        [None if type(t) is ad.Zero else t for t in tangents], slots
    )
    value, moves = _bind(_query, request, operands, n_mapped), (logits, table, argument)
    if query.axes:
        saved = value if query.uses_value else None
        return value, _bind(_tangent, request, (*operands, saved, *moves))
    change = jvp(request.name, backend(request), operands, value, moves)
    return value, change.astype(value.dtype)


@promoting()
def _evaluate_tangent(*arrays: Any, request: Request, slots: Slots, n_mapped: int) -> Any:
    parts = _spread(arrays, slots)
    change = jvp(request.name, backend(request), Operands(*parts[:4]), parts[4], parts[5:])
    return change.astype(parts[0].dtype)


@promoting()
def _transpose(cotangent: Any, *arrays: Any, request: Request, slots: Slots, n_mapped: int) -> Any:
    if type(cotangent) is ad.Zero:
        return [None] * len(arrays)
    parts = _spread(arrays, slots)
    needs = [ad.is_undefined_primal(move) for move in parts[5:]]
    require_derivative(request.name, needs)
    operands = Operands(*parts[:4])
    found = vjp(QUERIES[request.name], backend(request), operands, parts[4], cotangent, needs)
    fitted = [
        unbroadcast(gradient, move.aval).astype(move.aval.dtype) if is_needed else None
        for gradient, move, is_needed in zip(found, parts[5:], needs, strict=True)
    ]
    return [part for part, is_there in zip([None] * 5 + fitted, slots, strict=True) if is_there]


def _tangent_jvp(
    arrays: Any, tangents: Any, *, request: Request, slots: Slots, n_mapped: int
) -> Any:
    """Through the forward formula, if there is one."""
    moving = [i for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]

    def evaluate(*moved: Any) -> Any:
        given = dict(enumerate(arrays)) | dict(zip(moving, moved, strict=True))
        return _evaluate_tangent(*given.values(), request=request, slots=slots, n_mapped=n_mapped)

    return jax.jvp(evaluate, [arrays[i] for i in moving], [tangents[i] for i in moving])


for _each in _query, _tangent:
    _each.def_abstract_eval(_type_of_result)
    batching.primitive_batchers[_each] = partial(_map, _each)
_query.def_impl(_run(_query))
_tangent.def_impl(_evaluate_tangent)
mlir.register_lowering(_query, _lower_query, cacheable=False)
mlir.register_lowering(_tangent, mlir.lower_fun(_evaluate_tangent, False), cacheable=False)
ad.primitive_jvps[_query], ad.primitive_jvps[_tangent] = _query_jvp, _tangent_jvp
ad.primitive_transposes[_tangent] = _transpose


def widened(part: Any) -> Any:
    """Half precision as float32, and anything else as it is."""
    is_narrow = jnp.issubdtype(part.dtype, jnp.floating) and part.dtype.itemsize < 4
    return part.astype(jnp.float32) if is_narrow else part


def varying_alike(arrays: Any) -> Any:
    """Under `shard_map`, the arrays marked as varying over the devices wherever one of them does.

    Only then is the gradient of a shared array summed over the devices.
    """
    leaves = jax.tree.leaves(arrays)
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    either = reduce(jnp.logical_or, (leaf.ravel()[:0].any() for leaf in leaves))
    return jax.tree.map(lambda leaf: jnp.where(either, leaf, leaf), arrays)


def ask(request: Request, operands: Operands[Any]) -> jax.Array:
    """Answer a query in at least float32."""
    route.is_taken(request, operands, False)  # a refusal should not wait for the compiler
    wide = varying_alike(jax.tree.map(widened, aligned(operands)))
    if QUERIES[request.name].is_state:
        wide = jax.lax.stop_gradient(wide)
    result: jax.Array = _bind(_query, request, wide)
    return result


@partial(jax.jit, inline=True)
def stopped_at_ends(marginals: Any) -> Any:
    """The same values, with no gradient through those that are 0 or 1."""
    return jnp.where(
        (marginals == 0) | (marginals == 1), jax.lax.stop_gradient(marginals), marginals
    )


def require_answers(request: Request, operands: Operands[Any], result: jax.Array) -> None:
    """Raise for unsound bounds or a row with no allowed state, unless the values are traced."""
    if isinstance(result, jax.core.Tracer) or not _has_nan(result):
        return
    if jnp.any(unsound_bounds(request.name, operands)):
        raise ValueError(UNSOUND_BOUNDS)
    if request.name != "log_partition":
        host.require_feasible(request, jax.tree.map(lambda x: np.asarray(widened(x)), operands))


@partial(jax.jit, static_argnums=0)
def edge_term(request: Request, operands: Operands[Any], odds: Any) -> Any:
    """`edges.edge_term`, which costs nothing unless some unit is fixed."""
    term = partial(edges.edge_term, backend(request), request.name, operands)
    shape = jax.eval_shape(term, odds)
    return jax.lax.cond(
        jnp.isinf(operands.logits).any(), term, lambda _: jnp.zeros_like(shape), odds
    )


def backend(request: Request) -> Backend:
    """JAX, for the gradient formulas of a request."""
    return Backend(
        jnp,
        lambda name, operands: ask(request.following(name), operands),
        lambda logits: jnp.arange(logits.shape[-1] + 1),
        widened,
    )
