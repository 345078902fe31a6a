"""One pool of threads for all kernels. Numba's own layers abort under two Python threads or after a fork."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import joblib
import numpy as np

from gpuclust.backends import blas

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work is counted in multiply-adds of a tile loop, of which a core does some 3e10 a second.
LEAST_WORK = 3e6  # A smaller task is done before another thread has woken.
MOST_WORK = 1e10  # A larger one would keep Ctrl-C waiting.

wanted = np.zeros(1, np.int64)  # Set when `run` needs the threads that are watching for a `team.spread`.


def count() -> int:
    """Return the cores that this process may use, or the threads that the user has asked of OpenMP or Numba."""
    asked = filter(None, (blas.threads_in("OMP_NUM_THREADS"), blas.threads_in("NUMBA_NUM_THREADS")))
    return int(min(min(asked, default=_cores()), blas.users_limit(), _numbas_limit()))


def _numbas_limit() -> float:
    """Return what `numba.set_num_threads` was given. `get_num_threads` would start Numba's own threads."""
    parallel: Any = sys.modules.get("numba.np.ufunc.parallel")
    threads = parallel._get_num_threads() if hasattr(parallel, "_get_num_threads") else 0
    return threads if threads and threads < parallel.NUM_THREADS else math.inf


def split(n: int, work_each: float, most: float = math.inf, multiple: int = 1) -> list[slice]:
    """Cut `range(n)` into even pieces for `run`, of about `most` items or fewer, and at multiples of `multiple`.

    The cuts depend on the number of threads. Sums whose rounding matters use `blocks` instead.
    """
    work = n * work_each
    if work < 2 * LEAST_WORK and n <= most:
        return [slice(0, n)]
    threads = max(1, min(count(), int(work / LEAST_WORK)))
    rounds = max(work / MOST_WORK / threads, n / most / threads, min(4, work / (30 * LEAST_WORK) / threads))
    units = -(-n // multiple)
    pieces = min(units, threads * math.ceil(rounds))
    return [slice(*ends) for ends in pairwise(min(n, units * i // pieces * multiple) for i in range(pieces + 1))]


def blocks(n: int, size: int) -> list[slice]:
    """Cut `range(n)` into pieces of a fixed size, whatever the number of threads."""
    return [slice(start, min(n, start + size)) for start in range(0, n, size)]


def run(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `task(item)` for each item, in order. The calling thread takes part, so tasks may call `run` too."""
    if len(items) == 1:
        return [task(items[0])]
    results: list[Any] = [None] * len(items)
    # A cancelled call lies in the pool's queue until a thread gets to it, which takes long on a busy machine. So the
    # call is given only this list, which ends up empty: whatever else it held would stay in memory.
    waiting = [(task, item, results, position) for position, item in enumerate(items)][::-1]
    threads, wanted[0] = count(), True
    helpers = []
    try:
        with suppress(RuntimeError):  # Python is exiting, or can start no more threads.
            for _ in range(blas.most_callers(min(threads, len(items))) - 1):
                helpers.append(pool(threads).submit(blas.under_same_limits(_work_through), waiting))
        _work_through(waiting)
    finally:
        errors = list(filter(None, (helper.exception() for helper in helpers if not helper.cancel())))  # Waits for all.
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


@cache
def pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads - 1, "gpuclust")


_cores = cache(joblib.cpu_count)  # It honours CPU affinity and a container's quota.
blas.reserve_buffers()  # For the small products that any algorithm may make.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)
    os.register_at_fork(after_in_child=_cores.cache_clear)
