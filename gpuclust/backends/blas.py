"""Living with the host's BLAS and LAPACK, and with the limits that the user has put on native threads.

BLAS's threads compete with ours, its calls do not hear Ctrl-C, and OpenBLAS ends the process if it is refused memory.
"""

from __future__ import annotations

import math
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from threading import Lock, get_ident
from typing import Any, NamedTuple, TypeVar

import joblib
import numpy as np
from threadpoolctl import LibController, ThreadpoolController

from gpuclust.backends.numpy import tuning

Result = TypeVar("Result")

SLOW_VALUES = 2**21  # Factoring a matrix of this size takes about half a second.
# What OpenBLAS maps for each thread that is in it, and keeps: as NumPy's and SciPy's wheels build it, and as others do.
_WHEEL_BUFFER_BYTES = 33 * 2**20
_OTHER_BUFFER_BYTES = 129 * 2**20
_THREAD_BYTES = 160 * 2**20  # The address space of a new thread's stack and heap.
_MOST_OPENBLAS_THREADS = 64  # In NumPy's wheels.


class _Setting(NamedTuple):
    library: LibController
    threads: int


class _Libraries(NamedTuple):
    controller: ThreadpoolController
    shared: list[LibController]  # The BLAS libraries with one limit for the whole process,
    local: list[LibController]  # and those with one for each thread.
    defaults: list[_Setting]  # Where a user's limit shows, and the threads that it starts with.
    buffer_bytes: int  # What OpenBLAS wants for a caller, or 0.


class _Hold(NamedTuple):
    """What one thread's calls of `single_threaded_blas` share."""

    calls: set[object]
    users_limit: float  # From before the hold, which hides it.
    undo: ExitStack


_lock = Lock()
_holds: dict[int, _Hold] = {}  # By thread.
_lowered: dict[str, _Setting] = {}  # By file: what the shared libraries had before the holds.


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS's threads off our cores, and their number out of a result's last digits.

    Where the limit is the whole process's, the first of the calls that overlap sets it and the last lifts it.
    """
    reserve_buffers()
    call = object()
    thread = get_ident()
    hold = _holds.get(thread) or _Hold(set(), users_limit(), ExitStack())
    try:
        with _lock:
            _holds[thread] = hold
            if not hold.calls:
                _lower(hold.undo)
            hold.calls.add(call)
        yield
    finally:
        with _lock:
            hold.calls.discard(call)
            if not hold.calls:
                _holds.pop(thread, None)
                _lift_unless_held()
                hold.undo.close()


def _lower(undo: ExitStack) -> None:
    libraries = _libraries()
    local = libraries.controller.select(filepath=[library.filepath for library in libraries.local])
    undo.enter_context(local.limit(limits=1))
    for library in libraries.shared:
        if (before := library.num_threads) != 1:
            _lowered[library.filepath] = _Setting(library, before)
            _set(library, 1)


def _lift_unless_held() -> None:
    if not _holds:
        for library, before in _lowered.values():
            if library.num_threads == 1:
                _set(library, before)
        _lowered.clear()


def _set(library: LibController, threads: int) -> None:
    """threadpoolctl obeys only the thread that first set OpenBLAS's limit, and the last call may end in another."""
    if not hasattr(library, "clear_controlling_thread"):
        library.set_num_threads(threads)
        return
    library.clear_controlling_thread(force=True)
    try:
        library.set_num_threads(threads)
    finally:
        library.clear_controlling_thread()


def blas_for_side(side: int) -> AbstractContextManager[object]:
    """Return the context in which to factor a matrix of this side: on one thread if it is small."""
    reserve_buffers()
    is_small = tuning.BLAS_TINY_SIDE < side <= tuning.BLAS_SMALL_SIDE
    return single_threaded_blas() if is_small else nullcontext()


def users_limit() -> float:
    """Return the threads that `threadpool_limits` allows here, or infinity."""
    if hold := _holds.get(get_ident()):
        return hold.users_limit
    limit = math.inf
    for library, default in _libraries().defaults:
        before = _lowered.get(library.filepath)
        threads = before.threads if before else library.num_threads
        if threads and threads < default:
            limit = min(limit, threads)
    return limit


