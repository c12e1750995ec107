"""Functions of each lane, and reductions over the lanes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .vector import (
    DOUBLE,
    INT32,
    INT64,
    LANES,
    SINGLE,
    SINGLE_LANES,
    WIDTH,
    Definition,
    lanewise,
    primitive,
    shuffle,
)


def _type_like(model: Any, element: ir.Type) -> ir.Type:
    """The element type, as a vector if the model is one."""
    return ir.VectorType(element, WIDTH) if isinstance(model.type, ir.VectorType) else element


def _constant_like(model: Any, element: ir.Type, value: float) -> Any:
    """A constant as wide as the model."""
    kind = _type_like(model, element)
    return kind([value] * WIDTH) if isinstance(kind, ir.VectorType) else kind(value)


def _call_llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    suffix = f"v{WIDTH}{kind.element.intrinsic_name}" if hasattr(kind, "element") else "f64"
    signature = ir.FunctionType(kind, [kind] * len(values))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, values)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@primitive
def maximum(_: Any, a: Any, b: Any) -> Definition:
    """The larger of two values; `b` where `a` is NaN."""
    return lanewise(_larger, a, b)


@primitive
def minimum(_: Any, a: Any, b: Any) -> Definition:
    """The smaller of two values; `b` where `a` is NaN."""
    return lanewise(_smaller, a, b)


@primitive
def where(_: Any, condition: Any, a: Any, b: Any) -> Definition:
    """`a` where the condition holds, and `b` elsewhere."""
    return lanewise(ir.IRBuilder.select, condition, a, b)


@primitive
def absolute(_: Any, a: Any) -> Definition:
    """|a|."""
    return lanewise(lambda builder, value: _call_llvm(builder, "fabs", value), a)


@primitive
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Definition:
    """a·b + c, fused where the processor can."""
    return lanewise(lambda builder, *values: _call_llvm(builder, "fmuladd", *values), a, b, c)


@primitive
def fused_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Definition:
    """a·b + c with one rounding on every processor, however slowly."""
    return lanewise(lambda builder, *values: _call_llvm(builder, "fma", *values), a, b, c)


class _Format(NamedTuple):
    real: ir.Type
    whole: ir.Type
    fraction_bits: int
    bias: int


def _format_of(kind: Any) -> _Format:
    single, double = _Format(SINGLE, INT32, 23, 127), _Format(DOUBLE, INT64, 52, 1023)
    return single if kind == SINGLE_LANES else double


def _into_exponent(k: Any, kept_bits: int) -> Definition:
    """Round to so many binary places, and move the whole part into the exponent's field."""
    real, whole, fraction_bits, bias = _format_of(k)
    distance = fraction_bits - kept_bits

    def emit(builder: Any, k: Any) -> Any:
        shifted = builder.fadd(k, _constant_like(k, real, 2.0**distance + bias))
        bits = builder.bitcast(shifted, _type_like(k, whole))
        return builder.bitcast(builder.shl(bits, _constant_like(k, whole, distance)), k.type)

    return lanewise(emit, k)


@primitive
def power_of_two(_: Any, k: Any) -> Definition:
    """2**k for whole k from -1022 to 1023, and 0 for k = -1023; ±127 are the ends in float32."""
    return _into_exponent(k, 0)


@primitive
def rough_power_of_two(_: Any, k: Any) -> Definition:
    """As `power_of_two`, and a straight line between whole numbers: up to 6% too large."""
    return _into_exponent(k, 10)


@primitive
def exponent_of(_: Any, a: Any) -> Definition:
    """floor(log2(a)) for positive `a`. For 0 it is -1023, or -127 in float32."""
    real, whole, fraction_bits, bias = _format_of(a)

    def emit(builder: Any, a: Any) -> Any:
        bits = builder.bitcast(a, _type_like(a, whole))
        field = builder.lshr(bits, _constant_like(a, whole, fraction_bits))
        carrier = _constant_like(a, whole, (bias + fraction_bits) << fraction_bits)
        shifted = builder.bitcast(builder.or_(field, carrier), a.type)
        return builder.fsub(shifted, _constant_like(a, real, 2.0**fraction_bits + bias))

    return lanewise(emit, a)


@primitive
def mantissa_of(_: Any, a: Any) -> Definition:
    """a / 2**exponent_of(a), which lies in [1, 2); 1 for 0."""
    _, whole, fraction_bits, bias = _format_of(a)

    def emit(builder: Any, a: Any) -> Any:
        bits = builder.bitcast(a, _type_like(a, whole))
        fraction = builder.and_(bits, _constant_like(a, whole, (1 << fraction_bits) - 1))
        one = _constant_like(a, whole, bias << fraction_bits)
        return builder.bitcast(builder.or_(fraction, one), a.type)

    return lanewise(emit, a)


@primitive
def indicator(_: Any, condition: Any, like: Any) -> Definition:
    """1 where the condition holds and 0 elsewhere, in the precision of `like`."""

    def emit(builder: Any, condition: Any, like: Any) -> Any:
        one, zero = (_constant_like(like, like.type.element, value) for value in (1.0, 0.0))
        return builder.select(condition, one, zero)

    return lanewise(emit, condition, like)


@primitive
def any_lane(_: Any, condition: Any) -> Definition:
    """Whether the condition holds in some lane."""

    def lower(_: Any, builder: Any, __: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(condition), lower


def _reduction(combine: Callable[..., Any], kind: Any) -> Definition:
    def lower(_: Any, builder: Any, __: Any, values: Any) -> Any:
        vector = values[0]
        while (half := vector.type.count // 2) > 0:
            halves = [shuffle(builder, vector, range(at, at + half)) for at in (0, half)]
            vector = combine(builder, *halves)
        value = builder.extract_element(vector, INT32(0))
        return value if kind == LANES else builder.fpext(value, DOUBLE)

    return types.float64(kind), lower


@primitive
def total(_: Any, a: Any) -> Definition:
    """The sum of the lanes."""
    return _reduction(ir.IRBuilder.fadd, a)


@primitive
def largest(_: Any, a: Any) -> Definition:
    """The largest lane."""
    return _reduction(_larger, a)


@primitive
def smallest(_: Any, a: Any) -> Definition:
    """The smallest lane."""
    return _reduction(_smaller, a)
