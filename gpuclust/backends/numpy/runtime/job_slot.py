"""Handing one call of a kernel to other threads, from compiled code.

Waking a thread and passing it the GIL takes as long as a whole iteration of a middling fit. So after a job, workers
watch the *job slot* for a moment, and join the next one within microseconds. The caller takes part, and waits only
for ranges that others have begun: a late or missing worker costs nothing but its help.
"""

from __future__ import annotations

import os
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from gpuclust.backends.numpy.runtime.jit import as_index, kernel, routine
from gpuclust.backends.numpy.simd.atomics import fetch_add, peek
from gpuclust.backends.numpy.simd.vector import item, put
from gpuclust.backends.protocol import Array

# The slot is an int64 array: a line about the job, and then a line for each worker with the next of its ranges.
CALL, PRESENT, START, STOP, STEP, WORKERS = range(6)
LINE = 16  # Items: enough to keep the workers' cache lines apart.

_WATCH = 1000  # Times that a worker finds the slot empty before it sleeps: about a millisecond.
_SPINS = 2**17  # Looks that the caller takes for the last ranges before it offers its core to other programs.

_offer_core = types.ExternalFunction("SwitchToThread" if os.name == "nt" else "sched_yield", types.int32())


@kernel
def watch(slot: Array, worker: int, recalled: Array) -> None:
    """Join each job that appears, until none has for a while or `recalled[0]` is set."""
    looks = 0
    while looks < _WATCH and not peek(recalled, 0):
        looks += 1
        if peek(slot, CALL) and _join(slot, worker):
            looks = 0
        _offer_core()


@routine
def _join(slot: Array, worker: int) -> bool:
    """The caller withdraws a call, and then waits for all who are present. So a call that is seen here stays whole."""
    fetch_add(slot, PRESENT, 1)
    call = fetch_add(slot, CALL, 0)
    needed = call != 0 and worker < item(slot, WORKERS)
    if needed:
        _work(slot, call, worker)
    fetch_add(slot, PRESENT, -1)
    return needed


@routine
def _lead(slot: Array, call: int) -> None:
    for worker in range(item(slot, WORKERS)):
        put(slot, LINE * (worker + 1), 0)
    fetch_add(slot, CALL, call)
    _work(slot, call, as_index(0))
    fetch_add(slot, CALL, -call)
    looks = 0
    while fetch_add(slot, PRESENT, 0):
        while peek(slot, PRESENT):
            looks += 1
            if looks > _SPINS:
                _offer_core()


@routine
def _work(slot: Array, call: int, worker: int) -> None:
    """Take this worker's own ranges, whose rows it may still have in cache, and then steal what is left of the rest."""
    start, stop, step = item(slot, START), item(slot, STOP), item(slot, STEP)
    n_workers = item(slot, WORKERS)
    ranges_each = (stop - start + step * n_workers - 1) // (step * n_workers)
    for turn in range(n_workers):
        owner = (worker + turn) % n_workers
        while True:
            number = fetch_add(slot, LINE * (owner + 1), 1)
            first = start + (owner * ranges_each + number) * step
            if number >= ranges_each or first >= stop:
                break
            _repeat(call, first, first + step if first + step < stop else stop, worker)


# A *call* is the address of a function of this type, followed in memory by the arguments that the kernel was given.
_I64 = ir.IntType(64)
_REPEATER = ir.FunctionType(ir.VoidType(), [_I64] * 4)


@intrinsic
def _repeat(typing: Any, call: Any, start: Any, stop: Any, worker: Any) -> Any:
    """Make a call again, for another range."""

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> None:
        builder.call(builder.load(builder.inttoptr(args[0], _REPEATER.as_pointer().as_pointer())), args)

    return types.void(*[types.int64] * 4), build


@intrinsic
def hand_out(typing: Any, slot: Any) -> Any:
    """Have the workers repeat the enclosing kernel's call for each range of the job in the slot.

    The kernel's first three arguments are the start, the stop and the worker, and each repeat has its own.
    """

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> None:
        task = builder.function
        repeater = ir.Function(builder.module, _REPEATER, f"{task.name}.repeat")
        repeater.linkage = "internal"
        record = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, [repeater, *task.args]))

        inner = ir.IRBuilder(repeater.append_basic_block())
        call, *own_range = repeater.args
        _, *arguments = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(call, record.type)))
        first = len(task.args) - len(context.call_conv.get_arguments(task))  # Numba's own arguments come before.
        arguments[first : first + len(own_range)] = own_range
        inner.call(task, arguments)
        inner.ret_void()

        lead = context.get_function(context.typing_context.resolve_value_type(_lead), types.void(slot, types.int64))
        lead(builder, [args[0], builder.ptrtoint(record, _I64)])

    typing.resolve_function_type(typing.resolve_value_type(_lead), (slot, types.int64), {})
    return types.void(slot), build
