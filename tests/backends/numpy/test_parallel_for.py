import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from gpuclust.backends.numpy.runtime import pool
from gpuclust.backends.numpy.runtime.parallel import parallel_for, parallel_kernel, parallel_map, workers_for
from gpuclust.backends.numpy.simd.atomics import atomic_add


@parallel_kernel
def visit(part, visits, takers, sizes, occupants, clashes):
    atomic_add(clashes, 0, atomic_add(occupants, part.worker, 1))
    for i in range(part.start, part.stop):
        atomic_add(visits, i, 1)
        takers[i] = part.worker
        sizes[i] = part.stop - part.start if i == part.start else 0
    atomic_add(occupants, part.worker, -1)


def survey(n, work, **options):
    workers = workers_for(n * work)
    visits, takers, sizes = np.zeros((3, n), int)
    occupants = np.zeros(workers, int)
    clashes = np.zeros(1, int)
    parallel_for(visit, n, work, visits, takers, sizes, occupants, clashes, workers=workers, **options)
    assert (visits == 1).all()
    assert takers.max() < workers
    assert clashes[0] == 0
    return takers, sizes


def random_surveys(seed):
    rng = np.random.default_rng(seed)
    for _ in range(200):
        n, most, multiple = map(int, (10 ** rng.uniform(0, 4.5), rng.integers(50, 10**4), rng.choice([1, 16])))
        _, sizes = survey(n, 10 ** rng.uniform(0, 8), most=most, multiple=multiple)
        assert sizes.max() < most + multiple
        assert not (sizes.nonzero()[0] % multiple).any()


@pytest.mark.parametrize("cores", ["1", "2", "5"])
def test_each_item_is_visited_once_and_no_two_threads_share_a_worker_number(cores, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", cores)
    random_surveys(0)


def test_kernels_of_one_signature_keep_their_own_code_in_the_cache(tmp_path):
    """Each is compiled first in a process of its own, where Numba gives it the same serial number."""
    body = "@parallel_kernel\ndef {}(part, out):\n    for i in range(part.start, part.stop): out[i] = {}\n"
    source = "from gpuclust.backends.numpy.runtime.parallel import parallel_for, parallel_kernel\n"
    (tmp_path / "twins.py").write_text(source + body.format("ones", 1) + body.format("twos", 2))
    script = """if True:
        import sys, numpy as np, twins
        for name in sys.argv[1:]:
            kernel, out = getattr(twins, name), np.zeros(1000, int)
            twins.parallel_for(kernel, len(out), 1e5, out)
            print(out.sum(), len(kernel.stats.cache_hits))"""
    variables = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[3])]), "OMP_NUM_THREADS": "2"}

    def run(*names):
        command = [sys.executable, "-c", script, *names]
        return subprocess.check_output(command, env=os.environ | variables, text=True).splitlines()

    assert run("ones") + run("twos") == ["1000 0", "2000 0"]
    assert run("ones", "twos", "ones") == ["1000 1", "2000 1", "1000 1"]


def test_callers_on_several_threads_and_inside_tasks(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(random_surveys, range(3)))
    parallel_map(random_surveys, range(3))


def test_other_threads_help_and_then_sleep(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert any(survey(10**6, 100)[0].any() for _ in range(200))

    def is_quiet():
        before = time.process_time()
        time.sleep(0.05)
        return time.process_time() - before < 0.002

    assert any(is_quiet() for _ in range(100))


@pytest.mark.parametrize("step", ["grant", "submit", "executor"])
def test_ctrl_c_leaves_the_workers_whole(step, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(pool, "shared_workers", cache(pool.Workers))
    pool.recalled[0] = True
    pool.executor(2).submit(int).result()  # By now the pool's one thread has left the earlier slot.
    owner = {"grant": pool.shared_workers(), "submit": pool.executor(2), "executor": pool}[step]
    call = getattr(owner, step)

    def interrupted(*args):
        call(*args)
        raise KeyboardInterrupt

    with mock.patch.object(owner, step, interrupted), pytest.raises(KeyboardInterrupt):
        survey(10**6, 100)
    assert any(survey(10**6, 100)[0].any() for _ in range(200))


def test_threads_that_outlive_the_main_one_neither_fail_nor_hold_up_the_exit():
    script = """if True:
        import atexit, threading, time
        from tests.backends.numpy.test_parallel_for import survey

        def forever():
            while True:
                survey(100, 1e5)

        survey(100, 1e5)
        threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.05)
        end = time.monotonic()
        atexit.register(lambda: print(len(survey(100, 1e6)[0]), time.monotonic() - end < 2))"""
    options = {"cwd": Path(__file__).parents[3], "env": os.environ | {"OMP_NUM_THREADS": "2"}, "timeout": 60}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, **options)
    assert (done.stdout.split(), done.stderr) == (["100", "True"], "")
