"""The inertia at every k from 1 to 20, against a loop of default fits. Only gpuclust's side also scores each fit."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

import gpuclust
from bench.case import Case, Comparison, Run, Target
from bench.data import DIAMONDS, MNIST, PHOTOGRAPH, Data
from bench.machines import Machine

KS = range(1, 21)
TOLERANCE = 0.01  # How far above the loop's inertia a curve may lie, on average.
CASES = [
    Data("blobs", 300, 4, "float64"),
    Data("normals", 2_000, 4, "float64"),
    Data("blobs", 100_000, 2),
    Data("blobs", 25_000, 32),
    Data("normals", 10_000, 8, "float64"),
    Data("outlier", 50_000, 16),
    DIAMONDS._replace(n=25_000),
    PHOTOGRAPH._replace(n=50_000),
    MNIST._replace(n=1_500),
]


def cases(machine: Machine) -> Iterator[Case]:
    for data in [] if machine.gpu else (full.scaled(machine.scale) for full in CASES):
        yield Case(str(data), Target("CPU elbow", ratio=5), partial(comparison, data, machine.threads))


def comparison(data: Data, threads: int) -> Comparison:
    x = data.load(groups=12)
    expected = cache(partial(scikit_learn, x))

    def check(inertia: NDArray, exact: bool) -> str | None:
        if not exact:  # The loop sets the standard.
            return None
        if (np.diff(inertia) > 0).any():
            return "the inertia rises"
        excess = np.exp(np.log(inertia / expected()).mean()) - 1
        return None if excess <= TOLERANCE else f"the inertia is {excess:.1%} above the loop's"

    peers: dict[str, Run] = {"scikit-learn": partial(scikit_learn, x), "intelex": partial(intelex, x, threads)}
    return Comparison(data.n, lambda: gpuclust.elbow(x, KS, random_state=0).inertia, peers, check)


def scikit_learn(x: NDArray) -> NDArray:
    from sklearn.cluster import KMeans

    return np.array([KMeans(k, random_state=0).fit(x).inertia_ for k in KS])


def intelex(x: NDArray, threads: int) -> NDArray:
    from sklearnex.cluster import KMeans

    return np.array([KMeans(k, random_state=0, n_jobs=threads).fit(x).inertia_ for k in KS])
