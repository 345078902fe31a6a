"""Masks from comparing a vector's worth of integers, and lists of the lanes that a mask has set."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuclust.backends.numpy.runtime.jit import inline
from gpuclust.backends.numpy.simd.lowering import VectorType, convert, vector_address

# For each value of a byte, eight bytes: the positions of its set bits, and then zeros.
_SET_BITS = b"".join(bytes(bit for bit in range(8) if byte >> bit & 1).ljust(8, b"\0") for byte in range(256))


def _comparer(symbol: str) -> Any:
    def define(typing: Any, array: Any, offset: Any, value: Any, like: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
            values = builder.load(vector_address(context, builder, array, args[0], args[1], like.lanes), align=1)
            repeated = convert(context, builder, args[2], value, VectorType(array.dtype, like.lanes))
            return builder.icmp_signed(symbol, values, repeated)

        return VectorType(types.boolean, like.lanes)(array, types.intp, value, like), build

    return intrinsic(define)


# Each takes (array, offset, value, like), and returns a mask with as many lanes as the vector `like`.
equals = _comparer("==")
differs = _comparer("!=")
exceeds = _comparer(">")


@intrinsic
def count_bits(typing: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


@inline
def append_lanes(queue: Any, length: int, first: int, mask: int, n_lanes: int) -> int:
    """Append `first + lane` for each bit of `mask` to an int32 queue, with no branch, and return its new length.

    The queue needs room for eight items more.
    """
    for lane in range(0, n_lanes, 8):
        byte = (mask >> lane) & 0xFF
        _write_set_bits(queue, length, first + lane, byte)
        length += count_bits(byte)
    return length


@intrinsic
def _write_set_bits(typing: Any, queue: Any, offset: Any, first: Any, byte: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> None:
        table = context.insert_unique_const(builder.module, "set_bits", cgutils.make_bytearray(_SET_BITS))
        entry = builder.gep(builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer()), [args[3]])
        base = convert(context, builder, args[2], types.intp, VectorType(types.int32, 8))
        numbers = builder.add(builder.zext(builder.load(entry, align=1), base.type), base)
        builder.store(numbers, vector_address(context, builder, queue, args[0], args[1], 8), align=1)

    return types.void(queue, types.intp, types.intp, types.intp), build
