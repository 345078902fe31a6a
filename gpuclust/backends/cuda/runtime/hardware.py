"""The machine's NVIDIA GPUs, as the driver's management library reports them. Needs no CuPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec

import pynvml


@dataclass(frozen=True)
class DeviceInfo:
    """One GPU. A reading that the card does not offer is None."""

    index: int  # The driver's numbering, which ignores CUDA_VISIBLE_DEVICES.
    name: str
    compute_capability: tuple[int, int]
    total_memory: int | None  # Bytes.
    free_memory: int | None
    power: float | None  # Watts.
    utilization: int | None  # Percent of the last sampling period.
    cuda_version: tuple[int, int]  # The newest that the driver supports.


def devices() -> list[DeviceInfo]:
    """Describe the NVIDIA GPUs that this process may use. The list is empty when there is no driver.

    Returns
    -------
    list of DeviceInfo
        Each has its `index` (the driver's, which ignores CUDA_VISIBLE_DEVICES), `name`, `compute_capability`,
        `total_memory` and `free_memory` in bytes, `power` in watts, `utilization` in percent, and the newest
        `cuda_version` that the driver supports. A reading that the card does not offer is None.
    """
    found = []
    with suppress(pynvml.NVMLError), _session():
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # The count takes in GPUs that are denied to this process, or lost.
                found.append(_describe(index))
    return found


def driver_version() -> tuple[int, int] | None:
    """Return the newest CUDA version that the driver supports, or None when there is no driver."""
    with suppress(pynvml.NVMLError), _session():
        return _cuda_version()
    return None


def install_command() -> str:
    """Return the command that installs the CuPy build for this machine's driver."""
    major, _ = driver_version() or (13, 0)
    return f'pip install ".[cuda{13 if major >= 13 else 12}]"'


def install_hint() -> str | None:
    """Say how to install CuPy, if there is a GPU and CuPy is missing."""
    if find_spec("cupy") is not None or not devices():
        return None
    return f"There is a GPU but no CuPy. In a clone of gpuclust, run: {install_command()}"


def energy_joules(pci_bus_id: str) -> float | None:
    """Return the energy that a GPU has used since its driver was loaded, or None if it does not say.

    The bus id is the one name that CUDA and this library share: they may number the GPUs differently.
    """
    with suppress(pynvml.NVMLError), _session():
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)
        return pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000
    return None


@contextmanager
def _session() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def _cuda_version() -> tuple[int, int]:
    major, rest = divmod(pynvml.nvmlSystemGetCudaDriverVersion(), 1000)
    return major, rest // 10


def _describe(index: int) -> DeviceInfo:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)

    def reading(query: Callable[[], int]) -> int | None:
        with suppress(pynvml.NVMLError):
            return query()
        return None

    milliwatts = reading(lambda: pynvml.nvmlDeviceGetPowerUsage(handle))
    return DeviceInfo(
        index=index,
        name=pynvml.nvmlDeviceGetName(handle),
        compute_capability=tuple(pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
        total_memory=reading(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).total),
        free_memory=reading(lambda: pynvml.nvmlDeviceGetMemoryInfo(handle).free),
        power=None if milliwatts is None else milliwatts / 1000,
        utilization=reading(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu),
        cuda_version=_cuda_version(),
    )
