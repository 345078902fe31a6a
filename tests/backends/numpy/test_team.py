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

from gpuclust.backends.numpy import team, threads
from gpuclust.backends.numpy.integers import add_to
from gpuclust.backends.numpy.jit import kernel
from gpuclust.backends.numpy.team import delegated, seats_for, spread


@kernel
def visit(share, visits, takers, sizes, occupants, clashes):
    if delegated(share):
        return
    add_to(clashes, 0, add_to(occupants, share.seat, 1))
    for i in range(share.first, share.end):
        add_to(visits, i, 1)
        takers[i], sizes[i] = share.seat, (share.end - share.first) * (i == share.first)
    add_to(occupants, share.seat, -1)


def survey(n, work, **options):
    seats = seats_for(n * work)
    (visits, takers, sizes), occupants, clashes = np.zeros((3, n), int), np.zeros(seats, int), np.zeros(1, int)
    spread(visit, n, work, visits, takers, sizes, occupants, clashes, seats=seats, **options)
    assert (visits == 1).all()
    assert takers.max() < seats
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
def test_each_item_is_visited_once_and_no_seat_is_shared(cores, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", cores)
    random_surveys(0)


def test_callers_on_several_threads_and_inside_tasks(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(random_surveys, range(3)))
    threads.run(random_surveys, range(3))


def test_other_threads_help_and_then_sleep(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert any(survey(10**6, 100)[0].any() for _ in range(200))

    def is_quiet():
        before = time.process_time()
        time.sleep(0.05)
        return time.process_time() - before < 0.002

    assert any(is_quiet() for _ in range(100))


@pytest.mark.parametrize("step", ["grant", "submit", "pool"])
def test_ctrl_c_leaves_the_team_whole(step, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(team, "_team", cache(team._Team))
    threads.wanted[0] = True
    threads.pool(2).submit(int).result()  # By now the pool's one thread has left the earlier team.
    owner = {"grant": team._team(), "submit": threads.pool(2), "pool": threads}[step]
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
        from tests.backends.numpy.test_team import survey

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
