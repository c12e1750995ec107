"""Vectors in memory: padding, loads and stores, and arrays on the stack."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..compiler import macro, shared
from .vector import INT64, LANES, WIDTH, Definition, Vector, lanes_of, primitive, resize, shuffle

LINE = 64  # bytes of a cache line
SQUARE = 8  # the larger side of what `transpose_square` moves


@shared
def padded(size: int) -> int:
    """Round a length up to whole vectors."""
    return -(-size // WIDTH) * WIDTH


@macro
def aligned(block: Any) -> Any:
    """A block less `LINE` bytes, starting on a cache line so that no load straddles two."""
    start = -np.int64(block.ctypes.data) % LINE // block.itemsize
    return block[start : start + block.size - LINE // block.itemsize]


def _address(
    context: Any, builder: Any, kind: Any, array: Any, index: Any, width: int = WIDTH
) -> Any:
    view = cgutils.create_struct_proxy(kind)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        is_outside = builder.icmp_signed(">", index, builder.sub(view.nitems, INT64(width)))
        with builder.if_then(builder.or_(is_outside, builder.icmp_signed("<", index, INT64(0)))):
            context.call_conv.return_user_exc(builder, IndexError, ("a vector is out of bounds",))
    vector = ir.VectorType(context.get_data_type(kind.dtype), width)
    return builder.bitcast(builder.gep(view.data, [index]), vector.as_pointer())


def _loading(array: Any, result: Vector) -> Definition | None:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = builder.load(_address(context, builder, array, *values), align=1)
        return resize(builder, vector, result.llvm)

    return (result(array, types.intp), lower) if array.layout == "C" else None


@primitive
def load(_: Any, array: Any, index: Any) -> Definition | None:
    """The vector that starts at a flat index of a contiguous array of floats or booleans."""
    return _loading(array, LANES)


@primitive
def load_native(_: Any, array: Any, index: Any) -> Definition | None:
    """As `load`, in the array's own precision."""
    return _loading(array, lanes_of(array))


@primitive
def gather(_: Any, array: Any, indices: Any) -> Definition | None:
    """The float64 or int64 numbers at a vector of flat indices, which are held as floats."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        places = builder.fptosi(values[1], ir.VectorType(INT64, WIDTH))
        vector = ir.Constant(ir.VectorType(context.get_data_type(array.dtype), WIDTH), ir.Undefined)
        for lane in map(INT64, range(WIDTH)):
            at = _address(
                context, builder, array, values[0], builder.extract_element(places, lane), 1
            )
            element = builder.load(builder.bitcast(at, vector.type.element.as_pointer()))
            vector = builder.insert_element(vector, element, lane)
        return resize(builder, vector, LANES.llvm)

    return (LANES(array, indices), lower) if array.layout == "C" else None


@primitive
def store(_: Any, array: Any, index: Any, vector: Any) -> Definition | None:
    """Write a vector at a flat index of a contiguous float32 or float64 array."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, array, *values[:2])
        builder.store(resize(builder, values[2], lanes_of(array).llvm), address, align=1)
        return context.get_dummy_value()

    return (types.none(array, types.intp, vector), lower) if array.layout == "C" else None


