"""Whether `"auto"` sends host rows to the GPU: it does when it expects the answer sooner.

`python -m bench.gpu auto` measures these constants. `CORE_RATE` was measured, on Zen 5. The others are estimates for an
H100, and lean towards the CPU.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from gpuclust.backends.cuda.runtime import history

CORE_RATE = 1e11  # Multiply-adds a second.
CORE_SCALING = 0.8  # So many cores do the work of cores ** CORE_SCALING.
GPU_RATE = 1e13
BUS_RATE = 1e10  # Bytes a second, between pageable host memory and the GPU.
CALL_SECONDS = 2e-3  # Launches and waits, however small the job.
START_SECONDS = 1.5  # Importing CuPy and starting CUDA, once in a process.
COMPILE_SECONDS = 4.0  # Once on a machine, for each kind of job.
NOMINAL_CORES = 8  # Stands for the real number where the choice must be the same on every machine.

_forgone: defaultdict[str, float] = defaultdict(float)  # The seconds that a ready GPU would have saved so far.


class Workload(NamedTuple):
    work: float  # Multiply-adds.
    bytes_moved: float = 0  # To the GPU and back.
    exact: bool = False  # Whether both backends are sure to give the same labels.
    kind: str = ""  # Jobs of one kind use the same kernels.


def cpu_seconds(workload: Workload, cores: int) -> float:
    return workload.work / (CORE_RATE * cores**CORE_SCALING)


def gpu_seconds(workload: Workload) -> float:
    return CALL_SECONDS + workload.bytes_moved / BUS_RATE + workload.work / GPU_RATE


def gpu_is_sooner(workload: Workload, cores: int) -> bool:
    if not workload.exact:
        # Two calls with one seed must agree, so nothing may count that can differ between them.
        return cpu_seconds(workload, NOMINAL_CORES) > START_SECONDS + gpu_seconds(workload)
    saving = cpu_seconds(workload, cores) - gpu_seconds(workload)
    if saving <= 0:
        return False
    # Ski rental: a loop of small jobs pays for the set-up once going without has cost as much.
    _forgone[workload.kind] += saving
    start = 0 if history.has_started() else START_SECONDS
    compiling = 0 if history.has_compiled(workload.kind) else COMPILE_SECONDS
    return _forgone[workload.kind] > start + compiling
