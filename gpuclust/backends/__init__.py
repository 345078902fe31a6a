"""Choosing a backend at run time."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from gpuclust.backends.protocol import Array, Backend, BackendUnavailableError

NAMES = ("auto", "cuda", "numpy")
# Multiply-adds below which the copy and the launches cost more than a GPU saves. An estimate, not a measurement.
GPU_WORTHY_WORK = 2e9
_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13

_requested: ContextVar[str | None] = ContextVar("gpuclust_backend", default=None)


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run the enclosed calls on `"cuda"`, on `"numpy"`, or wherever suits each one (`"auto"`).

    The choice holds for the current thread or task alone, and overrides `GPUCLUST_BACKEND`.
    """
    if _checked(name, "backend") == "cuda":
        cuda_backend()
    token = _requested.set(name)
    try:
        yield
    finally:
        _requested.reset(token)


def select(families: Iterable[str], work: float, on_device: bool) -> Backend:
    """Return the backend for a job of about `work` multiply-adds that uses these families of primitives."""
    name = _requested.get() or _checked(os.environ.get("GPUCLUST_BACKEND") or "auto", "GPUCLUST_BACKEND")
    if name == "cuda":
        return cuda_backend(families)
    if name == "auto" and (on_device or work >= GPU_WORTHY_WORK) and _has_cuda():
        try:
            return cuda_backend(families)
        except BackendUnavailableError as error:
            warnings.warn(f"Using the CPU: {error}", RuntimeWarning, stacklevel=2)
    return numpy_backend()


@cache
def numpy_backend() -> Backend:
    from gpuclust.backends.numpy import BACKEND

    return BACKEND


def cuda_backend(families: Iterable[str] = ()) -> Backend:
    """Return the CUDA backend once these families have passed their probes, or raise `BackendUnavailableError`."""
    from gpuclust.backends.cuda import load

    return load(families)


def is_on_device(array: object) -> bool:
    """Tell whether `array` is a CuPy, PyTorch, JAX or other DLPack array in GPU memory."""
    locate = getattr(array, "__dlpack_device__", None)
    return locate is not None and locate()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)


def to_host(array: Array) -> Array:
    """Copy a device array to the host, and leave anything else as it is."""
    if not is_on_device(array):
        return array
    cuda = cuda_backend()
    return cuda.to_host(cuda.xp.from_dlpack(array))


def to_device(array: Array) -> Array:
    """Return a CuPy array, once it is finished. The caller may then read it, or free the input, on any stream."""
    cuda = cuda_backend()
    array = cuda.asarray(array)
    cuda.xp.cuda.get_current_stream().synchronize()
    return array


def _has_cuda() -> bool:
    from gpuclust.backends.cuda import is_available

    return is_available()


def _checked(name: str, source: str) -> str:
    if name not in NAMES:
        raise ValueError(f"{source} must be one of {', '.join(NAMES)}; got {name!r}.")
    return name