@primitive
def transpose_square(_: Any, side: Any, source: Any, target: Any) -> Definition | None:
    """Copy the transpose of a square of side 4 or 8, converting its precision.

    Each end is (array, start, spacing). Row i lies at start + i·spacing, or at start + spacing[i]
    if that is an array.
    """
    if not isinstance(side, types.IntegerLiteral):
        return None
    size = side.literal_value

    def rows_of(context: Any, builder: Any, kinds: Any, end: Any) -> Any:
        array, start, spacing = cgutils.unpack_tuple(builder, end)
        if isinstance(kinds[2], types.Array):
            data = cgutils.create_struct_proxy(kinds[2])(context, builder, spacing).data
            offsets = [builder.load(builder.gep(data, [INT64(i)])) for i in range(size)]
        else:
            offsets = [builder.mul(spacing, INT64(i)) for i in range(size)]
        starts = (builder.add(start, offset) for offset in offsets)
        return [_address(context, builder, kinds[0], array, at, size) for at in starts]

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def converted(rows: list[Any]) -> list[Any]:
            kind = ir.VectorType(lanes_of(target[0]).llvm.element, size)
            return [resize(builder, row, kind) for row in rows]

        rows = [builder.load(at, align=1) for at in rows_of(context, builder, source, values[1])]
        if target[0].dtype == types.float32:  # narrow rows are cheaper to shuffle
            rows = converted(rows)
        for bit in (4, 2, 1) if size == SQUARE else (2, 1):
            # Swap this bit of the row's number with that of the column's.
            order = [j - bit + size if j & bit else j for j in range(size)]
            rows = [
                shuffle(builder, rows[i & ~bit], [j + (i & bit) for j in order], rows[i | bit])
                for i in range(size)
            ]
        places = rows_of(context, builder, target, values[2])
        for row, at in zip(converted(rows), places, strict=True):
            builder.store(row, at, align=1)
        return context.get_dummy_value()

    return types.none(side, source, target), lower


def _borrowed(context: Any, builder: Any, kind: Any, data: Any, length: Any, stride: Any) -> Any:
    """A flat array that does not keep its memory alive."""
    array = cgutils.create_struct_proxy(kind)(context, builder)
    array.data = builder.bitcast(data, context.get_data_type(kind.dtype).as_pointer())
    array.nitems, array.shape = length, cgutils.pack_array(builder, [length])
    array.itemsize, array.strides = stride, cgutils.pack_array(builder, [stride])
    return array._getvalue()


def _on_stack(dtype: Any, size: Any, *operands: Any) -> Definition | None:
    kind = dtype[::1]

    def lower(context: Any, builder: Any, *_: Any) -> Any:
        element = context.get_data_type(dtype)
        with builder.goto_entry_block():  # numba's own helper would zero it at every call
            block = builder.alloca(ir.ArrayType(element, size.literal_value))
        block.align = LINE
        if numba.config.BOUNDSCHECK:  # NaN, so that reading what was never written shows too
            cgutils.memset(builder, block, INT64(size.literal_value * dtype.bitwidth // 8), 0xFF)
        length, stride = INT64(size.literal_value), INT64(dtype.bitwidth // 8)
        return _borrowed(context, builder, kind, block, length, stride)

    return (kind(*operands), lower) if isinstance(size, types.IntegerLiteral) else None


@primitive
def local_array(_: Any, size: Any) -> Definition | None:
    """An uninitialised float64 array of constant size, which lives until the caller returns."""
    return _on_stack(types.float64, size, size)


@primitive
def local_like(_: Any, array: Any, size: Any) -> Definition | None:
    """As `local_array`, in the precision of an array."""
    return _on_stack(array.dtype, size, array, size)


@primitive
def local_indices(_: Any) -> Definition | None:
    """As `local_array`, with an int64 for each lane."""
    return _on_stack(types.int64, types.literal(WIDTH))


@primitive
def view_as(_: Any, array: Any, dtype: Any) -> Definition | None:
    """A contiguous array's bytes as a flat array of another type, valid while the array lives.

    `.view` takes a tenth of a second to compile for each pair of types.
    """
    kind = types.Array(dtype.dtype, 1, "C", readonly=not array.mutable)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = cgutils.create_struct_proxy(array)(context, builder, values[0])
        element = context.get_data_type(kind.dtype)
        stride = INT64(context.get_abi_sizeof(element))
        length = builder.udiv(builder.mul(source.nitems, source.itemsize), stride)
        return _borrowed(context, builder, kind, source.data, length, stride)

    return (kind(array, dtype), lower) if array.layout == "C" else None


@primitive
def is_writable(_: Any, array: Any) -> Definition:
    """NumPy's `flags.writeable`, which numba lacks."""
    return types.boolean(array), lambda *_: ir.IntType(1)(array.mutable)


@primitive
def read_only(_: Any, array: Any) -> Definition:
    """For allocating functions: the array, typed as the engine's are, so none compiles twice."""
    kind = array.copy(readonly=True)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        context.nrt.incref(builder, kind, values[0])
        return values[0]

    return kind(array), lower
