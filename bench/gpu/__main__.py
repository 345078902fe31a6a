"""All GPU work, in parts of under ten minutes each. It needs no network, and gpuclust need not be installed.

Each step is a process of its own, so that a fault on the device ends only that step. Results are written as they come.
Run the command again to go on where it stopped, or name another folder to start afresh.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from joblib import cpu_count

from bench import benchmarks
from bench.gpu import SITE, bundle
from bench.machines import Gpu
from gpuclust.backends.protocol import BackendUnavailableError

ROOT = Path(__file__).parents[2]
PARTS = ("first", "tests", "sanitizer", "benchmarks", "tiles", "auto")
SECONDS = 570
MAIN_KERNELS = ("distances", "assign", "memberships", "radius")
MAIN_BENCHMARKS = ("kmeans", "fuzzy", "dbscan")
PASSED = "passed"


class Step(NamedTuple):
    name: str
    command: list[str]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--out", metavar="FOLDER", type=Path, default=Path("build/gpu"), help="for the results")
    parser.add_argument("--seconds", type=float, default=SECONDS, help=f"the most for each part (default: {SECONDS})")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the rows to use, for a rehearsal")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(sorted(unknown))}; choose from {', '.join(PARTS)}")

    out = options.out.resolve()
    try:
        print(Gpu().describe(), flush=True)
    except BackendUnavailableError as error:
        print(f"Nothing was run. {error}", file=sys.stderr)
        return 2
    out.mkdir(parents=True, exist_ok=True)
    outcomes: dict[str, str] = {}
    for part in options.parts or PARTS:
        outcomes |= run_steps(plan(part, out, options.scale), options.seconds, out)
    print("\n## Outcome\n", *(f"- {name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    return int(any(outcome != PASSED for outcome in outcomes.values()))


def plan(part: str, out: Path, scale: float) -> list[Step]:
    """Return a part's steps. Every part begins by compiling, which is skipped once it has passed."""
    python = [sys.executable, "-u", "-m"]
    scaled = ["--scale", str(scale)]
    rehearse = [*python, "bench.gpu.rehearse"]
    timing = [*python, "bench.gpu.timing", "--out", str(out), *scaled]
    tests = [*python, "pytest", "-q", "-rfE", "-k", "device and not emulator and not numpy"]
    sanitizer = ["compute-sanitizer", "--target-processes", "all", "--error-exitcode", "1", "--tool"]
    steps = {
        "first": [
            Step("main-kernels", [*rehearse, *MAIN_KERNELS, "--scale", str(scale / 20)]),
            Step("main-benchmarks", [*timing, *MAIN_BENCHMARKS]),
        ],
        "tests": [Step("tests", [*tests, "-n", str(cpu_count())] if find_spec("xdist") else tests)],
        "sanitizer": [
            Step("memcheck", [*sanitizer, "memcheck", *rehearse, "--no-pool", "--scale", str(scale * 0.00103)]),
            Step("racecheck", [*sanitizer, "racecheck", *python, "bench.gpu.kernels"]),
        ],
        "benchmarks": [Step("benchmarks", [*timing, *benchmarks.names()])],
        "tiles": [Step("tiles", [*python, "bench.gpu.tiles", *scaled])],
        "auto": [Step("auto", [*python, "bench.gpu.auto", *scaled])],
    }
    peers = [Step("peers", [*python, "bench.gpu.bundle", "build"])] if bundle.FOLDER.exists() else []
    timed = part in ("first", "benchmarks")
    return [*(peers if timed else []), Step("compile", [*python, "bench.gpu.kernels"]), *steps[part]]


def run_steps(steps: list[Step], seconds: float, out: Path) -> dict[str, str]:
    """Run the steps that have not yet passed, within `seconds` in all. `steps.json` keeps the outcomes."""
    record = out / "steps.json"
    deadline = time.monotonic() + seconds
    outcomes = json.loads(record.read_text()) if record.exists() else {}
    for name, command in steps:
        if outcomes.get(name) != PASSED:
            print(f"\n## {name}\n", flush=True)
            started = time.monotonic()
            outcomes[name] = _run(command, deadline - started, out / f"{name}.log")
            print(f"\n{name}: {outcomes[name]}, after {time.monotonic() - started:.0f} s", flush=True)
            record.write_text(json.dumps(outcomes, indent=1))
    return {name: outcomes[name] for name, _ in steps}


def _run(command: list[str], seconds: float, log: Path) -> str:
    if not shutil.which(command[0]):
        return f"FAILED: {command[0]} is not on PATH"
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT), str(SITE)]))
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    environment = {**os.environ, "PYTHONPATH": paths}
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True, **piped) as process:  # type: ignore[call-overload]
        copier = threading.Thread(target=_copy_output, args=(process, log))
        copier.start()
        try:
            status = process.wait(max(seconds, 0))
        except subprocess.TimeoutExpired:
            return "FAILED: out of time. Run the command again to go on"
        finally:
            with suppress(ProcessLookupError):  # Its workers too, or they would hold the GPU during later timings.
                os.killpg(process.pid, signal.SIGKILL)
            copier.join()
    return f"FAILED with status {status}" if status else PASSED


def _copy_output(process: subprocess.Popen[str], log: Path) -> None:
    with log.open("a", buffering=1) as file:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            file.write(line)


if __name__ == "__main__":
    sys.exit(main())
