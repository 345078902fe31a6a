"""Choosing a backend at run time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from gpuclust.backends import cuda
from gpuclust.backends.choice import Workload, gpu_is_sooner
from gpuclust.backends.cuda import history
from gpuclust.backends.cuda.errors import guarded
from gpuclust.backends.protocol import Array, Backend, BackendUnavailableError
from gpuclust.warn import warn

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

NAMES = ("auto", "cuda", "numpy")
_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13

_requested: ContextVar[str | None] = ContextVar("gpuclust_backend", default=None)
_call: ContextVar[str] = ContextVar("gpuclust_call", default="")  # The public function or method in progress.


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


def select(workload: Workload, on_device: bool) -> Backend:
    """Return the backend for a job whose rows lie on the GPU, or on the host."""
    name = _requested_name()
    if name == "numpy":
        return numpy_backend()
    workload = workload._replace(kind=f"{_call.get()}-{workload.kind}")
    if name == "auto" and not ((on_device or gpu_is_sooner(workload, _cores())) and cuda.is_available()):
        return numpy_backend()
    backend = cuda_backend()
    history.record(workload.kind)
    return backend


def falls_back(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Mark a public entry point. Under `"auto"`, it starts again on the CPU if a kernel turns out not to work."""

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if (name := _requested_name()) == "numpy":
            return function(*args, **kwargs)
        token = _call.set(function.__qualname__)
        try:
            return guarded(lambda: function(*args, **kwargs))
        except BackendUnavailableError as error:
            if name == "cuda":
                raise
            warn(f"Using the CPU: {error}", RuntimeWarning)
        finally:
            _call.reset(token)
        with use_backend("numpy"):
            return function(*args, **kwargs)

    return call


@cache
def numpy_backend() -> Backend:
    from gpuclust.backends.numpy import BACKEND

    return BACKEND


def cuda_backend() -> Backend:
    """Return the backend of the current GPU, or raise `BackendUnavailableError`."""
    return cuda.load()


def is_on_device(array: object) -> bool:
    """Tell whether `array` lies in GPU memory, by DLPack or else by the CUDA array interface."""
    if locate := getattr(array, "__dlpack_device__", None):
        return locate()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)
    return hasattr(array, "__cuda_array_interface__")


def as_cupy(array: Any) -> Array:
    """Return a CuPy view of any array that `is_on_device`."""
    xp = cuda_backend().xp
    if not hasattr(array, "__dlpack_device__"):
        return xp.asarray(array)
    return xp.from_dlpack(array.detach() if hasattr(array, "detach") else array)


def to_host(array: Array) -> Array:
    """Copy a device array to the host, and leave anything else as it is."""
    return cuda_backend().to_host(as_cupy(array)) if is_on_device(array) else array


def to_device(array: Array) -> Array:
    """Return a CuPy array, once it is finished. The caller may then read it, or free the input, on any stream."""
    backend = cuda_backend()
    array = backend.asarray(array)
    backend.xp.cuda.get_current_stream().synchronize()
    return array


def _requested_name() -> str:
    return _requested.get() or _checked(os.environ.get("GPUCLUST_BACKEND") or "auto", "GPUCLUST_BACKEND")


def _cores() -> int:
    from gpuclust.backends.numpy import threads

    return threads.count()


def _checked(name: str, source: str) -> str:
    if name not in NAMES:
        raise ValueError(f"{source} must be one of {', '.join(NAMES)}; got {name!r}.")
    return name
