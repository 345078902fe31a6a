"""What can be tested of the GPU command with no GPU."""

import sys
import threading
from contextlib import suppress
from unittest.mock import patch

import psutil
import pytest
import scipy.stats

from bench import benchmarks, ceilings, checks
from bench.data import Data
from bench.gpu import auto, kernels, tiles, timing
from bench.gpu.__main__ import PARTS, SECONDS, Step, main, plan, run_steps
from bench.gpu.rehearse import rehearse
from bench.machines import Gpu, Machine
from gpuclust import use_backend
from gpuclust.backends.cuda.pairwise.tiles import ALTERNATIVES
from gpuclust.backends.cuda.runtime import launch
from gpuclust.backends.cuda.runtime.launch import source
from gpuclust.execution.cost_model import Workload
from tests.marks import also_on_device
from tests.simt import nvrtc


def python(name, code):
    return Step(name, [sys.executable, "-c", code])


def test_it_refuses_without_a_gpu(gpu, capsys, tmp_path):
    gpu.present = False
    assert main(["--out", str(tmp_path / "out")]) == 2
    assert capsys.readouterr().err.startswith("Nothing was run. The CUDA backend needs")
    assert not (tmp_path / "out").exists()


def test_every_part_compiles_first_and_the_first_covers_the_main_methods(tmp_path):
    assert SECONDS < 600
    plans = [plan(part, tmp_path, 1) for part in PARTS]
    assert {next(step.name for step in steps if step.name != "peers") for steps in plans} == {"compile"}
    *_, checked, timed = plan("first", tmp_path, 1)
    assert {"distances", "assign", "memberships", "radius"} <= set(checked.command) & set(benchmarks.names())
    assert {"kmeans", "fuzzy", "dbscan"} <= set(timed.command) & set(benchmarks.names())


def test_a_bad_step_does_not_stop_the_rest_and_alone_is_run_again(capsys, tmp_path):
    steps = [python("a", "print('tried'); exit(3)"), Step("b", ["no-such-tool"]), python("c", "print('heard')")]
    for _ in range(2):
        outcomes = run_steps(steps, 60, tmp_path)
        assert outcomes == {"a": "FAILED with status 3", "b": "FAILED: no-such-tool is not on PATH", "c": "passed"}
    assert [(tmp_path / f"{name}.log").read_text() for name in "ac"] == ["tried\ntried\n", "heard\n"]
    assert "heard" in capsys.readouterr().out


def test_a_step_out_of_time_fails_and_ends_with_its_workers(capsys, tmp_path):
    code = "import subprocess; worker = subprocess.Popen(['sleep', '60']); print(worker.pid, flush=True); worker.wait()"
    assert run_steps([python("slow", code)], 2, tmp_path)["slow"].startswith("FAILED: out of time")
    assert "slow: FAILED" in capsys.readouterr().out
    with suppress(psutil.NoSuchProcess):
        worker = psutil.Process(int((tmp_path / "slow.log").read_text()))
        psutil.wait_procs([worker], timeout=0.5)
        assert worker.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("backend", ["emulator", "device"], indirect=True)
def test_the_tensor_core_load_counts_its_own_work(backend):
    launch, done = ceilings.mma_load(backend.xp, iterations=3)
    launch()
    assert set(checks.host(done)) == {3 * 8 * (16 * 8 * 16) / 32}  # Loops, chains, and a product shared by a warp.


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_the_tensor_core_load_compiles_without_spills(unavailable, architecture):
    if not nvrtc.installed(13):
        unavailable("NVRTC 13 is not installed")
    log = nvrtc.compile_log(source("core/mma_rate.cu"), "mma_rate", architecture, 13)
    assert "0 bytes stack frame, 0 bytes spill stores" in log


class EmulatedGpu(Gpu):
    """Launches end before they return, and one timed run is enough."""

    budget = 1e-9
    synchronize = Machine.synchronize
    meter = Machine.meter


def test_every_loop_with_other_shapes_has_a_job():
    assert set(tiles.JOBS) == set(ALTERNATIVES)


@also_on_device
@pytest.mark.parametrize("loop", tiles.JOBS)
def test_the_sweep_runs_the_shape_that_it_names(gpu, loop):
    shape = ALTERNATIVES[loop][0]
    (side,) = tiles.sweep(loop, [shape], EmulatedGpu(3e-4 if loop == "filter" else 1e-5))
    assert (side.status, side.reason) == ("right", None)
    assert any(str(shape) in launch for launch in gpu.launches)


def test_the_constants_of_auto_are_recovered():
    def trial(work, moved):
        return auto.Trial(Workload(work, moved), {1: work / 3e10, 16: work / 3e10 / 8}, work / 5e12 + moved / 1e10)

    found = auto.constants([trial(1e12, 1e8), trial(4e13, 1e9)], bus_rate=1e10)
    assert found == pytest.approx({"CORE_RATE": 3e10, "CORE_SCALING": 0.75, "GPU_RATE": 5e12, "BUS_RATE": 1e10})


def test_a_trial_is_in_the_units_of_auto(gpu):
    trial = auto.trial(auto.JOBS["nearest of 1,024"][1], Data("normals", 100, 2).load())
    assert trial.workload.work == 100 * 100 * 2 and list(trial.cpu) == auto.core_counts()
    assert "paired<>" in gpu.launches


def test_the_timing_writes_each_result_and_resumes(gpu, monkeypatch, tmp_path, capsys):
    def run_here(names, scale, file):
        ran.append(len(names))
        rates = dict.fromkeys(["read", "write", "mma.sync"], 1)
        timing.time_share(names, scale, rates, file, threading.Barrier(1), threading.Lock())

    ran = []
    words = ["timing", "memberships", "--only", "normals", "--out", str(tmp_path), "--scale", "1e-5"]
    monkeypatch.setattr(timing, "Gpu", EmulatedGpu)
    monkeypatch.setattr(timing, "run", run_here)
    monkeypatch.setattr(sys, "argv", words)
    assert [timing.main(), timing.main()] == [0, 0] and ran == [2]
    assert {result.ours.status for result in timing.recorded(tmp_path / "benchmarks.jsonl").values()} == {"right"}
    assert capsys.readouterr().out.count("### Summary") == 2


def test_compiling_reports_a_broken_kernel(gpu):
    number = [kernel.name for kernel in kernels.declared_kernels()].index("widen")
    with patch.object(launch, "source", lambda file: "nonsense"), patch.object(kernels, "cuda_backend") as backend:
        backend().device = launch.Device(sys.modules["cupy"], 90)
        assert "widen" in kernels.fault_of(number, "")
    assert kernels.fault_of(number, "") is None


@also_on_device
def test_rows_made_on_the_device_are_normal(gpu):
    with use_backend("cuda"):
        x = Data("normals", 5000, 4).load()
    assert x.dtype == "float32" and gpu.downloads == [x.nbytes]
    assert scipy.stats.kstest(x.ravel(), "norm").pvalue > 0.01
    assert abs(scipy.stats.pearsonr(x[:, 0], x[:, 1]).statistic) < 0.05


def test_the_rehearsal_reports_wrong_answers(monkeypatch, capsys):
    monkeypatch.setattr("gpuclust.radius_counts", lambda x, eps: x[:, 0] * 0)
    faults = rehearse("radius", Machine(1e-4))
    assert faults
    assert all("counts are off" in fault for fault in faults)
