"""Living with the host's BLAS and LAPACK: their threads compete with ours, and their calls do not hear Ctrl-C."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from threading import Lock
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")

SLOW_VALUES = 2**21  # Factoring a matrix of this size takes about half a second.

_libraries = cache(ThreadpoolController)
_lock, _limit = Lock(), ExitStack()
_holders: set[object] = set()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS's threads off our cores, and their number out of a result's last digits.

    The limit is the whole process's. So of calls that overlap, the first sets it and the last lifts it.
    """
    holder = object()
    try:
        with _lock:
            if not _holders:
                _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
            _holders.add(holder)
        yield
    finally:
        with _lock:
            _holders.discard(holder)
            if not _holders:
                _limit.close()


def blas_for_side(side: int) -> AbstractContextManager[object]:
    """Its threads gain nothing in factoring a small matrix, and then spin for a while on the cores that ours need.

    It starts none for a tiny one, which takes less time than saying so.
    """
    return single_threaded_blas() if 32 < side <= 400 else nullcontext()


def interruptibly(function: Callable[..., Result], matrix: Any, *args: Any, **options: Any) -> Result:
    """Call `np.matmul` or `np.linalg`. A large matrix goes to another thread, so that this one hears Ctrl-C.

    LAPACK cannot be stopped: an abandoned call runs on to its end, and the process waits for it before it exits.
    """
    if matrix.size < SLOW_VALUES:
        return function(matrix, *args, **options)
    pool = ThreadPoolExecutor(1, "gpuclust-lapack")
    call = pool.submit(function, matrix, *args, **options)
    pool.shutdown(wait=False)
    return call.result()


def _forget_other_threads() -> None:
    global _lock
    _lock = Lock()
    _holders.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
