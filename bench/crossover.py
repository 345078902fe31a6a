"""Find the work from which host rows are quicker on the GPU than on the CPU, to set `GPU_WORTHY_WORK` by.

Both backends are warm. A process's first call on the GPU also pays for starting CuPy, which is timed apart.
"""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple
from unittest.mock import patch

from numpy.typing import NDArray

import gpuclust
from bench import report
from bench.data import Data
from gpuclust.backends import cuda_backend, use_backend
from gpuclust.data.job import Job

Call = Callable[[NDArray], object]

JOBS: dict[str, tuple[int, Call]] = {  # With the number of features.
    "k-means, k 16": (8, lambda x: gpuclust.KMeans(16, random_state=0).fit(x)),
    "k-means, k 64": (128, lambda x: gpuclust.KMeans(64, random_state=0).fit(x)),
    "nearest of 256": (32, lambda x: gpuclust.pairwise_distances_argmin_min(x, x[:256])),
    "silhouette": (16, lambda x: gpuclust.silhouette_score(x, x[:, 0] > 0)),
    "DBSCAN": (3, lambda x: gpuclust.DBSCAN(0.2).fit(x)),
}
SIZES = [1000 * 2**power for power in range(13)]
RUNS, WINS = 3, 2  # A job ends once the GPU has won this many sizes running.


class Trial(NamedTuple):
    work: float
    cpu: float
    gpu: float


def trial(call: Call, x: NDArray) -> Trial:
    with patch.object(Job, "__init__", autospec=True, side_effect=Job.__init__) as started, use_backend("numpy"):
        call(x)
    work = max(start.args[0].workload.work for start in started.call_args_list)
    return Trial(work, *(min(_seconds(backend, call, x) for _ in range(RUNS)) for backend in ("numpy", "cuda")))


def crossover(trials: Iterable[Trial]) -> float | None:
    """Return the work at which the GPU's winning streak begins, or None if it has none."""
    streak: list[float] = []
    for work, cpu, gpu in trials:
        streak = [*streak, work] if gpu < cpu else []
        if len(streak) == WINS:
            return streak[0]
    return None


def main() -> None:
    start = time.perf_counter()
    cuda_backend()
    print(f"Starting the GPU took {time.perf_counter() - start:.2f} s.\n")
    print(report.head(["Job", "Rows", "Work", "CPU", "GPU"]))
    found = {name: crossover(_reported(name, n) for n in SIZES) for name in JOBS}
    print("", *(f"- {name}: {f'{work:.1e}' if work else 'never'}" for name, work in found.items()), sep="\n")
    if works := [work for work in found.values() if work]:
        print(f"\nThe geometric mean is {statistics.geometric_mean(works):.1e}.")


def _reported(name: str, n: int) -> Trial:
    d, call = JOBS[name]
    work, cpu, gpu = found = trial(call, Data("normals", n, d).load())
    print(report.row([name, f"{n:,}×{d}", f"{work:.1e}", f"{cpu * 1e3:.2f} ms", f"{gpu * 1e3:.2f} ms"]), flush=True)
    return found


def _seconds(backend: str, call: Call, x: NDArray) -> float:
    with use_backend(backend):
        start = time.perf_counter()
        call(x)  # Results go to the host, so the GPU has finished.
        return time.perf_counter() - start


if __name__ == "__main__":
    main()
