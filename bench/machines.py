"""What differs between timing on a CPU and on a GPU: where rows lie, when work has ended, and what it used."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
from joblib import cpu_count
from llvmlite import binding as llvm
from numpy.typing import NDArray

from bench import ceilings
from gpuclust.backends import cuda_backend, numpy_backend
from gpuclust.backends.cuda.runtime import hardware
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend

_VECTOR_UNITS = {"avx512f": "AVX-512", "avx2": "AVX2", "neon": "NEON"}  # By LLVM's flags, the widest first.


@dataclass
class Usage:
    peak_bytes: int | None = None  # Beyond what was held before, so the input does not count and the output does.
    joules: float | None = None


class Machine:
    """The CPU. `scale` is the share of the benchmarks' full work to do."""

    gpu = False
    torch_device = "cpu"

    def __init__(self, scale: float = 1.0) -> None:
        self.scale = scale
        self.threads = int(os.environ.get("OMP_NUM_THREADS") or cpu_count())

    @cached_property
    def backend(self) -> Backend:
        return numpy_backend()

    @cached_property
    def ceilings(self) -> dict[str, float]:
        return ceilings.of_cpu(self.threads)

    @property
    def budget(self) -> float:
        """The seconds after which a side starts no further run."""
        return 0.3 * self.scale

    @property
    def places(self) -> dict[str, bool]:
        """Each ending of a case's name, and whether its rows are then resident."""
        return {", resident": True, ", from the host": False} if self.gpu else {"": False}

    def describe(self) -> str:
        cpuinfo = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
        vectors = [name for flag, name in _VECTOR_UNITS.items() if llvm.get_host_cpu_features().get(flag)]
        kind = ", ".join([llvm.get_host_cpu_name(), *vectors[:1]])
        return f"{model[1] if model else platform.machine()} ({kind}), {self.threads} threads"

    def arithmetic(self, dtype: str) -> str:
        """Name the ceiling on products of rows of this type."""
        return "float64 GEMM" if dtype == "float64" else "float32 GEMM"

    def synchronize(self) -> None:
        """Wait for work that a call has left running."""

    @contextmanager
    def meter(self) -> Iterator[Usage]:
        """Measure the growth of the resident set, on Linux with glibc."""
        usage = Usage()
        if platform.libc_ver()[0] != "glibc":
            yield usage
            return
        ctypes.CDLL(None).malloc_trim(0)  # Or blocks that the warm-up freed would be reused unseen.
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
        before = psutil.Process().memory_info().rss
        yield usage
        (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        usage.peak_bytes = max(0, 1024 * int(peak_kib) - before)


class Gpu(Machine):
    """The current CUDA device."""

    gpu = True
    torch_device = "cuda"

    @cached_property
    def backend(self) -> Backend:
        return cuda_backend()

    @cached_property
    def ceilings(self) -> dict[str, float]:
        return ceilings.of_gpu(self.backend.xp, self.scale)

    @property
    def budget(self) -> float:
        return 0.3  # At any scale, since the energy counter moves only about ten times a second.

    def describe(self) -> str:
        cuda = self.backend.xp.cuda
        return cuda.runtime.getDeviceProperties(cuda.Device().id)["name"].decode()

    def arithmetic(self, dtype: str) -> str:
        return "mma.sync"

    def synchronize(self) -> None:
        self.backend.xp.cuda.Device().synchronize()

    def release_memory(self) -> None:
        """Hand back what CuPy's and PyTorch's pools hold idle."""
        self.backend.xp.get_default_memory_pool().free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()

    @contextmanager
    def meter(self) -> Iterator[Usage]:
        """Measure energy, and the growth of the memory pools: once emptied, they grow to the peak and stay there."""
        cupy = self.backend.xp
        usage = Usage()
        self.release_memory()
        device = cupy.cuda.Device()
        free = device.mem_info[0]
        before = hardware.energy_joules(device.pci_bus_id)
        yield usage
        after = hardware.energy_joules(device.pci_bus_id)
        usage.peak_bytes = max(0, free - device.mem_info[0])
        usage.joules = None if before is None or after is None else after - before


class Feed:
    """Hands the same rows to every side: resident on the device, or from the host and back at each run."""

    def __init__(self, machine: Machine, x: NDArray, resident: bool) -> None:
        self._device = machine.torch_device
        self._resident = resident
        self.array: Array = machine.backend.asarray(x) if resident else x

    def tensor(self) -> Any:
        """Return the rows for a PyTorch peer. Resident ones are not copied."""
        import torch

        return torch.from_dlpack(self.array).to(self._device)

    def result(self, tensor: Any) -> Any:
        """Leave a PyTorch peer's answer where gpuclust leaves its own."""
        return tensor if self._resident else tensor.cpu()
