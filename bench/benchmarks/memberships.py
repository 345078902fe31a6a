"""The fuzzy membership of every row in every cluster, at m = 2."""

from collections.abc import Iterator
from functools import partial

from numpy.typing import NDArray
from scipy.spatial.distance import cdist

import gpuclust
from bench import baselines, checks
from bench.benchmarks.distances import blas_matrix
from bench.case import Case, Comparison, Run, Target
from bench.data import DIAMONDS, MNIST, PHOTOGRAPH, Data, distinct_rows
from bench.machines import Feed, Machine

M = 2.0
CPU_CASES = [
    (Data("blobs", 300, 2, "float64"), 3),
    (Data("normals", 2_000_000, 2), 8),
    (PHOTOGRAPH, 64),
    (DIAMONDS, 256),
    (Data("outlier", 400_000, 16), 32),
    (Data("blobs", 100_000, 64, "float64"), 64),
    (Data("normals", 20_000, 128), 1024),
    (MNIST, 256),
]
GPU_CASES = [
    (Data("normals", 16_000_000, 2), 8),
    (PHOTOGRAPH, 64),
    (Data("outlier", 2_000_000, 16), 64),
    (Data("blobs", 250_000, 128), 512),
]


def cases(machine: Machine) -> Iterator[Case]:
    target = Target(f"{'GPU' if machine.gpu else 'CPU'} fuzzy memberships")
    for full, k in GPU_CASES if machine.gpu else CPU_CASES:
        data = full.scaled(machine.scale)
        for place, resident in machine.places.items():
            yield Case(f"{data}, k {k}{place}", target, partial(comparison, machine, data, k, resident))


def comparison(machine: Machine, data: Data, k: int, resident: bool) -> Comparison:
    x = data.load(groups=k)
    first = distinct_rows(x, k)
    centers = x[first] + x.dtype.type(0.3)  # Off the rows, where the formula would divide by zero.
    feed = Feed(machine, x, resident)
    rows = checks.sample(data.n)
    expected = by_formula(x[rows], centers)

    peers: dict[str, Run] = {"PyTorch": lambda: feed.result(baselines.memberships(feed.tensor(), centers, M))}
    if not machine.gpu:
        peers["BLAS"] = lambda: from_squares(blas_matrix(x, centers, "sqeuclidean"))
        if data.d <= 8:  # Beyond that it is never the fastest.
            peers["SciPy"] = partial(by_formula, x, centers)
    pairs = data.n * len(centers)
    return Comparison(
        data.n,
        partial(gpuclust.fuzzy_memberships, feed.array, centers, M),
        peers,
        lambda found, exact: checks.values(checks.host(found)[rows], expected, data.dtype, exact),
        {"read": x.nbytes, "write": pairs * x.itemsize, machine.arithmetic(data.dtype): 2.0 * pairs * data.d},
    )


def by_formula(x: NDArray, centers: NDArray) -> NDArray:
    return from_squares(cdist(x, centers, "sqeuclidean"))


def from_squares(weights: NDArray) -> NDArray:
    """Turn squared distances into memberships, in place."""
    weights **= -1 / (M - 1)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights
