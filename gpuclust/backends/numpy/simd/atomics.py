"""Atomic operations on an item of an array that threads share."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuclust.backends.numpy.simd.lowering import item_address


def _integer_like(array: Any) -> Any:
    return ir.IntType(array.dtype.bitwidth)


def _address(context: Any, builder: Any, array: Any, args: list[Any]) -> Any:
    """Return the item's address, as that of an integer."""
    return builder.bitcast(item_address(context, builder, array, args[0], args[1]), _integer_like(array).as_pointer())


@intrinsic
def atomic_load(typing: Any, array: Any, offset: Any) -> Any:
    """Read an item that other threads may be writing."""

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        value = builder.load_atomic(_address(context, builder, array, args), "monotonic", array.dtype.bitwidth // 8)
        return builder.bitcast(value, context.get_value_type(array.dtype))

    return array.dtype(array, types.intp), build


def _adder(ordering: str) -> Any:
    def define(typing: Any, array: Any, offset: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
            return builder.atomic_rmw("add", _address(context, builder, array, args), args[2], ordering)

        return array.dtype(array, types.intp, array.dtype), build

    return intrinsic(define)


# Each takes (array, offset, value), adds atomically, and returns the integer that was there.
atomic_add = _adder("monotonic")  # Relaxed: it orders no other read or write.
fetch_add = _adder("seq_cst")  # It also shows this thread's earlier writes to the next thread that calls it there.


@intrinsic
def compare_and_swap(typing: Any, array: Any, offset: Any, old: Any, new: Any) -> Any:
    """Replace an item that still has the bits of `old`, and tell whether it had."""

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        old_bits, new_bits = (builder.bitcast(value, _integer_like(array)) for value in args[2:])
        outcome = builder.cmpxchg(_address(context, builder, array, args), old_bits, new_bits, "monotonic")
        return builder.extract_value(outcome, 1)

    return types.boolean(array, types.intp, array.dtype, array.dtype), build
