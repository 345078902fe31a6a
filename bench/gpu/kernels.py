"""Compile every kernel for this GPU and run its probe, on all cores. Later steps then find them in CuPy's cache."""

import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pkgutil import walk_packages
from typing import Any

from joblib import cpu_count

from gpuclust.backends import cuda, cuda_backend
from gpuclust.backends.cuda.pairwise import tiles
from gpuclust.backends.cuda.runtime.launch import Kernel
from gpuclust.backends.protocol import BackendUnavailableError

_MEMORY_PER_WORKER = 4 * 2**30  # On the GPU: a context, and room for a benchmark's rows.


def declared_kernels() -> list[Kernel]:
    """Return every `Kernel` that a module of the CUDA backend declares."""
    modules = [import_module(module.name) for module in walk_packages(cuda.__path__, f"{cuda.__name__}.")]
    kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Kernel)}
    return sorted(kernels, key=lambda kernel: (kernel.file, kernel.name))


def n_workers() -> int:
    return max(1, min(cpu_count(), cuda_backend().free_memory() // _MEMORY_PER_WORKER))


def workers(count: int | None = None) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count or n_workers(), get_context("spawn"))  # CUDA does not survive a fork.


def fault_of(number: int, variant: str) -> str | None:
    backend: Any = cuda_backend()
    if variant in tiles.TILES and not tiles.exists(variant, backend.device.architecture):
        return None
    try:
        backend.device.load(declared_kernels()[number], variant)
    except BackendUnavailableError as error:
        return str(error)
    return None


def main() -> int:
    jobs = [(number, variant) for number, kernel in enumerate(declared_kernels()) for variant in kernel.variants]
    with workers() as pool:
        faults = list(filter(None, pool.map(fault_of, *zip(*jobs, strict=True))))
    print(*faults, f"{len(jobs) - len(faults)} of {len(jobs)} instantiations compiled and passed.", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
