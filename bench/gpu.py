"""All GPU work in under eight minutes: tests, compute-sanitizer, the tile sweep, `auto`'s crossover and races.

It needs no network. Each step is a process of its own, so that a fault on the device ends only that step, and each
has a time budget. Time that a step leaves over passes to the next.
"""

import argparse
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from bench import races
from bench.machines import Gpu
from gpuclust.backends import cuda_backend
from gpuclust.backends.protocol import BackendUnavailableError

ROOT = Path(__file__).parent.parent
SECONDS = {"tests": 90, "sanitizer": 60, "tiles": 60, "crossover": 40, "races": 200}
OUT_OF_TIME = "out of time"


class Step(NamedTuple):
    name: str
    command: list[str]
    seconds: float


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(SECONDS)} (default: all)")
    parser.add_argument("--out", metavar="FOLDER", type=Path, default=Path("build/gpu"), help="for the JSON files")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(SECONDS):
        parser.error(f"no part is called {', '.join(sorted(unknown))}; choose from {', '.join(SECONDS)}")
    try:
        cuda_backend()
    except BackendUnavailableError as error:
        print(f"Nothing was run. {error}", file=sys.stderr)
        return 2
    options.out.mkdir(parents=True, exist_ok=True)
    outcomes = run_steps(plan(options.parts or list(SECONDS), options.out.resolve()))
    print("\n## Outcome\n", *(f"- {name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    return int(any(outcome != "passed" for outcome in outcomes.values()))


def plan(parts: list[str], out: Path) -> list[Step]:
    """Share all of the time among the chosen parts."""
    python = [sys.executable, "-u", "-m"]
    on_device = [*python, "pytest", "-q", "-k", "device and not emulator and not numpy"]
    sizes = {race: len(list(races.cases_of(race, Gpu()))) for race in races.names()}

    def sanitized(tool: str) -> list[str]:
        return ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *python, "bench.rehearse"]

    def raced(race: str) -> list[str]:
        return [*python, "bench", race, "--backend", "cuda", "--json", str(out / f"{race}.json")]

    # Until they are scaled below, the steps' times are weights within their part.
    steps = {
        "tests": [Step("tests", [*on_device, "-n", "8"], 1)],
        "sanitizer": [Step(tool, sanitized(tool), 1) for tool in ("memcheck", "racecheck")],
        "tiles": [Step("tile sweep", [*python, "bench.tiles"], 1)],
        "crossover": [Step("crossover", [*python, "bench.crossover"], 1)],
        "races": [Step(f"race {race}", raced(race), sizes[race]) for race in sorted(sizes, key=sizes.__getitem__)],
    }
    stretch = sum(SECONDS.values()) / sum(SECONDS[part] for part in set(parts))
    return [
        step._replace(seconds=stretch * SECONDS[part] * step.seconds / sum(other.seconds for other in group))
        for part, group in steps.items()
        for step in group
        if part in parts and step.seconds
    ]


def run_steps(steps: list[Step]) -> dict[str, str]:
    outcomes, deadline = {}, time.monotonic()
    for step in steps:
        deadline += step.seconds
        seconds = deadline - time.monotonic()
        print(f"\n## {step.name} (at most {seconds:.0f} s)\n", flush=True)
        outcomes[step.name] = _run(step.command, seconds)
    return outcomes


def _run(command: list[str], seconds: float) -> str:
    if not shutil.which(command[0]):
        return f"not run: {command[0]} is not on PATH"
    with subprocess.Popen(command, cwd=ROOT) as process:
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            # Its workers too, or they would hold the GPU during the next step's timings.
            parent = psutil.Process(process.pid)
            for member in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            return OUT_OF_TIME
    return f"failed with status {status}" if status else "passed"


if __name__ == "__main__":
    sys.exit(main())
