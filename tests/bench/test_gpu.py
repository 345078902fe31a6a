"""What can be tested of the GPU command with no GPU."""

import sys
from contextlib import suppress
from importlib.util import find_spec

import psutil
import pytest

from bench import ceilings, checks, crossover, tiles
from bench.gpu import OUT_OF_TIME, SECONDS, Step, main, plan, run_steps
from bench.machines import Gpu, Machine
from bench.rehearse import rehearse
from gpuclust.backends.cuda.launch import source
from gpuclust.backends.cuda.tiles import ALTERNATIVES
from tests.simt import nvrtc


def python(name, code, seconds=30):
    return Step(name, [sys.executable, "-c", code], seconds)


def test_it_refuses_without_a_gpu(gpu, capsys, tmp_path):
    gpu.present = False
    assert main(["--out", str(tmp_path / "out")]) == 2
    assert capsys.readouterr().err.startswith("Nothing was run. The CUDA backend needs")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("parts", [list(SECONDS), ["races"], ["tiles", "tests"]])
def test_the_budgets_fill_most_of_eight_minutes(parts, tmp_path):
    assert 7 * 60 < sum(step.seconds for step in plan(parts, tmp_path)) < 8 * 60 - 20


def test_the_plan_has_every_kind_of_work(tmp_path):
    names = {step.name for step in plan(list(SECONDS), tmp_path)}
    assert names >= {"tests", "memcheck", "racecheck", "race kmeans", "race assign", "tile sweep", "crossover"}
    assert "race startup" not in names


def test_a_bad_step_does_not_stop_the_rest(capfd):
    steps = [python("a", "exit(3)"), Step("b", ["no-such-tool"], 1), python("c", "print('heard')")]
    assert run_steps(steps) == {"a": "failed with status 3", "b": "not run: no-such-tool is not on PATH", "c": "passed"}
    assert "heard" in capfd.readouterr().out


def test_a_step_out_of_time_ends_with_its_workers(capfd):
    code = "import subprocess; worker = subprocess.Popen(['sleep', '60']); print(worker.pid, flush=True); worker.wait()"
    assert run_steps([python("slow", code, 2)]) == {"slow": OUT_OF_TIME}
    with suppress(psutil.NoSuchProcess):
        worker = psutil.Process(int(capfd.readouterr().out.split()[-1]))
        psutil.wait_procs([worker], timeout=0.5)
        assert worker.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("backend", ["emulator", "device"], indirect=True)
def test_the_tensor_core_load_counts_its_own_work(backend):
    launch, done = ceilings.mma_load(backend.xp, rounds=3)
    launch()
    assert set(checks.host(done)) == {3 * 8 * (16 * 8 * 16) / 32}  # Rounds, chains, and one product shared by a warp.


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_the_tensor_core_load_compiles_without_spills(unavailable, architecture):
    if not find_spec("cuda"):
        unavailable("cuda-bindings is not installed")
    log = nvrtc.compile_log(source("mma_rate.cu"), "mma_rate", architecture)
    assert "0 bytes stack frame, 0 bytes spill stores" in log


class EmulatedGpu(Gpu):
    """Launches end before they return, and one timed run is enough."""

    budget = 1e-9
    synchronize, meter = Machine.synchronize, Machine.meter


def test_every_loop_with_other_shapes_has_a_job():
    assert set(tiles.JOBS) == set(ALTERNATIVES)


@pytest.mark.parametrize("loop", tiles.JOBS)
def test_the_sweep_runs_the_shape_that_it_names(gpu, loop):
    shape = ALTERNATIVES[loop][0]
    (side,) = tiles.sweep(loop, [shape], EmulatedGpu(3e-4 if loop == "filter" else 1e-5))
    assert (side.status, side.reason) == ("right", None)
    assert any(str(shape) in launch for launch in gpu.launches)


def test_the_crossover_needs_a_streak_of_wins():
    trials = [crossover.Trial(work, 2, gpu) for work, gpu in enumerate([3, 1, 3, 1, 1, 3])]
    assert (crossover.crossover(trials), crossover.crossover(trials[:4])) == (3, None)


def test_the_crossover_is_in_the_units_of_auto(gpu, monkeypatch, capsys):
    monkeypatch.setattr(crossover, "JOBS", {"nearest": (2, crossover.JOBS["nearest of 256"][1])})
    monkeypatch.setattr(crossover, "SIZES", [100])
    crossover.main()
    assert "| nearest | 100×2 | 2.0e+04 |" in capsys.readouterr().out and "paired" in gpu.launches


def test_the_rehearsal_reports_wrong_answers(monkeypatch, capsys):
    monkeypatch.setattr("gpuclust.radius_counts", lambda x, eps: x[:, 0] * 0)
    faults = rehearse("radius", Machine(1e-4))
    assert faults
    assert all("counts are off" in fault for fault in faults)
