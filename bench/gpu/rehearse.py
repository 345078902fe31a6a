"""Run gpuclust's side of GPU races once, on fewer rows, and check the answers."""

import argparse
import sys
import warnings
from contextlib import suppress
from functools import partial

from bench import races
from bench.gpu.kernels import workers
from bench.machines import Gpu, Machine
from bench.race import MissingDataError
from gpuclust.execution.selection import use_backend


def rehearse(race: str, machine: Machine) -> list[str]:
    """Return what was wrong."""
    faults = []
    for case in races.cases_of(race, machine):
        if case.name.endswith("from the host"):  # The same kernels as for resident rows.
            continue
        with suppress(MissingDataError), use_backend(machine.backend.name), warnings.catch_warnings(action="ignore"):
            contest = case.build()
            fault = contest.check(contest.ours(), True)
            print(f"{race}: {case.name}: {fault or 'right'}", flush=True)
            faults += [f"{case.name}: {fault}"] if fault else []
    return faults


def _on_gpu(scale: float, no_pool: bool, race: str) -> list[str]:
    gpu = Gpu(scale)
    if no_pool:
        gpu.backend.xp.cuda.set_allocator(None)
    return rehearse(race, gpu)


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu.rehearse", description=__doc__)
    parser.add_argument("races", nargs="*", default=races.names())
    parser.add_argument("--scale", type=float, default=0.01)
    parser.add_argument("--no-pool", action="store_true", help="an overrun would go unseen inside the pool's blocks")
    options = parser.parse_args()
    with workers() as pool:
        by_race = pool.map(partial(_on_gpu, options.scale, options.no_pool), options.races)
        faults = [fault for faults in by_race for fault in faults]
    print("", *faults, f"{len(faults)} answers were wrong.", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
