"""Time the CPU backend on 1 to 16 cores beside the GPU, from host rows, and print the constants of `"auto"`."""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from statistics import geometric_mean, median
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

import gpuclust
from bench import report
from bench.data import Data
from bench.gpu.kernels import workers
from gpuclust.backends import cuda_backend
from gpuclust.execution import cost_model
from gpuclust.execution.cost_model import Workload
from gpuclust.execution.job import Job
from gpuclust.execution.selection import use_backend

Call = Callable[[NDArray], object]

# Each takes about half a second on one core.
JOBS: dict[str, tuple[Data, Call]] = {
    "k-means, k 16": (Data("normals", 500_000, 8), lambda x: gpuclust.KMeans(16, random_state=0).fit(x)),
    "k-means, k 256": (Data("blobs", 100_000, 128), lambda x: gpuclust.KMeans(256, random_state=0).fit(x)),
    "nearest of 1,024": (Data("normals", 500_000, 32), lambda x: gpuclust.pairwise_distances_argmin_min(x, x[:1024])),
    "fuzzy c-means": (Data("blobs", 500_000, 16), lambda x: gpuclust.FuzzyCMeans(32, random_state=0).fit(x)),
    "silhouette": (Data("normals", 40_000, 16), lambda x: gpuclust.silhouette_score(x, x[:, 0] > 0)),
    "DBSCAN": (Data("normals", 1_000_000, 3), lambda x: gpuclust.DBSCAN(0.05).fit(x)),
    "HDBSCAN": (Data("blobs", 500_000, 2), lambda x: gpuclust.HDBSCAN(25).fit(x)),
    "neighbours": (Data("normals", 20_000, 128), lambda x: gpuclust.nearest_neighbors(x, 10)),
}
_FEWEST_ROWS = 512  # More than any job has clusters.
_FIRST_FIT = """
import time, numpy as np, gpuclust
x, model = np.random.default_rng(0).normal(size=(1000, 32)).astype(np.float32), gpuclust.KMeans(8, random_state=0)
start = time.perf_counter()
with gpuclust.use_backend("cuda"):
    model.fit(x)
print(time.perf_counter() - start)
"""


class Trial(NamedTuple):
    workload: Workload
    cpu: dict[int, float]  # Seconds, by the number of cores.
    gpu: float


def core_counts() -> list[int]:
    return [cores for cores in (1, 2, 4, 8, 16) if cores <= cpu_count()]


def trial(call: Call, x: NDArray) -> Trial:
    with patch.object(Job, "__init__", autospec=True, side_effect=Job.__init__) as started:
        _seconds("numpy", call, x, runs=1)
    workload = max(start.args[0].workload for start in started.call_args_list)
    cpu = {}
    for cores in core_counts():
        with patch.dict(os.environ, OMP_NUM_THREADS=str(cores)):
            cpu[cores] = _seconds("numpy", call, x, runs=1 if cores == 1 else 2)
    return Trial(workload, cpu, _seconds("cuda", call, x, runs=3))


def constants(trials: list[Trial], bus_rate: float) -> dict[str, float]:
    """Fit the rates of `gpuclust.execution.cost_model`."""
    most = max(trials[0].cpu)
    speedup = geometric_mean(trial.cpu[1] / trial.cpu[most] for trial in trials)
    # Transfers overlap with little else, so they are taken off, but never more than half.
    computing = [max(trial.gpu - trial.workload.bytes_moved / bus_rate, trial.gpu / 2) for trial in trials]
    return {
        "CORE_RATE": geometric_mean(trial.workload.work / trial.cpu[1] for trial in trials),
        "CORE_SCALING": math.log(speedup, most) if most > 1 else 1.0,
        "GPU_RATE": median(trial.workload.work / seconds for trial, seconds in zip(trials, computing, strict=True)),
        "BUS_RATE": bus_rate,
    }


def bus_rate(scale: float) -> float:
    backend = cuda_backend()
    values = np.ones(math.ceil(2**26 * scale), np.float32)
    return 2 * values.nbytes / _seconds("cuda", lambda x: backend.to_host(backend.asarray(x)), values, runs=3)


def set_up_seconds() -> dict[str, float]:
    """Time a first small fit in two new processes that share an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "CUPY_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        cold, warm = (float(subprocess.check_output([sys.executable, "-c", _FIRST_FIT], env=environment)) for _ in "12")
    return {"START_SECONDS": warm, "COMPILE_SECONDS": cold - warm}


def _seconds(backend: str, call: Call, x: NDArray, runs: int) -> float:
    times = []
    with use_backend(backend), warnings.catch_warnings(action="ignore"):
        for _ in range(runs):
            start = time.perf_counter()
            call(x)  # Results go to the host, so the GPU has finished.
            times.append(time.perf_counter() - start)
    return min(times)


def _scaled(data: Data, scale: float) -> Data:
    return data.scaled(max(scale, _FEWEST_ROWS / data.n))


def _compile(name: str, backend: str, scale: float) -> None:
    data, call = JOBS[name]
    with patch.dict(os.environ, OMP_NUM_THREADS="2"):
        _seconds(backend, call, _scaled(data, scale).load(), runs=1)


def main(scale: float) -> None:
    with workers() as pool:
        for future in [pool.submit(_compile, name, backend, scale) for backend in ("numpy", "cuda") for name in JOBS]:
            future.result()
    counts = core_counts()
    trials = []
    print(report.head(["Job", "Work", *(f"{cores} core{'s' * (cores > 1)}" for cores in counts), "GPU"]))
    for name, (full, call) in JOBS.items():
        data = _scaled(full, scale)
        workload, cpu, gpu = found = trial(call, data.load())
        times = (f"{seconds * 1e3:,.1f} ms" for seconds in (*cpu.values(), gpu))
        print(report.row([f"{name}, {data}", f"{workload.work:.1e}", *times]), flush=True)
        trials.append(found)

    measured = constants(trials, bus_rate(scale))
    measured["CALL_SECONDS"] = _seconds("cuda", JOBS["nearest of 1,024"][1], Data("normals", 100, 32).load(), runs=5)
    print("", report.head(["Constant", "Measured", "In use"]), sep="\n")
    for name, value in (measured | set_up_seconds()).items():
        print(report.row([name, f"{value:.3g}", f"{getattr(cost_model, name):.3g}"]), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench.gpu.auto", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    main(parser.parse_args().scale)
