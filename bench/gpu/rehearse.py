"""Run gpuclust's side of GPU benchmarks once, on fewer rows, and check the answers."""

import argparse
import sys
import warnings
from contextlib import suppress
from functools import partial

from bench import benchmarks
from bench.case import MissingDataError
from bench.gpu.kernels import workers
from bench.machines import Gpu, Machine
from gpuclust.execution.selection import use_backend


def rehearse(benchmark: str, machine: Machine) -> list[str]:
    """Return what was wrong."""
    faults = []
    for case in benchmarks.cases_of(benchmark, machine):
        if case.name.endswith("from the host"):  # The same kernels as for resident rows.
            continue
        with suppress(MissingDataError), use_backend(machine.backend.name), warnings.catch_warnings(action="ignore"):
            comparison = case.build()
            fault = comparison.check(comparison.ours(), True)
            print(f"{benchmark}: {case.name}: {fault or 'right'}", flush=True)
            faults += [f"{case.name}: {fault}"] if fault else []
    return faults


def _on_gpu(scale: float, no_pool: bool, benchmark: str) -> list[str]:
    gpu = Gpu(scale)
    if no_pool:
        gpu.backend.xp.cuda.set_allocator(None)
    return rehearse(benchmark, gpu)


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu.rehearse", description=__doc__)
    parser.add_argument("benchmarks", nargs="*", default=benchmarks.names())
    parser.add_argument("--scale", type=float, default=0.01)
    parser.add_argument("--no-pool", action="store_true", help="an overrun would go unseen inside the pool's blocks")
    options = parser.parse_args()
    with workers() as pool:
        by_benchmark = pool.map(partial(_on_gpu, options.scale, options.no_pool), options.benchmarks)
        faults = [fault for faults in by_benchmark for fault in faults]
    print("", *faults, f"{len(faults)} answers were wrong.", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
