"""Running one kernel on all the cores, with no Python between its pieces.

Waking a thread and handing it the GIL takes as long as a whole round of a middling fit. So after a `spread`, the
pool's threads watch a *board* for a moment, from compiled code, and join the next one within microseconds. The caller
takes part and waits only for pieces that others have begun: a late or missing thread costs nothing but its help.

A kernel for `spread` takes a `Share` first, returns nothing, and begins with `if delegated(share): return`.
"""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import thread as pools
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from gpuclust.backends.numpy import threads
from gpuclust.backends.numpy.integers import fetch_add, peek
from gpuclust.backends.numpy.jit import as_index, kernel, routine
from gpuclust.backends.numpy.simd import item, put
from gpuclust.backends.protocol import Array

_LEAST_WORK = 3e5  # For each seat, in the units of `threads`: ten microseconds.
_MOST_PIECES = 6  # For each seat. More would even out the load, but each has a fixed cost.
_MOST_SEATS = 256
_WATCH = 1000  # Times that a thread finds the board empty before it sleeps: about a millisecond.
_SPINS = 2**17  # Looks that the caller takes for the last pieces before it offers its core to other programs.

# The board: a line about the job, and then a line for each seat with the next of its pieces.
_CALL, _PRESENT, _START, _STOP, _STEP, _SEATS = range(6)
_LINE = 16  # Items: enough to keep the seats' cache lines apart.
_LEADER = -1  # As a share's seat, tells `delegated` to hand the work out.

_offer_core = types.ExternalFunction("SwitchToThread" if os.name == "nt" else "sched_yield", types.int32())


class Share(NamedTuple):
    """The items to work on, and a `seat` that no other thread has meanwhile: an index into scratch space."""

    first: int
    end: int
    seat: int
    board: Array


def seats_for(work: float) -> int:
    """Return the most threads that `spread` would give to this much work."""
    return 1 if work < 2 * _LEAST_WORK else min(threads.count(), int(work / _LEAST_WORK), _MOST_SEATS)


def spread(
    task: Callable[..., None],
    n: int,
    work_each: float,
    *args: Any,
    seats: int | None = None,
    most: float = math.inf,
    multiple: int = 1,
    worst_each: float = 0,
) -> None:
    """Call `task(share, *args)` for shares that cover `range(n)`, on no more than `seats` from `seats_for`.

    Shares start at multiples of `multiple`, and hold no more than `most` items rounded up to one. Where
    `work_each` is a guess, `worst_each` keeps Ctrl-C from waiting on a wrong one.
    """
    work, worst_each, team = n * work_each, max(work_each, worst_each), _team()
    seats = seats_for(work) if seats is None else max(1, min(seats, int(work / _LEAST_WORK)))
    if seats == 1 and n <= most and n * worst_each < threads.MOST_WORK:
        return task(Share(0, n, 0, _NO_BOARD), *args)
    pieces = max(min(_MOST_PIECES * seats, work / (8 * _LEAST_WORK)), n / most, n * worst_each / threads.MOST_WORK)
    step = -(-n // (math.ceil(pieces / seats) * seats * multiple)) * multiple
    claim = object()
    try:
        if seats == 1 or not team.grant(claim):  # Another of the user's threads may have the team.
            for start in range(0, n, step):
                task(Share(start, min(n, start + step), 0, _NO_BOARD), *args)
            return None
        if work > 100 * _LEAST_WORK:  # Loading or compiling the kernel would outlast the others' watch.
            task(Share(0, 0, 0, _NO_BOARD), *args)
        wave = step * seats * max(1, int(threads.MOST_WORK / (step * worst_each)))  # Ctrl-C is heard between waves.
        for start in range(0, n, wave):
            team.call(seats)
            team.job[_START], team.job[_STOP], team.job[_STEP] = start, min(n, start + wave), step
            task(Share(0, 0, _LEADER, team.board), *args)
    finally:
        if team.claim is claim:  # Ctrl-C lands just after calls. A lock's `acquire` is one, and would stay held.
            team.claim = None


class _Team:
    def __init__(self) -> None:
        self.board = np.zeros(_LINE * (_MOST_SEATS + 1), np.int64)
        self.job = self.board.data  # The same memory, which Python indexes sooner through a view.
        self.claim: object = None  # That of the `spread` which has the team.
        self._awake = bytearray(_MOST_SEATS)
        self._granting, self._sitting = threading.Lock(), [threading.Lock() for _ in range(_MOST_SEATS)]

    def grant(self, claim: object) -> bool:
        """Give the team to this claim if no other has it, and tell whether it does now."""
        with self._granting:
            if self.claim is None:
                self.claim = claim
        return self.claim is claim

    def call(self, seats: int) -> None:
        """Wake those who are asleep. They come when they can."""
        # Python joins the pool before it exits, so a daemon thread's calls must not keep the others watching then.
        self.job[_SEATS], threads.wanted[0] = seats, pools._shutdown
        while (seat := self._awake.find(False, 1, seats)) > 0:  # Seat 0 is the leader's.
            _watch(self.board, seat, np.ones(1, np.int64))  # Loads it here, where errors and Ctrl-C are heard.
            try:
                self._awake[seat] = True
                with suppress(RuntimeError):  # Python is exiting, or can start no more threads.
                    threads.pool(max(seats, threads.count())).submit(self._sit, seat)
            except BaseException:  # After Ctrl-C the seat may or may not be taken, so the next call offers it again.
                self._awake[seat] = False
                raise

    def _sit(self, seat: int) -> None:
        if not self._sitting[seat].acquire(blocking=False):
            return
        try:
            _watch(self.board, seat, threads.wanted)
            while self.job[_CALL] and not threads.wanted[0]:  # It came while this thread waited for the GIL.
                _watch(self.board, seat, threads.wanted)
        finally:
            self._sitting[seat].release()
            self._awake[seat] = False


_team = cache(_Team)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.cache_clear)
_NO_BOARD = np.empty(0, np.int64)


