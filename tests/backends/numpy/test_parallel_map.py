import gc
import multiprocessing
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from gpuclust import KMeans
from gpuclust.backends.numpy.runtime import pool
from gpuclust.backends.numpy.runtime.parallel import parallel_map, split
from tests.samples import sample


def fit(seed=0):
    return KMeans(20, random_state=seed).fit(sample("blobs", 30_000, 8, np.float32)).cluster_centers_.tobytes()


@pytest.mark.parametrize("cores", ["1", "3", "16"])
def test_ranges_cover_the_range_once(cores, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", cores)
    rng = np.random.default_rng(0)
    for _ in range(200):
        n, most, multiple = rng.integers(1, 10**5), rng.integers(100, 10**5), rng.choice([1, 16])
        ranges = split(int(n), 10 ** rng.uniform(0, 7), most, multiple)
        assert [block.start for block in ranges] + [n] == [0] + [block.stop for block in ranges]
        assert all(block.start % multiple == 0 < block.stop - block.start <= most + 2 * multiple for block in ranges)


def test_results_keep_their_order_and_errors_come_through(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert parallel_map(lambda i: sum(parallel_map(abs, [i, -i])), range(50)) == list(range(0, 100, 2))
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda i: 1 / (i - 30), range(50))


def test_a_late_thread_keeps_no_arrays_alive(monkeypatch):
    """On a busy machine the caller does all the work, and the calls for the others wait in the pool's queue."""
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    pool.executor(2).submit((free := threading.Event()).wait)
    try:
        block = np.ones(4)
        results = parallel_map(block.__mul__, [1, 2])
        watched = [weakref.ref(array) for array in (block, *results)]
        del block, results
        assert all(reference() is None for reference in watched)
    finally:
        free.set()


def test_no_task_outlasts_an_error(monkeypatch):
    """A step that ran out of memory is done again, on the same arrays."""
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    all_begun, finished = threading.Barrier(3, timeout=60), []

    def task(number):
        all_begun.wait()
        if number != slow:
            raise MemoryError
        time.sleep(0.1)
        finished.append(number)

    for slow in range(3):
        with pytest.raises(MemoryError):
            parallel_map(task, range(3))
        assert finished.pop() == slow


def test_another_threads_error_gives_its_memory_back_at_once(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    both_begun, caller, freed = threading.Barrier(2, timeout=60), threading.current_thread(), threading.Event()

    def task(_):
        both_begun.wait()
        if threading.current_thread() is not caller:
            weakref.finalize(_scratch := np.ones(4), freed.set)
            raise MemoryError

    gc.disable()
    try:
        with suppress(MemoryError):
            parallel_map(task, range(2))
        assert freed.wait(10)
    finally:
        gc.enable()


def test_fits_from_several_threads():
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(fit, [0, 1, 0, 1])) == [fit(0), fit(1)] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fit_after_fork():
    expected = fit()
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(fit).get(timeout=120) == expected