def under_same_limits(function: Callable[..., Result]) -> Callable[..., Result]:
    """Return `function` for one of our own threads to call, with the limits on BLAS that this thread has."""
    limits = [(library, library.num_threads) for library in _libraries().local]

    def limited(*args: Any, **options: Any) -> Result:
        for library, threads in limits:
            library.set_num_threads(threads)
        return function(*args, **options)

    return limited


def most_callers(wanted: int) -> int:
    """Return how many threads may work on this one's tasks. If they call BLAS, each must find room for a buffer."""
    if get_ident() in _holds and (buffer := _libraries().buffer_bytes):
        while wanted > 1 and not can_map((wanted - 1) * (buffer + _THREAD_BYTES)):
            wanted //= 2
    return wanted


def reserve_buffers() -> None:
    """Have OpenBLAS take its buffer now, when a want of memory can still be reported. NumPy and SciPy each have one."""
    _reserve(np.linalg.cholesky)
    if cholesky := getattr(sys.modules.get("scipy.linalg.lapack"), "dpotrf", None):
        _reserve(cholesky)


@cache
def _reserve(cholesky: Callable[[Any], Any]) -> None:
    if (buffer := _libraries().buffer_bytes) and not can_map(buffer):
        raise MemoryError(f"BLAS needs {buffer / 1e6:.0f} MB to work in, and there is less. Raise the memory limit.")
    with _lock:
        for library in _libraries().shared:  # A fork stops its own threads. They must take their buffers back first.
            _set(library, library.num_threads)
    cholesky(np.eye(2))


def can_map(n_bytes: int) -> bool:
    """Tell whether the system would grant this much address space now."""
    try:
        mmap.mmap(-1, n_bytes, access=mmap.ACCESS_COPY).close()
    except OSError:
        return False
    return True


def interruptibly(function: Callable[..., Result], matrix: Any, *args: Any, **options: Any) -> Result:
    """Call `np.matmul` or `np.linalg`. A large matrix goes to another thread, so that this one hears Ctrl-C.

    LAPACK cannot be stopped: an abandoned call runs on to its end, and the process waits for it before it exits.
    """
    if matrix.size < SLOW_VALUES or not can_map(_THREAD_BYTES):
        return function(matrix, *args, **options)
    pool = ThreadPoolExecutor(1, "gpuclust-lapack")
    call = pool.submit(under_same_limits(function), matrix, *args, **options)
    pool.shutdown(wait=False)
    return call.result()


def _libraries() -> _Libraries:
    return _find_libraries("scipy.linalg.lapack" in sys.modules, "sklearn.base" in sys.modules)


@cache
def _find_libraries(*imported: bool) -> _Libraries:
    """Search again after each import that brings a BLAS or an OpenMP runtime."""
    controller = ThreadpoolController()
    shared: list[LibController] = []
    local: list[LibController] = []
    defaults = []
    buffer = 0
    for library in controller.lib_controllers:
        layer = getattr(library, "threading_layer", None)
        if library.user_api == "openmp":
            defaults.append(_Setting(library, _default_threads(library.filepath, "OMP")))
        elif library.user_api == "blas":
            is_local = library.internal_api == "mkl" or layer == "openmp"
            (local if is_local else shared).append(library)
        if library.internal_api == "openblas":
            buffer = max(buffer, _WHEEL_BUFFER_BYTES if library.prefix == "libscipy_openblas" else _OTHER_BUFFER_BYTES)
            if layer == "pthreads":  # It may be the only library that was loaded when the user set the limit.
                default = _default_threads(library.filepath, "OPENBLAS", "GOTO", "OMP")
                defaults.append(_Setting(library, min(default, _MOST_OPENBLAS_THREADS)))
    return _Libraries(controller, shared, local, defaults, buffer)


@cache
def _default_threads(file: str, *prefixes: str) -> int:
    """A library reads its variables once, as it is loaded."""
    cores = joblib.cpu_count()
    asked = filter(None, (threads_in(f"{prefix}_NUM_THREADS") for prefix in prefixes))
    return min(next(asked, cores), cores)


def threads_in(variable: str) -> int:
    """Return the number of threads that an environment variable names, or 0."""
    value = os.environ.get(variable, "").partition(",")[0]
    return int(value) if value.isdecimal() else 0


def _forget_other_threads() -> None:
    global _lock
    _lock = Lock()
    for thread in _holds.keys() - {get_ident()}:
        del _holds[thread]
    _lift_unless_held()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
