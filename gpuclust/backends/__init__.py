"""The two backends, and moving arrays between them."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from gpuclust.backends import cuda
from gpuclust.backends.protocol import Array

if TYPE_CHECKING:  # They bring NumPy, which `gpuclust --help` does without.
    from gpuclust.backends.protocol.backend import Backend
    from gpuclust.backends.protocol.neighbors import HostNeighbors

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13


@cache
def numpy_backend() -> Backend:
    from gpuclust.backends.numpy.backend import NumpyBackend

    return NumpyBackend()


def host_neighbors() -> HostNeighbors:
    from gpuclust.backends.numpy.neighbors import host_primitives

    return host_primitives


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
