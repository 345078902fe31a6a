import threading
from collections import defaultdict
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import gpuclust
from gpuclust.backends import cuda
from gpuclust.backends.cuda.runtime import history
from gpuclust.execution import cost_model, selection
from gpuclust.execution.cost_model import Workload


@pytest.fixture(autouse=True)
def _an_unused_gpu(monkeypatch, tmp_path):
    monkeypatch.delenv("GPUCLUST_BACKEND", raising=False)
    monkeypatch.setattr(cuda, "is_available", lambda: True)
    monkeypatch.setattr(cuda, "load", lambda: SimpleNamespace(name="cuda"))
    monkeypatch.setattr(history, "_folder", lambda: tmp_path)
    monkeypatch.setattr(history, "_kinds_run", set())
    monkeypatch.setattr(cost_model, "_forgone", defaultdict(float))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def chosen(workload, on_device=False):
    return selection.select(workload, on_device).name


def on_one_core(seconds, **fields):
    return Workload(seconds * cost_model.CORE_RATE, **fields)


def restart():
    history._kinds_run.clear()
    cost_model._forgone.clear()


@pytest.mark.parametrize("exact", [False, True])
def test_auto_takes_the_gpu_for_large_jobs_and_for_data_already_there(exact):
    assert chosen(on_one_core(0.07, exact=exact)) == "numpy"
    assert chosen(on_one_core(100, exact=exact)) == "cuda"
    assert chosen(Workload(1, exact=exact), on_device=True) == "cuda"


@pytest.mark.parametrize("exact", [False, True])
def test_the_bytes_moved_count(exact):
    assert chosen(on_one_core(100, bytes_moved=101 * cost_model.BUS_RATE, exact=exact)) == "numpy"


def test_the_cores_count(monkeypatch):
    job = on_one_core(1.5 * (cost_model.START_SECONDS + cost_model.COMPILE_SECONDS), exact=True)
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    assert chosen(job) == "numpy"
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    restart()
    assert chosen(job) == "cuda"


def test_starting_and_compiling_count_only_until_they_are_done():
    small = on_one_core(cost_model.START_SECONDS / 2, exact=True, kind="a")
    middling = on_one_core(cost_model.START_SECONDS + cost_model.COMPILE_SECONDS / 2, exact=True, kind="a")
    assert chosen(middling) == "numpy"
    assert chosen(on_one_core(100, exact=True, kind="a")) == "cuda"
    assert [chosen(small), chosen(small._replace(kind="b"))] == ["cuda", "numpy"]
    restart()  # The kernels are still on disk.
    assert chosen(small) == "numpy"
    restart()
    assert chosen(middling) == "cuda"


def test_a_loop_of_small_jobs_moves_to_the_gpu():
    job = on_one_core(0.11 * (cost_model.START_SECONDS + cost_model.COMPILE_SECONDS), exact=True)
    assert [chosen(job) for _ in range(12)] == ["numpy"] * 9 + ["cuda"] * 3


@pytest.mark.parametrize("seconds", [0.1, 1, 3, 10, 30, 100])
def test_where_labels_could_differ_the_shape_alone_decides(monkeypatch, seconds):
    job = on_one_core(seconds)
    first = chosen(job)
    chosen(job, on_device=True)
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    assert {chosen(job) for _ in range(100)} == {first}


def test_the_context_overrides_the_environment_in_its_own_thread_only(monkeypatch):
    monkeypatch.setenv("GPUCLUST_BACKEND", "cuda")
    elsewhere = []
    with gpuclust.use_backend("numpy"):
        thread = threading.Thread(target=lambda: elsewhere.append(chosen(Workload(1))))
        thread.start()
        thread.join()
        assert chosen(Workload(1e15)) == "numpy"
    assert elsewhere == ["cuda"]


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="one of auto, cuda, numpy"), gpuclust.use_backend("gpu"):
        pass


def test_a_first_fit_that_takes_the_cpu_a_moment_stays_there():
    x = np.random.default_rng(0).normal(size=(100_000, 32)).astype(np.float32)
    assert gpuclust.KMeans(32, max_iter=20, tol=1, random_state=0).fit(x).backend_ == "numpy"


@pytest.mark.parametrize(("metric", "exact"), [("manhattan", True), ("cosine", False), ("minkowski", False)])
def test_metrics_whose_rounding_could_settle_a_tie_go_by_shape(monkeypatch, metric, exact):
    sooner = Mock(return_value=False)
    monkeypatch.setattr(selection, "gpu_is_sooner", sooner)
    gpuclust.DBSCAN(metric=metric, p=3).fit([[1, 2], [3, 1]])
    assert max(call.args[0] for call in sooner.call_args_list).exact == exact
