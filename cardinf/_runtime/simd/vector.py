"""The vector type, its operators, and how scalars and precisions convert to it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeAlias, cast

from llvmlite import ir
from numba import TypingError, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16

Lanes: TypeAlias = Any  # a vector, or a float standing for one; only compiled code has vectors

_Operands = ParamSpec("_Operands")
Definition: TypeAlias = tuple[Any, Callable[..., Any]]

SINGLE, DOUBLE, INT32, INT64 = ir.FloatType(), ir.DoubleType(), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, name: str, element: ir.Type) -> None:
        super().__init__(name)
        self.llvm = ir.VectorType(element, WIDTH)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


LANES = Vector("lanes", DOUBLE)
SINGLE_LANES = Vector("single_lanes", SINGLE)
_MASK = Vector("lane_mask", ir.IntType(1))


def primitive(define: Callable[Concatenate[Any, _Operands], Any]) -> Callable[_Operands, Any]:
    """Make a function for compiled code from one that maps operand types to a definition."""
    return cast(Callable[_Operands, Any], intrinsic(prefer_literal=True)(define))


def shuffle(builder: Any, vector: Any, order: Sequence[int], second: Any = None) -> Any:
    """Pick lanes in this order, from a vector followed by a second."""
    indices = ir.Constant(ir.VectorType(INT32, len(order)), list(order))
    return builder.shuffle_vector(vector, second or vector, indices)


def broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, INT32(0)), [0] * WIDTH)


def lanes_of(array: Any) -> Vector:
    """The vector type of an array's own precision."""
    return SINGLE_LANES if array.dtype == types.float32 else LANES


def _common_type(*kinds: Any) -> Any:
    """What scalars become beside these operands."""
    if SINGLE_LANES in kinds:
        if LANES in kinds:
            raise TypingError("float32 and float64 lanes do not mix")
        return SINGLE_LANES
    return LANES if any(isinstance(kind, Vector) for kind in kinds) else types.float64


def convert(context: Any, builder: Any, value: Any, kind: Any, target: Any) -> Any:
    """A scalar as an operand of the target type; vectors and flags keep their own."""
    if isinstance(kind, types.Number):
        element = types.float32 if target == SINGLE_LANES else types.float64
        value = context.cast(builder, value, kind, element)
    needs_lanes = isinstance(target, Vector) and not isinstance(kind, Vector)
    return broadcast(builder, value) if needs_lanes else value


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = _common_type(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(convert(context, builder, *pair, target) for pair in pairs))

    return lower


def lanewise(emit: Callable[..., Any], *kinds: Any) -> Definition:
    """Define a function of vectors and scalars; `emit` gets operands of equal width."""
    return _common_type(*kinds)(*kinds), _lowering(emit)


def _define_operator(symbol: Any, emit: Callable[..., Any], result: Vector | None = None) -> None:
    def result_of(a: Any, b: Any) -> Any:
        is_ours = isinstance(a, Vector) or isinstance(b, Vector)
        return (result or _common_type(a, b)) if is_ours else None

    type_callable(symbol)(lambda _: result_of)
    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(symbol, *operands)(_lowering(emit))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.iadd, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.imul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.and_, ir.IRBuilder.and_, _MASK)
_define_operator(operator.lt, _comparison("<"), _MASK)
_define_operator(operator.le, _comparison("<="), _MASK)
_define_operator(operator.gt, _comparison(">"), _MASK)
_define_operator(operator.ge, _comparison(">="), _MASK)


@primitive
def full(_: Any, value: Any) -> Definition:
    """A vector with `value` in every lane."""
    return LANES(types.float64), lambda _, builder, __, values: broadcast(builder, values[0])


@primitive
def full_like(_: Any, array: Any, value: Any) -> Definition:
    """As `full`, in the precision of an array."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return convert(context, builder, values[1], types.float64, lanes_of(array))

    return lanes_of(array)(array, types.float64), lower


@primitive
def is_single(_: Any, a: Any) -> Definition:
    """Whether the lanes are float32. A branch on it costs nothing."""
    return types.boolean(a), lambda *_: ir.IntType(1)(a == SINGLE_LANES)


def resize(builder: Any, vector: Any, kind: ir.Type) -> Any:
    if vector.type == kind:
        return vector
    if isinstance(vector.type.element, ir.IntType):
        return builder.uitofp(vector, kind)
    return builder.fpext(vector, kind) if kind.element == DOUBLE else builder.fptrunc(vector, kind)


@primitive
def widen(_: Any, a: Any) -> Definition:
    """The lanes as float64."""
    return LANES(a), lambda _, builder, __, values: resize(builder, values[0], LANES.llvm)


@primitive
def cast_like(_: Any, array: Any, a: Any) -> Definition:
    """The lanes in the precision of an array."""
    kind = lanes_of(array)
    return kind(array, a), lambda _, builder, __, values: resize(builder, values[1], kind.llvm)


@primitive
def exchange(_: Any, a: Any, distance: Any) -> Definition:
    """Swap each lane i with lane i XOR `distance`, which is 1, 2, 4 or 8."""

    def lower(_: Any, builder: Any, __: Any, values: Any) -> Any:
        vector, wanted = values
        result = vector
        for bit in 1, 2, 4, 8:
            swapped = shuffle(builder, vector, [lane ^ bit for lane in range(WIDTH)])
            is_wanted = builder.icmp_signed("==", wanted, wanted.type(bit))
            result = builder.select(is_wanted, swapped, result)
        return result

    return a(a, types.intp), lower


@primitive
def lane_numbers(_: Any) -> Definition:
    """The vector 0, 1, ..., 15."""
    return LANES(), lambda *_: LANES.llvm([float(lane) for lane in range(WIDTH)])
