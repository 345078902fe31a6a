"""The GPU benchmarks. Workers make their data, warm up and check answers together, then time one by one.

Each result is added to `benchmarks.jsonl` as it comes, and cases that are there already are not run again.
"""

import argparse
import json
import sys
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from bench import benchmarks, report
from bench.case import Case
from bench.gpu.kernels import n_workers, workers
from bench.machines import Gpu
from bench.runner import Entry, Result, Side, time_entry, warm_up

_CASES_PER_WORKER = 8  # Their rows are held from the warm-up to the timing.


def recorded(file: Path) -> dict[tuple[str, str], Result]:
    """Return the latest result of each case."""
    lines = file.read_text().splitlines() if file.exists() else []
    results = (Result.from_dict(json.loads(line)) for line in lines)
    return {(result.benchmark, result.case): result for result in results}


def time_share(
    names: list[tuple[str, str]], scale: float, ceilings: dict[str, float], file: Path, all_warm: Any, gpu_lock: Any
) -> None:
    """Do one worker's share. `all_warm` is a barrier, and `gpu_lock` lets one worker time at once."""
    machine = Gpu(scale)
    machine.ceilings = ceilings
    try:
        entries = [_warmed_up(benchmark, _case(benchmark, name, machine), machine) for benchmark, name in names]
    finally:
        all_warm.wait()
    with gpu_lock:
        while entries:
            result = time_entry(entries.pop(0), machine)
            machine.release_memory()
            print(f"{result.benchmark}: {report.benchmark_row(result, energy=True)}", flush=True)
            with file.open("a") as lines:
                print(json.dumps(asdict(result)), file=lines)


def _case(benchmark: str, name: str, machine: Gpu) -> Case:
    return next(case for case in benchmarks.cases_of(benchmark, machine) if case.name == name)


def _warmed_up(benchmark: str, case: Case, machine: Gpu) -> Entry:
    try:
        return warm_up(benchmark, case, machine)
    except Exception as error:  # Even making the data can fail, and the other cases go on.
        return Entry(Result(benchmark, case.name, case.target, Side("gpuclust", "failed", repr(error))), None)
    finally:
        machine.release_memory()


def run(names: list[tuple[str, str]], scale: float, file: Path) -> None:
    machine = Gpu(scale)
    print(report.machine_line(machine), flush=True)
    machine.release_memory()
    count = n_workers()
    with get_context("spawn").Manager() as manager:
        for start in range(0, len(names), count * _CASES_PER_WORKER):
            some = names[start : start + count * _CASES_PER_WORKER]
            shares = [some[i::count] for i in range(min(count, len(some)))]
            barrier_and_lock = manager.Barrier(len(shares)), manager.Lock()
            with workers(len(shares)) as pool:
                for future in [
                    pool.submit(time_share, share, scale, machine.ceilings, file, *barrier_and_lock) for share in shares
                ]:
                    future.result()


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu.timing", description=__doc__)
    parser.add_argument("benchmarks", nargs="+")
    parser.add_argument("--out", metavar="FOLDER", type=Path, required=True)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--only", metavar="TEXT", default="", help="run the cases with TEXT in their name")
    options = parser.parse_args()
    file = options.out / "benchmarks.jsonl"
    machine = Gpu(options.scale)
    cases = [
        (benchmark, case.name) for benchmark in options.benchmarks for case in benchmarks.cases_of(benchmark, machine)
    ]
    wanted = [(benchmark, name) for benchmark, name in cases if options.only in name]
    done = {name for name, result in recorded(file).items() if result.ours.status != "failed"}
    if waiting := [name for name in wanted if name not in done]:
        run(sorted(waiting, key=lambda name: name[1].endswith("from the host")), options.scale, file)

    results = [recorded(file)[name] for name in wanted]
    for benchmark in dict.fromkeys(result.benchmark for result in results):
        print(report.benchmark_head(benchmark, energy=True))
        print(
            *(report.benchmark_row(result, energy=True) for result in results if result.benchmark == benchmark),
            sep="\n",
        )
    print(report.summary_table(results))
    return int(any(result.ours.status in ("wrong", "failed") for result in results))


if __name__ == "__main__":
    sys.exit(main())
