"""Each row's distance to its k-th nearest other row, and the lists of the k nearest."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import gpuclust
from bench import baselines, checks
from bench.benchmarks.distances import blas_matrix
from bench.case import Case, Comparison, Run, Target
from bench.data import CITIES, DIAMONDS, MNIST, Data
from bench.machines import Feed, Machine

CPU = Target("CPU k-distances", ratio=3)
GPU = Target("GPU k-distances", ratio=5)
CPU_CASES = [
    (CITIES, 4),
    (Data("outlier", 100_000, 2), 9),
    (Data("normals", 20_000, 3, "float64"), 100),
    (Data("blobs", 5_000, 2, "float64"), 500),
    (DIAMONDS._replace(n=20_000), 9),
    (Data("blobs", 20_000, 16), 9),
    (Data("normals", 20_000, 16), 9),
    (Data("normals", 10_000, 64), 9),
    (Data("outlier", 8_000, 256, "float64"), 9),
    (Data("blobs", 5_000, 768), 9),
    (MNIST, 4),
    (Data("blobs", 300, 2, "float64"), 4),
]
LISTS = Target("CPU nearest neighbours")
LIST_CASES = [(Data("blobs", 50_000, 3, "float64"), 15), (Data("normals", 5_000, 32), 100)]
GPU_CASES = [
    (Data("blobs", 200_000, 2), 9),
    (DIAMONDS._replace(dtype="float32"), 9),
    (Data("outlier", 100_000, 16), 9),
    (Data("blobs", 100_000, 128), 9),
    (Data("normals", 50_000, 768), 30),
]


def cases(machine: Machine) -> Iterator[Case]:
    for full, k in GPU_CASES if machine.gpu else CPU_CASES:
        data = full.scaled(machine.scale**0.5)
        for place, resident in machine.places.items():
            build = partial(comparison, machine, data, k, resident)
            yield Case(f"{data}, k {k}{place}", GPU if machine.gpu else CPU, build)
    for full, k in [] if machine.gpu else LIST_CASES:
        data = full.scaled(machine.scale**0.5)
        yield Case(f"lists, {data}, k {k}", LISTS, partial(comparison, machine, data, k, False, lists=True))


def comparison(machine: Machine, data: Data, k: int, resident: bool, lists: bool = False) -> Comparison:
    x = data.load()
    k = min(k, data.n - 1)
    feed = Feed(machine, x, resident)
    rows = checks.sample(data.n, 32)
    expected = np.partition(cdist(x[rows], x), k)[:, k]

    def check(distances: Any, exact: bool) -> str | None:
        return checks.values(checks.host(distances)[rows], expected, data.dtype, exact)

    peers: dict[str, Run]
    if machine.gpu:
        peers = {"PyTorch": lambda: feed.result(baselines.k_distances(feed.tensor(), k))}
    else:
        peers = peers_for(x, k, machine.threads, lists)

    def ours() -> Any:
        return gpuclust.nearest_neighbors(x, k).distances[:, -1] if lists else gpuclust.k_distances(feed.array, k)

    return Comparison(data.n, ours, peers, check)


def peers_for(x: NDArray, k: int, threads: int, lists: bool) -> dict[str, Run]:
    """Trees run on narrow rows, and brute force on wide ones. At 16 features the winner depends on the rows."""
    d = x.shape[1]
    peers: dict[str, Run] = {}
    if d <= 16:
        peers["quitefastmst"] = partial(quitefastmst, x, k)
    if d <= 8:
        peers["SciPy's tree"] = partial(scipy_tree, x, k, threads, lists)
    if d > 8:
        peers["scikit-learn"] = partial(brute_force, "sklearn", x, k, threads)
        peers["intelex"] = partial(brute_force, "sklearnex", x, k, threads)
    if d > 8 and x.dtype == np.float32:
        peers["faiss"] = partial(faiss, x, k)
    if d >= 64 and not lists:
        peers["BLAS"] = partial(from_matrix, x, k)
    return peers


def quitefastmst(x: NDArray, k: int) -> NDArray:
    from quitefastmst import knn_euclid

    return knn_euclid(x, k)[0][:, -1]


def scipy_tree(x: NDArray, k: int, threads: int, lists: bool) -> NDArray:
    return KDTree(x, 32, balanced_tree=False).query(x, k + 1 if lists else [k + 1], workers=threads)[0][:, -1]


def brute_force(package: str, x: NDArray, k: int, threads: int) -> NDArray:
    estimator = import_module(f"{package}.neighbors").NearestNeighbors
    return estimator(n_neighbors=k + 1, algorithm="brute", n_jobs=threads).fit(x).kneighbors(x)[0][:, k]


def faiss(x: NDArray, k: int) -> NDArray:
    from faiss import knn

    return np.sqrt(knn(x, x, k + 1)[0][:, k])


def from_matrix(x: NDArray, k: int) -> NDArray:
    squares = blas_matrix(x, metric="sqeuclidean")
    squares.partition(k)
    return np.sqrt(squares[:, k])
