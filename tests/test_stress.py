"""Every estimator under threads, processes, many fits, a full disk and a memory cap."""

import gc as collector
import multiprocessing
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import psutil
import pytest
from sklearn.base import clone
from threadpoolctl import threadpool_info, threadpool_limits

import gpuclust as gc
from gpuclust.backends.blas import single_threaded_blas
from tests.samples import sample

MODELS = [
    gc.KMeans(7, random_state=0),
    gc.MiniBatchKMeans(7, random_state=0),
    gc.FuzzyCMeans(7, random_state=0),
    gc.KMedoids(7, random_state=0),
    gc.GaussianMixture(7, random_state=0),
    gc.DBSCAN(0.6),
    gc.HDBSCAN(),
    gc.AgglomerativeClustering(7),
    gc.AgglomerativeClustering(7, linkage="average"),
    gc.DivisiveClustering(7),
    gc.DivisiveClustering(7, method="bisecting", random_state=0),
    gc.PCA(2),
    gc.KernelPCA(2, kernel="rbf", random_state=0),
]
X = sample("blobs", 1500, 3)
linux_only = pytest.mark.skipif(not psutil.LINUX, reason="needs Linux's fork and limits")


def answer(model, x=X):
    model = clone(model)
    return model.fit_predict(x) if hasattr(model, "fit_predict") else model.fit_transform(x)


@pytest.fixture(scope="module")
def check():
    expected = [answer(model) for model in MODELS]

    def check(answers):
        for model, found, wanted in zip(MODELS, answers, expected, strict=True):
            assert found == pytest.approx(wanted, abs=1e-9), model

    return check


def run(script, **environment):
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_fits_from_several_threads(check):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(answer, [model for model in MODELS for _ in range(3)]))
    for first in range(3):
        check(answers[first::3])


def test_overlapping_fits_give_blas_its_threads_back():
    with threadpool_limits(2, "blas"):
        before, first, second = threadpool_info(), single_threaded_blas(), single_threaded_blas()
        first.__enter__()
        with second:
            held = threadpool_info()
            first.__exit__(None, None, None)
            assert threadpool_info() == held != before
        assert threadpool_info() == before


@pytest.mark.parametrize(
    ("d", "compute"),
    [
        (12, lambda x: gc.FuzzyCMeans(9, init="random", tol=0.5, random_state=0).fit(x).cluster_centers_),
        (150, lambda x: gc.pairwise_distances(x, x[:50], metric="mahalanobis")),
    ],
    ids=["random memberships", "mahalanobis"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_threads_of_blas_change_no_byte(d, compute):
    x, found = sample("blobs", 6000, d), set()
    for count in 1, 2:
        with threadpool_limits(count, "blas"):
            found.add(compute(x).tobytes())
    assert len(found) == 1


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fits_after_fork(check):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        check(pool.map_async(answer, MODELS).get(timeout=120))


def test_fits_under_joblib_which_hands_over_read_only_memmaps(check):
    fits = [(clone(model), "fit_predict" if hasattr(model, "fit_predict") else "fit_transform") for model in MODELS]
    check(joblib.Parallel(2, max_nbytes=1)(joblib.delayed(getattr(*fit))(X) for fit in fits))


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_fits_leave_nothing_behind(model):
    """With the collector off, so that a cycle which holds on to the rows counts too."""
    x = X[:400]
    answer(model, x)
    collector.disable()
    tracemalloc.start()
    try:
        for _ in range(10):
            answer(model, x.copy())
        arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
    finally:
        tracemalloc.stop()
        collector.enable()
    assert sum(trace.size for trace in arrays.traces) < x.nbytes


@linux_only
def test_a_full_disk_under_the_cache(tmp_path):
    script = """if True:
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        import gpuclust
        print(gpuclust.cut([[0.0, 1, 1, 2], [2, 3, 5, 3]], n_clusters=2))"""
    assert run(script, NUMBA_CACHE_DIR=str(tmp_path)) == "[0 0 1]\n"


@linux_only
def test_refusals_under_a_memory_cap():
    script = """if True:
        import resource, numpy as np, psutil, pytest, scipy.sparse, gpuclust as gc
        x = np.random.default_rng(0).random((20_000, 2))
        calls = [
            (gc.pairwise_distances, x),
            (gc.pairwise_distances, x, None, "canberra"),
            (gc.pdist, x),
            (gc.fuzzy_memberships, x, x),
            (gc.linkage, x, "average"),
            (gc.KernelPCA(kernel="rbf").fit, x),
            (gc.GaussianMixture(2).fit, x.reshape(2, -1)),
            (gc.GaussianMixture().fit(x).sample, 10**8),
            (gc.PCA(2).fit(x.reshape(2, -1)).get_covariance,),
            (gc.PCA(2).fit(x.reshape(2, -1)).inverse_transform, x),
            (gc.PCA().fit, scipy.sparse.eye_array(20_000)),
        ]
        cap = psutil.Process().memory_info().vms + 900_000_000
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for call, *arguments in calls:
            with pytest.raises(MemoryError, match=r"needs .* GB, and the numpy backend has 0\\."):
                call(*arguments)"""
    run(script)
