"""Time each tile shape in `tiles.ALTERNATIVES` against the one in use, on a job that its loop serves."""

import argparse
import sys
from collections.abc import Callable
from functools import partial

from bench import report
from bench.benchmarks import assign, distances
from bench.case import Comparison
from bench.data import Data
from bench.machines import Gpu, Machine
from bench.runner import Side, run_side
from gpuclust.backends.cuda.pairwise import tiles
from gpuclust.execution.selection import use_backend


def _full_pass(n: int, d: int, k: int, machine: Machine) -> Comparison:
    return assign.full_pass(machine, Data("normals", n, d).scaled(machine.scale), k, assign.BANDWIDTH)


def _matrix(n: int, d: int, dtype: str, machine: Machine) -> Comparison:
    data = Data("normals", n, d, dtype).scaled(machine.scale**0.5)
    return distances.matrix(machine, data, "euclidean", resident=True)


JOBS: dict[str, Callable[[Machine], Comparison]] = {
    "filter": partial(_full_pass, 1_000_000, 128, 1024),
    "filter_slim": partial(_full_pass, 4_000_000, 32, 64),
    "narrow4/float": partial(_full_pass, 32_000_000, 2, 16),
    "narrow16/float": partial(_full_pass, 8_000_000, 16, 16),
    "split": partial(_matrix, 32_000, 128, "float32"),
    "doubles": partial(_matrix, 32_000, 256, "float64"),
    "square/float": partial(_matrix, 32_000, 32, "float32"),
}


def sweep(loop: str, shapes: list[tiles.Tile], machine: Machine) -> list[Side]:
    """Print a row for each shape, with its speed against the first."""
    with use_backend("cuda"):
        comparison = JOBS[loop](machine)
    sides = []
    for shape in shapes:
        with tiles.override(loop, shape), use_backend("cuda"):
            side = run_side(str(shape), comparison.ours, comparison, machine, ours=True)
        sides.append(side)
        speed = f"{sides[0].seconds / side.seconds:.2f}×" if side.status == sides[0].status == "right" else ""
        print(report.row([loop, side.name, report.outcome(side), speed]), flush=True)
    return sides


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu.tiles", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    machine = Gpu(parser.parse_args().scale)
    architecture = int(machine.backend.xp.cuda.Device().compute_capability)
    print(report.head(["Loop", "Shape (the first is in use)", "Time", "Speed"]))
    sides = []
    for loop in JOBS:
        if tiles.exists(loop, architecture):
            sides += sweep(loop, [tiles.tile(loop, architecture), *tiles.ALTERNATIVES[loop]], machine)
    return int(any(side.status == "wrong" for side in sides))  # A shape may fail by not fitting this GPU.


if __name__ == "__main__":
    sys.exit(main())
