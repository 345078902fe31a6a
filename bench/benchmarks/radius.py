"""How many rows lie within eps of each row, itself included."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import gpuclust
from bench import baselines, checks
from bench.benchmarks.dbscan import eps_for
from bench.benchmarks.distances import blas_matrix
from bench.case import Case, Comparison, Run, Target
from bench.data import CITIES, DIAMONDS, MNIST, Data
from bench.machines import Feed, Machine

NEIGHBORS = 50  # eps is chosen to give the median row about this many.
CPU = Target("CPU radius counts")
GPU = Target("GPU radius counts", ratio=5)
CPU_CASES = [
    CITIES._replace(n=16_000),
    DIAMONDS._replace(n=16_000),
    Data("outlier", 16_000, 16),
    Data("normals", 12_000, 64),
    Data("blobs", 8_000, 256, "float64"),
    MNIST,
    Data("blobs", 300, 2, "float64"),
]
GPU_CASES = [
    Data("normals", 100_000, 2),
    DIAMONDS._replace(dtype="float32"),
    Data("outlier", 100_000, 16),
    Data("blobs", 100_000, 128),
    Data("normals", 50_000, 1024),
]


def cases(machine: Machine) -> Iterator[Case]:
    for full in GPU_CASES if machine.gpu else CPU_CASES:
        data = full.scaled(machine.scale**0.5)
        for place, resident in machine.places.items():
            yield Case(f"{data}{place}", GPU if machine.gpu else CPU, partial(comparison, machine, data, resident))


def comparison(machine: Machine, data: Data, resident: bool) -> Comparison:
    x = data.load()
    feed = Feed(machine, x, resident)
    rows = checks.sample(data.n, 32)
    distances = cdist(x[rows], x)
    eps = eps_for(distances, NEIGHBORS + 1)

    def check(counts: Any, exact: bool) -> str | None:
        tolerance = 0 if exact else 10 * checks.PEER_TOLERANCE
        found = checks.host(counts)[rows]
        fewest, most = ((distances <= eps * (1 + sign * tolerance)).sum(axis=1) for sign in (-1, 1))
        wrong = np.count_nonzero((found < fewest) | (found > most))
        return f"{wrong} of {len(rows)} counts are off" if wrong else None

    peers: dict[str, Run] = {"PyTorch": lambda: feed.result(baselines.radius_counts(feed.tensor(), eps))}
    if not machine.gpu:
        if not 8 < data.d <= 64:  # There it is never the fastest.
            del peers["PyTorch"]
        if data.d <= 16:
            peers["SciPy's tree"] = partial(scipy_tree, x, eps, machine.threads)
            peers["SciPy's pairs"] = partial(scipy_pairs, x, eps)
        if data.d > 8:
            peers["scikit-learn"] = partial(scikit_learn, x, eps)
        if data.d > 8 and data.dtype == "float32":
            peers["faiss"] = partial(faiss, x, eps)
        if data.d >= 64 or data.n <= 1000:
            peers["BLAS"] = lambda: np.count_nonzero(blas_matrix(x, metric="sqeuclidean") <= eps**2, axis=1)
    work = {machine.arithmetic(data.dtype): 2.0 * data.n * x.size}
    return Comparison(data.n, partial(gpuclust.radius_counts, feed.array, eps), peers, check, work)


def scipy_tree(x: NDArray, eps: float, threads: int) -> NDArray:
    return KDTree(x, 32, balanced_tree=False).query_ball_point(x, eps, return_length=True, workers=threads)


def scipy_pairs(x: NDArray, eps: float) -> NDArray:
    """This has one thread, but measures each pair once."""
    pairs = KDTree(x, balanced_tree=False).query_pairs(eps, output_type="ndarray")
    return np.bincount(pairs.ravel(), minlength=len(x)) + 1


def faiss(x: NDArray, eps: float) -> NDArray:
    from faiss import IndexFlatL2

    index = IndexFlatL2(x.shape[1])
    index.add(x)
    return np.diff(index.range_search(x, eps**2)[0])


def scikit_learn(x: NDArray, eps: float) -> NDArray:
    from sklearn.neighbors import NearestNeighbors

    neighbors = NearestNeighbors(radius=eps, algorithm="brute").fit(x).radius_neighbors(x, return_distance=False)
    return np.fromiter(map(len, neighbors), "int64", len(x))
