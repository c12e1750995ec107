"""A vector of 16 lanes, as a numba type.

LLVM maps it onto whatever registers the processor has, and every processor adds in the same
order. Arithmetic and comparisons work as on floats, with scalars broadcast. The lanewise
functions also accept scalars alone. The arrays that `load` and `store` touch are `padded`, since
bounds are checked only by the interpreter and under NUMBA_BOUNDSCHECK=1.

Lanes are float64, unless they come from `load_native` or `full_like` on a float32 array. The two
precisions do not mix: `widen` one first.
"""

from .arithmetic import (
    absolute,
    any_lane,
    exponent_of,
    fused_multiply_add,
    indicator,
    largest,
    mantissa_of,
    maximum,
    minimum,
    multiply_add,
    power_of_two,
    rough_power_of_two,
    smallest,
    total,
    where,
)
from .arrays import (
    LINE,
    SQUARE,
    aligned,
    gather,
    is_writable,
    load,
    load_native,
    local_array,
    local_indices,
    local_like,
    padded,
    read_only,
    store,
    transpose_square,
    view_as,
)
from .subnormals import flush_subnormals, restore_subnormals
from .vector import (
    WIDTH,
    Lanes,
    cast_like,
    exchange,
    full,
    full_like,
    is_single,
    lane_numbers,
    widen,
)

__all__ = [
    "LINE",
    "SQUARE",
    "WIDTH",
    "Lanes",
    "absolute",
    "aligned",
    "any_lane",
    "cast_like",
    "exchange",
    "exponent_of",
    "flush_subnormals",
    "full",
    "full_like",
    "fused_multiply_add",
    "gather",
    "indicator",
    "is_single",
    "is_writable",
    "lane_numbers",
    "largest",
    "load",
    "load_native",
    "local_array",
    "local_indices",
    "local_like",
    "mantissa_of",
    "maximum",
    "minimum",
    "multiply_add",
    "padded",
    "power_of_two",
    "read_only",
    "restore_subnormals",
    "rough_power_of_two",
    "smallest",
    "store",
    "total",
    "transpose_square",
    "view_as",
    "where",
    "widen",
]
