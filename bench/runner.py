"""How a case is run: warm up, check the answer, let the machine go quiet, and keep the best of a few runs."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from bench import ceilings
from bench.case import Case, Comparison, MissingDataError, Run, Target
from bench.machines import Machine
from gpuclust.execution.selection import use_backend

FEWEST_RUNS, PATIENCE = 2, 2  # A side gets its fewest runs unless that takes over PATIENCE budgets.
SPAWNED_RUNS = 3


@dataclass
class Side:
    """How one side did. Only a right one has a time that counts."""

    name: str
    status: str  # "right", "wrong", "missing" or "failed"
    reason: str | None = None
    seconds: float = 0.0
    runs: int = 0
    peak_bytes: int | None = None
    joules: float | None = None  # A run.


@dataclass
class Result:
    benchmark: str
    case: str
    target: Target
    ours: Side
    peers: list[Side] = field(default_factory=list)
    rows_per_second: float | None = None
    share: float | None = None
    ceiling: str | None = None

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Result":
        """Undo `dataclasses.asdict`."""
        sides = {"ours": Side(**fields["ours"]), "peers": [Side(**peer) for peer in fields["peers"]]}
        return cls(**{**fields, **sides, "target": Target(**fields["target"])})

    @property
    def fastest_peer(self) -> Side | None:
        """The fastest right peer, if there is one and gpuclust is right too."""
        right = [peer for peer in self.peers if peer.status == self.ours.status == "right"]
        return min(right, key=lambda peer: peer.seconds, default=None)

    @property
    def ratio(self) -> float | None:
        return self.fastest_peer.seconds / self.ours.seconds if self.fastest_peer else None


class Entry(NamedTuple):
    """A case whose sides have been warmed up and checked. Several processes can get this far at once."""

    result: Result
    comparison: Comparison | None


def run_case(benchmark: str, case: Case, machine: Machine) -> Result:
    return time_entry(warm_up(benchmark, case, machine), machine)


def warm_up(benchmark: str, case: Case, machine: Machine) -> Entry:
    with _running_on(machine):
        try:
            comparison = case.build()
        except MissingDataError as error:
            return Entry(Result(benchmark, case.name, case.target, Side("gpuclust", "missing", str(error))), None)
        ours = _check_side("gpuclust", comparison.ours, comparison, machine, ours=True)
        peers = [_check_side(name, run, comparison, machine) for name, run in comparison.peers.items()]
    return Entry(Result(benchmark, case.name, case.target, ours, peers), comparison)


def time_entry(entry: Entry, machine: Machine) -> Result:
    """Finish what `warm_up` began. A side that failed there, perhaps for the others' memory, gets another try."""
    result, comparison = entry
    if comparison is None:
        return result

    def timed(side: Side, run: Run) -> Side:
        if side.status == "failed":
            return run_side(side.name, run, comparison, machine, ours=side is result.ours)
        return side if side is result.ours and comparison.cold else _time_side(side, run, comparison, machine)

    with _running_on(machine):
        ours = timed(result.ours, comparison.ours)
        peers = [timed(peer, comparison.peers[peer.name]) for peer in result.peers]
    result = replace(result, ours=ours, peers=peers)
    if ours.status == "right":
        result.rows_per_second = comparison.rows / ours.seconds
        if comparison.work:
            result.share, result.ceiling = ceilings.share(comparison.work, machine.ceilings, ours.seconds)
    return result


def run_side(name: str, run: Run, comparison: Comparison, machine: Machine, ours: bool = False) -> Side:
    return _time_side(_check_side(name, run, comparison, machine, ours), run, comparison, machine)


@contextmanager
def _running_on(machine: Machine) -> Iterator[None]:
    # Fits are cut short on purpose, and the checks decide what is right.
    with use_backend(machine.backend.name), warnings.catch_warnings(action="ignore"):
        yield


def _check_side(name: str, run: Run, comparison: Comparison, machine: Machine, ours: bool = False) -> Side:
    try:
        start = time.perf_counter()
        answer = run()
        machine.synchronize()
        first = time.perf_counter() - start
        fault = comparison.check(answer, ours)
        return Side(name, "wrong" if fault else "right", fault, first, 1)
    except Exception as error:  # One side's failure is a result, and the benchmark goes on.
        missing = isinstance(error, ModuleNotFoundError) and not ours
        return Side(name, "missing" if missing else "failed", f"{type(error).__name__}: {error}")


def _time_side(side: Side, run: Run, comparison: Comparison, machine: Machine) -> Side:
    try:
        return _time(side.name, run, machine, comparison.spawns) if side.status == "right" else side
    except Exception as error:
        return Side(side.name, "failed", f"{type(error).__name__}: {error}")


def _time(name: str, run: Run, machine: Machine, spawns: bool) -> Side:
    wait_for_quiet()
    times: list[float] = []
    with machine.meter() as usage:
        spent = 0.0
        least = SPAWNED_RUNS if spawns else 1
        while len(times) < least or spent < machine.budget * (PATIENCE if len(times) < FEWEST_RUNS else 1):
            start = time.perf_counter()
            answer = run()
            machine.synchronize()
            times.append(time.perf_counter() - start)
            spent += times[-1]
            del answer  # Freed outside the clock, and before the next one is made.
    joules = None if usage.joules is None else usage.joules / len(times)
    return Side(name, "right", None, min(times), len(times), None if spawns else usage.peak_bytes, joules)


def wait_for_quiet(step: float = 0.01, longest: float = 1.0) -> None:
    """Wait until this process uses no CPU: OpenMP and BLAS threads spin for a while after their work is done."""
    for _ in range(round(longest / step)):
        before = time.process_time()
        time.sleep(step)
        if time.process_time() - before < step / 10:
            return
