"""Choosing a backend for each call, and falling back to the CPU."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from gpuclust.backends import cuda, cuda_backend, numpy_backend
from gpuclust.backends.cuda.runtime import history
from gpuclust.backends.cuda.runtime.errors import guarded
from gpuclust.backends.protocol import BackendUnavailableError
from gpuclust.backends.protocol.backend import Backend
from gpuclust.execution.cost_model import Workload, gpu_is_sooner
from gpuclust.warn import warn

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

NAMES = ("auto", "cuda", "numpy")

_requested: ContextVar[str | None] = ContextVar("gpuclust_backend", default=None)
_call: ContextVar[str] = ContextVar("gpuclust_call", default="")  # The public function or method in progress.


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Choose the backend for the calls inside a `with` block.

    The choice holds for the current thread or task alone, and overrides `GPUCLUST_BACKEND`.

    Parameters
    ----------
    name : "cuda", "numpy" or "auto"
        The GPU, the CPU, or whichever suits each call.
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
    if name == "auto":
        wants_gpu = on_device or gpu_is_sooner(workload, _cores())
        if not (wants_gpu and cuda.is_available()):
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


def _requested_name() -> str:
    return _requested.get() or _checked(os.environ.get("GPUCLUST_BACKEND") or "auto", "GPUCLUST_BACKEND")


def _cores() -> int:
    from gpuclust.backends.numpy.runtime.pool import n_threads

    return n_threads()


def _checked(name: str, source: str) -> str:
    if name not in NAMES:
        raise ValueError(f"{source} must be one of {', '.join(NAMES)}; got {name!r}.")
    return name
