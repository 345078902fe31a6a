"""The primitives as CUDA kernels, compiled from `kernels/` by NVRTC and launched through CuPy.

Each group of primitives has a folder, here and in `kernels/`, and its `primitives.py` lists them. Start with
`pairwise`, which has the loops that the others use. `runtime` compiles and launches, and `tuning` has the speed
thresholds. Importing this package imports neither CuPy nor NVML.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from gpuclust.backends.protocol import BackendUnavailableError

if TYPE_CHECKING:
    from gpuclust.backends.protocol.backend import Backend

OLDEST_ARCHITECTURE = 75


@cache
def is_available() -> bool:
    """Tell whether there is a driver, CuPy and a GPU that the kernels support. With no driver, CuPy is not imported."""
    from gpuclust.backends.cuda.runtime import hardware

    if hardware.driver_version() is None:
        return False
    try:
        load()
    except BackendUnavailableError:
        return False
    return True


def load() -> Backend:
    """Return the backend of CuPy's current device."""
    from gpuclust.backends.cuda.runtime import hardware

    try:
        import cupy
    except ImportError as error:
        raise _unavailable(f"CuPy. In a clone of gpuclust, run: {hardware.install_command()}") from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:  # The runtime's own, or that of a missing runtime library.
        raise _unavailable(f"a device that CuPy can use ({error}).") from error
    device = cupy.cuda.Device()
    architecture = int(device.compute_capability)
    if architecture < OLDEST_ARCHITECTURE:
        needed = f"compute capability {OLDEST_ARCHITECTURE / 10} or later; this one has {architecture / 10}"
        raise BackendUnavailableError(f"The CUDA backend needs a device of {needed}.")
    return _backend(cupy, device.id, architecture)


@cache
def _backend(cupy: Any, device_id: int, architecture: int) -> Backend:
    from gpuclust.backends.cuda.backend import CudaBackend
    from gpuclust.backends.cuda.runtime.launch import Device

    return CudaBackend(Device(cupy, architecture))


def _unavailable(missing: str) -> BackendUnavailableError:
    from gpuclust.backends.cuda.runtime import hardware

    driver = "" if hardware.driver_version() else "an NVIDIA driver (none was found) and "
    return BackendUnavailableError(f"The CUDA backend needs {driver}{missing}")
