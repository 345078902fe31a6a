"""Running on all the cores.

    @parallel_kernel
    def _double(part: Range, values: Array) -> None:
        for i in range(part.start, part.stop):
            values[i] *= 2

    parallel_for(_double, len(values), 1, values)

Compiled code cannot call BLAS or make arrays. Work that must goes to the same threads through `parallel_map`.
Work is counted in multiply-adds of a tile loop, of which a core does some 3e10 a second.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuclust.backends import blas
from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.runtime import job_slot, pool
from gpuclust.backends.numpy.runtime.jit import entry_point, inline
from gpuclust.backends.numpy.runtime.job_slot import lead, this_call
from gpuclust.backends.protocol import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_WORK = 1e10  # In one call of a kernel. More would keep Ctrl-C waiting.

_CALLER = -1  # In place of a worker, tells a kernel to hand its call out.
_NO_SLOT = np.empty(0, np.int64)


class Range(NamedTuple):
    """The items to work on, and the number of a `worker` that no other thread has meanwhile: an index into scratch."""

    start: int
    stop: int
    worker: int


def parallel_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function(part: Range, *args)` for `parallel_for`.

    The range may be empty. The function must not raise: an error on a worker would be lost.
    """
    body = inline(function)

    def entry(start: int, stop: int, worker: int, slot: Array, *args: Any) -> None:
        if worker == _CALLER:
            lead(slot, this_call())
        else:
            body(Range(start, stop, worker), *args)

    return entry_point(entry, function)


def workers_for(work: float) -> int:
    """Return the most workers that `parallel_for` would give to this much work."""
    if work < 2 * tuning.LEAST_WORK_PER_WORKER:
        return 1
    return min(pool.n_threads(), int(work / tuning.LEAST_WORK_PER_WORKER), pool.MOST_WORKERS)


def parallel_for(
    kernel: Callable[..., None],
    n: int,
    work_each: float,
    *args: Any,
    workers: int | None = None,
    most: float = math.inf,
    multiple: int = 1,
    worst_each: float = 0,
) -> None:
    """Call a `parallel_kernel` on ranges that cover `range(n)`, with no more than `workers` from `workers_for`.

    Ranges start at multiples of `multiple`, and hold no more than `most` items rounded up to one. Where `work_each`
    is a guess, `worst_each` keeps Ctrl-C from waiting on a wrong one.
    """
    work = n * work_each
    worst_each = max(work_each, worst_each)
    busy_workers = int(work / tuning.LEAST_WORK_PER_WORKER)
    workers = workers_for(work) if workers is None else max(1, min(workers, busy_workers))
    if workers == 1 and n <= most and n * worst_each < MOST_WORK:
        return kernel(0, n, 0, _NO_SLOT, *args)

    for_balance = min(tuning.MOST_RANGES_PER_WORKER * workers, work / tuning.LEAST_WORK_PER_RANGE)
    n_ranges = max(for_balance, n / most, n * worst_each / MOST_WORK)
    n_ranges = math.ceil(n_ranges / workers) * workers
    step = math.ceil(n / (n_ranges * multiple)) * multiple

    shared = pool.shared_workers()
    claim = object()
    try:
        if workers == 1 or not shared.grant(claim):  # Another of the user's threads may have the workers.
            for start in range(0, n, step):
                kernel(start, min(n, start + step), 0, _NO_SLOT, *args)
            return None
        if work > tuning.LEAST_WORK_TO_PRELOAD:
            kernel(0, 0, 0, _NO_SLOT, *args)  # Loads the machine code before the workers wake.
        per_job = step * workers * max(1, int(MOST_WORK / (step * worst_each)))  # Ctrl-C is heard between jobs.
        for start in range(0, n, per_job):
            shared.wake(workers)
            shared.job[job_slot.START] = start
            shared.job[job_slot.STOP] = min(n, start + per_job)
            shared.job[job_slot.STEP] = step
            kernel(0, 0, _CALLER, shared.slot, *args)
    finally:
        if shared.claim is claim:  # Ctrl-C lands just after calls. A lock's `acquire` is one, and would stay held.
            shared.claim = None


def parallel_map(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `task(item)` for each item, in order. The calling thread takes part, so calls can be nested."""
    if len(items) == 1:
        return [task(items[0])]
    results: list[Any] = [None] * len(items)
    # A cancelled call lies in the pool's queue until a thread gets to it, which takes long on a busy machine. So the
    # call is given only this list, which ends up empty: whatever else it held would stay in memory.
    waiting = [(task, item, results, position) for position, item in enumerate(items)][::-1]
    threads = pool.n_threads()
    pool.recalled[0] = True
    helpers = []
    try:
        with suppress(RuntimeError):  # Python is exiting, or can start no more threads.
            for _ in range(blas.most_callers(min(threads, len(items))) - 1):
                helpers.append(pool.executor(threads).submit(blas.under_same_limits(_work_through), waiting))
        _work_through(waiting)
    finally:
        # Cancel the helpers that have not begun, and wait for all the others.
        errors = list(filter(None, (helper.exception() for helper in helpers if not helper.cancel())))
    if errors:
        del helpers  # An error holds this frame. If the frame held the error too, the arrays would await the collector.
        raise errors.pop()
    return results


def _work_through(waiting: list[Any]) -> None:
    try:
        while waiting:
            try:
                task, item, results, position = waiting.pop()
            except IndexError:  # Another thread took the last one.
                return
            results[position] = task(item)
    finally:
        waiting.clear()  # After an error or Ctrl-C, the others finish the task in hand and stop.


def split(n: int, work_each: float, most: float = math.inf, multiple: int = 1) -> list[slice]:
    """Cut `range(n)` evenly for `parallel_map`, at multiples of `multiple`, into slices of about `most` items or fewer.

    The cuts depend on the number of threads. Sums whose rounding matters use `blocks` instead.
    """
    work = n * work_each
    if work < 2 * tuning.LEAST_WORK_PER_TASK and n <= most:
        return [slice(0, n)]
    threads = max(1, min(pool.n_threads(), int(work / tuning.LEAST_WORK_PER_TASK)))
    for_balance = min(tuning.MOST_TASKS_PER_THREAD, work / tuning.LEAST_WORK_PER_EXTRA_TASK / threads)
    tasks_each = math.ceil(max(work / MOST_WORK / threads, n / most / threads, for_balance))
    units = math.ceil(n / multiple)
    n_tasks = min(units, threads * tasks_each)
    cuts = [min(n, units * i // n_tasks * multiple) for i in range(n_tasks + 1)]
    return [slice(start, stop) for start, stop in pairwise(cuts)]
