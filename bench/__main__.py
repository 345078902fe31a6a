"""Time gpuclust against other tools. Prints Markdown as it goes, and fails if an answer of gpuclust's is wrong."""

import argparse
import json
import os
import sys
from pathlib import Path

from bench import benchmarks, pages, report
from bench.case import Case
from bench.machines import Gpu, Machine
from bench.runner import Result, run_case
from gpuclust.backends.protocol import BackendUnavailableError

QUICK_SCALE = 0.2


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument(
        "benchmarks", nargs="*", metavar="BENCHMARK", help=f"any of {', '.join(benchmarks.names())} (default: all)"
    )
    parser.add_argument("--quick", action="store_true", help="do a fifth of the work, on fewer rows")
    parser.add_argument("--backend", choices=["numpy", "cuda"], default="numpy")
    parser.add_argument("--only", metavar="TEXT", default="", help="run the cases with TEXT in their name or group")
    parser.add_argument("--json", metavar="FILE", type=Path, help="write every figure here too, after each case")
    parser.add_argument("--publish", action="store_true", help="put the results in the docs, after each benchmark")
    options = parser.parse_args(arguments)
    if unknown := set(options.benchmarks) - set(benchmarks.names()):
        parser.error(
            f"no benchmark is called {', '.join(sorted(unknown))}; choose from {', '.join(benchmarks.names())}"
        )
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json needs a file in a folder that exists; got {options.json}")
    if options.publish and (options.quick or options.backend != "numpy"):
        parser.error("--publish takes only full-size runs on the CPU; leave out --quick and --backend")

    machine = (Gpu if options.backend == "cuda" else Machine)(QUICK_SCALE if options.quick else 1.0)
    os.environ["OMP_NUM_THREADS"] = str(machine.threads)  # Left alone, some peers count cores and others threads.
    chosen = {
        benchmark: [
            case
            for case in benchmarks.cases_of(benchmark, machine)
            if options.only in f"{case.target.name}: {case.name}"
        ]
        for benchmark in options.benchmarks or benchmarks.names()
    }
    if options.only and not any(chosen.values()):
        parser.error(f"no case has {options.only!r} in its name or group")
    try:
        print(report.machine_line(machine), flush=True)
    except BackendUnavailableError as error:
        parser.error(str(error))
    results = run_benchmarks(chosen, machine, options.json, options.publish)
    return int(any(result.ours.status in ("wrong", "failed") for result in results))


def run_benchmarks(
    chosen: dict[str, list[Case]], machine: Machine, json_file: Path | None, publish: bool = False
) -> list[Result]:
    results = []
    for benchmark, cases in chosen.items():
        if not cases:
            continue
        print(report.benchmark_head(benchmark, energy=machine.gpu), flush=True)
        for case in cases:
            results.append(run_case(benchmark, case, machine))
            print(report.benchmark_row(results[-1], energy=machine.gpu), flush=True)
            if json_file:
                json_file.write_text(json.dumps(report.as_json(results, machine), indent=1))
        if publish:
            pages.publish(results, machine)
    print(report.summary_table(results))
    return results


if __name__ == "__main__":
    sys.exit(main())