@kernel
def _watch(board: Array, seat: int, wanted: Array) -> None:
    looks = 0
    while looks < _WATCH and not peek(wanted, 0):
        looks += 1
        if peek(board, _CALL):
            looks = 0 if _join(board, seat) else looks
        _offer_core()


@routine
def _join(board: Array, seat: int) -> bool:
    """The leader withdraws a call, and then waits for all who are present. So a call that is seen here stays whole."""
    fetch_add(board, _PRESENT, 1)
    call = fetch_add(board, _CALL, 0)
    needed = call != 0 and seat < item(board, _SEATS)
    if needed:
        _work(board, call, seat)
    fetch_add(board, _PRESENT, -1)
    return needed


@routine
def _lead(board: Array, call: int) -> None:
    for seat in range(item(board, _SEATS)):
        put(board, _LINE * (seat + 1), 0)
    fetch_add(board, _CALL, call)
    _work(board, call, as_index(0))
    fetch_add(board, _CALL, -call)
    looks = 0
    while fetch_add(board, _PRESENT, 0):
        while peek(board, _PRESENT):
            looks += 1
            if looks > _SPINS:
                _offer_core()


@routine
def _work(board: Array, call: int, seat: int) -> None:
    """Take this seat's own run of pieces, whose rows it may still have in cache, and then what is left of the rest."""
    start, stop, step, seats = item(board, _START), item(board, _STOP), item(board, _STEP), item(board, _SEATS)
    run = (stop - start + step * seats - 1) // (step * seats)
    for turn in range(seats):
        owner = (seat + turn) % seats
        while True:
            piece = fetch_add(board, _LINE * (owner + 1), 1)
            first = start + (owner * run + piece) * step
            if piece >= run or first >= stop:
                break
            _repeat(call, first, first + step if first + step < stop else stop, seat)


# A *call* is the address of a function of this type, followed in memory by the arguments that the kernel was given.
_I64 = ir.IntType(64)
_REPEATER = ir.FunctionType(ir.VoidType(), [_I64] * 4)


@intrinsic
def _repeat(typing: Any, call: Any, start: Any, stop: Any, seat: Any) -> Any:
    """Make a call again, for another share."""

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> None:
        builder.call(builder.load(builder.inttoptr(args[0], _REPEATER.as_pointer().as_pointer())), args)

    return types.void(*[types.int64] * 4), build


@intrinsic
def delegated(typing: Any, share: Any) -> Any:
    """In the leader's call of a kernel, have the team repeat that call for each share, and then return True."""

    def build(context: Any, builder: Any, signature: Any, args: list[Any]) -> Any:
        _, _, seat, board = cgutils.unpack_tuple(builder, args[0])
        leads, task = builder.icmp_signed("==", seat, _I64(_LEADER)), builder.function
        with builder.if_then(leads):
            repeater = ir.Function(builder.module, _REPEATER, f"{task.name}.repeat")
            repeater.linkage = "internal"
            record = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, [repeater, *task.args]))

            inner, (call, *piece) = ir.IRBuilder(repeater.append_basic_block()), repeater.args
            _, *arguments = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(call, record.type)))
            first = len(task.args) - len(context.call_conv.get_arguments(task))  # Numba's own arguments come before.
            arguments[first : first + len(piece)] = piece
            inner.call(task, arguments)
            inner.ret_void()

            kinds = types.void(share.types[-1], types.int64)
            lead = context.get_function(context.typing_context.resolve_value_type(_lead), kinds)
            lead(builder, [board, builder.ptrtoint(record, _I64)])
        return leads

    typing.resolve_function_type(typing.resolve_value_type(_lead), (share.types[-1], types.int64), {})
    return types.boolean(share), build
