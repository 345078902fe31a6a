"""Operations on integers in arrays: comparing a vector's worth at once, and sharing one between threads."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from gpuclust.backends.numpy.runtime.jit import inline
from gpuclust.backends.numpy.simd.vector import VectorType, address, convert

# For each byte, where its set bits are.
_SET_BITS = b"".join(bytes(bit for bit in range(8) if byte >> bit & 1).ljust(8, b"\0") for byte in range(256))


def _comparer(symbol: str) -> Any:
    def define(typing: Any, array: Any, offset: Any, value: Any, like: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
            values = builder.load(address(context, builder, array, args[0], args[1], like.lanes), align=1)
            repeated = convert(context, builder, args[2], value, VectorType(array.dtype, like.lanes))
            return builder.icmp_signed(symbol, values, repeated)

        return VectorType(types.boolean, like.lanes)(array, types.intp, value, like), build

    return intrinsic(define)


# Each takes (array, offset, value, like), and returns a mask with as many lanes as the vector `like`.
equals, differs, exceeds = map(_comparer, ("==", "!=", ">"))


@intrinsic
def count_bits(typing: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


@inline
def append_lanes(queue: Any, length: int, first: int, mask: int, n_lanes: int) -> int:
    """Append `first + lane` for each bit of `mask` to an int32 queue, with no branch, and return its new length.

    The queue needs room for eight items more.
    """
    for lane in range(0, n_lanes, 8):
        _write_set_bits(queue, length, first + lane, mask >> lane & 255)
        length += count_bits(mask >> lane & 255)
    return length


@intrinsic
def _write_set_bits(typing: Any, queue: Any, offset: Any, first: Any, byte: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> None:
        table = context.insert_unique_const(builder.module, "set_bits", cgutils.make_bytearray(_SET_BITS))
        entry = builder.gep(builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer()), [args[3]])
        base = convert(context, builder, args[2], types.intp, VectorType(types.int32, 8))
        numbers = builder.add(builder.zext(builder.load(entry, align=1), base.type), base)
        builder.store(numbers, address(context, builder, queue, args[0], args[1], 8), align=1)

    return types.void(queue, types.intp, types.intp, types.intp), build


def _place(context: Any, builder: Any, array: Any, args: list[Any]) -> tuple[Any, Any]:
    """Return an item's address, and its type, as an integer."""
    integer = ir.IntType(array.dtype.bitwidth)
    return builder.bitcast(address(context, builder, array, args[0], args[1], 1), integer.as_pointer()), integer


@intrinsic
def peek(typing: Any, array: Any, offset: Any) -> Any:
    """Read an item that other threads may be writing."""

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        value = builder.load_atomic(_place(context, builder, array, args)[0], "monotonic", array.dtype.bitwidth // 8)
        return builder.bitcast(value, context.get_value_type(array.dtype))

    return array.dtype(array, types.intp), build


def _adder(ordering: str) -> Any:
    def define(typing: Any, array: Any, offset: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
            return builder.atomic_rmw("add", _place(context, builder, array, args)[0], args[2], ordering)

        return array.dtype(array, types.intp, array.dtype), build

    return intrinsic(define)


# Each takes (array, offset, value), adds atomically, and returns the integer that was there. `fetch_add` also shows
# this thread's earlier writes to the next thread that calls it there.
add_to, fetch_add = _adder("monotonic"), _adder("seq_cst")


@intrinsic
def swap_if(typing: Any, array: Any, offset: Any, old: Any, new: Any) -> Any:
    """Atomically replace an item that still has the bits of `old`, and tell whether it had."""

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        place, integer = _place(context, builder, array, args)
        values = (builder.bitcast(value, integer) for value in args[2:])
        return builder.extract_value(builder.cmpxchg(place, *values, "monotonic"), 1)

    return types.boolean(array, types.intp, array.dtype, array.dtype), build
