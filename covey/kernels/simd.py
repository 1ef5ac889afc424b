"""SIMD intrinsics for kernels.

Numba cannot keep an array in registers, so these intrinsics expose LLVM's vector type. LLVM lowers a vector
of any width to the registers of the host CPU. An `offset` indexes a contiguous array as if it were flat.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from covey.kernels.indexing import Array
from covey.runtime.jit import inline_no_alloc

SIMD_WIDTH = 64  # Lanes per vector in the similarity kernel, and bits per comparison mask.
# Four float32 accumulators of this width occupy half of the CPU's vector registers.
REGISTER_BLOCK_WIDTH = SIMD_WIDTH if binding.get_host_cpu_features().get("avx512f") else 16


class SimdVector(types.Type):
    """The numba type of `width` lanes of `dtype`."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"SimdVector({dtype}, {width})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: SimdVector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def _define_intrinsic(definition: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(definition)


def _emit_pointer(context: Any, builder: Any, signature: Any, values: Any, vector: SimdVector) -> Any:
    """Return a pointer to the vector at offset `values[1]` of the array `values[0]`."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for bound in (offset, builder.add(offset, offset.type(vector.width - 1))):
            cgutils.do_boundscheck(context, builder, bound, array.nitems)
    return builder.bitcast(builder.gep(array.data, [offset]), context.get_value_type(vector).as_pointer())


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector: SimdVector) -> Any:
    """Return `value` as a vector, broadcasting it if it is a scalar."""
    if isinstance(value_type, SimdVector):
        return value
    undefined = context.get_value_type(vector)(ir.Undefined)
    index_type = ir.IntType(32)
    first_lane = builder.insert_element(
        undefined, context.cast(builder, value, value_type, vector.dtype), index_type(0)
    )
    return builder.shuffle_vector(first_lane, undefined, ir.VectorType(index_type, vector.width)(None))


def _emit_call(builder: Any, name: str, return_type: Any, values: list[Any], vector: SimdVector) -> Any:
    """Emit a call to the overload of the LLVM intrinsic `name` for `vector`."""
    function_type = ir.FunctionType(return_type, [value.type for value in values])
    name = f"llvm.{name}.v{vector.width}f{vector.dtype.bitwidth}"
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)


@_define_intrinsic
def load_vector(typing_context: Any, array: Any, offset: Any, width: Any) -> Any:
    """Load `width` elements of `array` from `offset`. `width` must be a compile-time constant."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    vector = SimdVector(array.dtype, width.literal_value)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, signature, values, vector), align=1)

    return vector(array, offset, width), generate_code


@_define_intrinsic
def store_vector(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Store `vector` in `array` at `offset`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _emit_pointer(context, builder, signature, values, vector), align=1)

    return types.void(array, offset, vector), generate_code


@_define_intrinsic
def make_zero_vector(typing_context: Any, like: Any, width: Any) -> Any:
    """Return a vector of `width` zeros, with the dtype of the array `like`."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    vector = SimdVector(like.dtype, width.literal_value)
    return vector(like, width), lambda context, *_: context.get_value_type(vector)(None)


@_define_intrinsic
def multiply_add(typing_context: Any, weight: Any, vector: Any, total: Any) -> Any:
    """Return `weight * vector + total`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        weights = _emit_broadcast(context, builder, values[0], weight, vector)
        return _emit_call(builder, "fmuladd", weights.type, [weights, *values[1:]], vector)

    return vector(weight, vector, total), generate_code


@_define_intrinsic
def multiply_add_bytes(typing_context: Any, weight: Any, vector: Any, total: Any, byte_index: Any) -> Any:
    """Return `weight * byte // 256 + total` in uint16, for byte 0 (low) or 1 (high) of each lane of `vector`."""
    if not isinstance(byte_index, types.IntegerLiteral):
        return None

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes, wide_type = values[1], ir.VectorType(ir.IntType(32), vector.width)
        if byte_index.literal_value:
            high_bytes = builder.and_(lanes, lanes.type([0xFF00] * vector.width))
        else:
            high_bytes = builder.shl(lanes, lanes.type([8] * vector.width))
        weights = _emit_broadcast(context, builder, values[0], weight, vector)
        # LLVM lowers this pattern to one multiply-high instruction.
        products = builder.mul(builder.zext(high_bytes, wide_type), builder.zext(weights, wide_type))
        high_halves = builder.lshr(products, wide_type([16] * vector.width))
        return builder.add(values[2], builder.trunc(high_halves, lanes.type))

    return vector(weight, vector, total, byte_index), generate_code


@_define_intrinsic
def convert_to_float(typing_context: Any, vector: Any) -> Any:
    """Return a vector of unsigned integers as float32."""
    result = SimdVector(types.float32, vector.width)
    return result(vector), lambda context, builder, _, values: builder.uitofp(
        values[0], context.get_value_type(result)
    )


@_define_intrinsic
def select_max(typing_context: Any, vector: Any, other: Any) -> Any:
    """Return the lane-wise maximum of two vectors."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return vector(vector, other), generate_code


@_define_intrinsic
def reduce_max(typing_context: Any, vector: Any) -> Any:
    """Return the maximum over all lanes, none of which may be NaN."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        maximum = _emit_call(builder, "vector.reduce.fmax", values[0].type.element, list(values), vector)
        maximum.fastmath.add("nnan")
        return maximum

    return vector.dtype(vector), generate_code


def _define_comparison(operator: str, vector: Any, operand: Any) -> Any:
    """Return the definition of an intrinsic that compares lanes of floats or of unsigned integers."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(vector.dtype, types.Float) else builder.icmp_unsigned
        flags = compare(operator, values[0], _emit_broadcast(context, builder, values[1], operand, vector))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.width)), ir.IntType(64))

    return types.int64(vector, operand), generate_code


@_define_intrinsic
def compare_at_least(typing_context: Any, vector: Any, threshold: Any) -> Any:
    """Return a bit mask of the lanes, at most 64, that are >= `threshold`, a scalar or a vector."""
    return _define_comparison(">=", vector, threshold)


@_define_intrinsic
def compare_equal(typing_context: Any, vector: Any, value: Any) -> Any:
    """Return a bit mask of the lanes, at most 64, that equal `value`, a scalar or a vector."""
    return _define_comparison("==", vector, value)


@_define_intrinsic
def find_lowest_bit(typing_context: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of a nonzero `mask`."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(1))


@_define_intrinsic
def prefetch_element(typing_context: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line of `array` at `offset`. An out-of-bounds offset is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(prefetch, [address, int32(0), int32(3), int32(1)])

    return types.void(array, types.intp), generate_code


@inline_no_alloc
def find_max(values: Array, start: int, count: int) -> Any:
    """Return the maximum of `count` elements from offset `start`. `count` is a positive multiple of `SIMD_WIDTH`."""
    maximum = load_vector(values, start, SIMD_WIDTH)
    for offset in range(start + SIMD_WIDTH, start + count, SIMD_WIDTH):
        maximum = select_max(maximum, load_vector(values, offset, SIMD_WIDTH))
    return reduce_max(maximum)
