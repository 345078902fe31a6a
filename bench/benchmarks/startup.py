"""A new process that imports gpuclust and makes a small default fit: with nothing compiled yet, and afterwards."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

from bench.case import Case, Comparison, Run, Target
from bench.machines import Machine

ROWS = 3000
FIT = f"""
import numpy, gpuclust
x = numpy.random.default_rng(0).normal(size=({ROWS}, 8))
x[::3, 0] += 50
print(sorted(numpy.bincount(gpuclust.KMeans(2, random_state=0).fit(x).labels_).tolist()))
"""
SIZES = str([ROWS // 3, 2 * ROWS // 3])
IMPORT = "from sklearn.cluster import KMeans"


def cases(machine: Machine) -> Iterator[Case]:
    if not machine.gpu:
        yield Case("cold: import, compile and fit", Target("CPU first use, compiling", extra_seconds=10), cold)
        yield Case("warm: import and fit", Target("CPU later use, beyond scikit-learn", extra_seconds=0.5), warm)


def cold() -> Comparison:
    cache = TemporaryDirectory()  # Lives as long as `fit`. The first run fills it, and the peer's runs find it full.

    def fit() -> str:
        return _python(FIT, NUMBA_CACHE_DIR=cache.name)

    return Comparison(ROWS, fit, {"the same, compiled": fit}, _check, spawns=True, cold=True)


def warm() -> Comparison:
    peers: dict[str, Run] = {"importing scikit-learn's KMeans": partial(_python, IMPORT)}
    return Comparison(ROWS, partial(_python, FIT), peers, _check, spawns=True)


def _python(code: str, **variables: str) -> str:
    environment = {**os.environ, "GPUCLUST_BACKEND": "numpy", **variables}
    return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip()


def _check(sizes: str, exact: bool) -> str | None:
    return f"clusters of {sizes} rows, not {SIZES}" if exact and sizes != SIZES else None
