"""What CuPy's failures mean: too little memory, or a part of the toolkit that does not work here."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from typing import TypeVar

from gpuclust.backends.protocol import BackendUnavailableError

Result = TypeVar("Result")

# cuBLAS and cuSOLVER answer NOT_INITIALIZED when there is no room for a new handle.
_NO_MEMORY = ("OUT_OF_MEMORY", "cudaErrorMemoryAllocation", "STATUS_ALLOC_FAILED", "STATUS_NOT_INITIALIZED")


def guarded(call: Callable[[], Result], *, again: bool = True) -> Result:
    """Return `call()`, with CuPy's failures as `MemoryError` or `BackendUnavailableError`.

    The driver and the libraries allocate outside CuPy's pool, which may be holding all the free memory. So when they
    run out, the pool is emptied and the call is made again.
    """
    try:
        return call()
    except Exception as error:
        if not _comes_from_cupy(error):
            raise
        message = str(error)
        if not any(status in message for status in _NO_MEMORY):
            raise BackendUnavailableError(f"CuPy reported {type(error).__name__}: {message}") from error
        if not again:
            raise MemoryError(f"The GPU has no memory left for CUDA's own needs ({message}).") from error

    def with_room() -> Result:  # By now the failed call's arrays have gone back to the pool.
        cupy = sys.modules["cupy"]
        cupy.get_default_memory_pool().free_all_blocks()
        for library in "cublas", "cusolver":
            if library.upper() in message:  # Asking opens the handle, before the pool fills up again.
                getattr(cupy.cuda.Device(), f"{library}_handle")
        return call()

    return guarded(with_room, again=False)


def _comes_from_cupy(error: Exception) -> bool:
    """Errors in the arguments, such as `ValueError`, and the pool's own `MemoryError` do not count."""
    cupy = sys.modules.get("cupy")
    if cupy is None or isinstance(error, BackendUnavailableError):
        return False
    if not isinstance(error, RuntimeError | OSError | ImportError | cupy.cuda.compiler.CompileException):
        return False
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.startswith(cupy.__name__) for module in modules)
