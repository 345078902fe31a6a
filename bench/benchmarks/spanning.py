"""The Euclidean minimum spanning tree, which is all the work in single linkage."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from bench import checks
from bench.benchmarks.distances import blas_matrix
from bench.case import Case, Comparison, Run, Target
from bench.data import CITIES, DIAMONDS, MNIST, Data
from bench.machines import Machine
from gpuclust.backends.protocol.metric import EUCLIDEAN
from gpuclust.execution.job import Job
from gpuclust.neighbors.spanning_tree import spanning_tree

CPU = Target("CPU spanning tree", ratio=2)
CASES = [
    CITIES,
    Data("blobs", 200_000, 2, "float64"),
    Data("outlier", 100_000, 3),
    Data("blobs", 50_000, 6, "float64"),
    DIAMONDS,
    Data("blobs", 10_000, 16),
    Data("normals", 5_000, 64),
    MNIST._replace(n=2_000),
    Data("blobs", 300, 2, "float64"),
    Data("blobs", 1_000, 10, "float64"),
]
MOST_TREE_FEATURES = 20  # Beyond this, a matrix of products beats the k-d trees.


def cases(machine: Machine) -> Iterator[Case]:
    for full in [] if machine.gpu else CASES:
        data = full.scaled(machine.scale**0.5)
        yield Case(str(data), CPU, partial(comparison, data))


def comparison(data: Data) -> Comparison:
    x = data.load()
    rows = checks.sample(data.n, 32)
    nearest = np.partition(cdist(x[rows], x), 1)[:, 1]

    def ours() -> tuple[NDArray, NDArray, NDArray]:
        job = Job(x, 0)
        return spanning_tree(job, job.place_pair(x, None)[0], EUCLIDEAN)

    def check(tree: tuple[NDArray, NDArray, NDArray], exact: bool) -> str | None:
        """Each row's shortest edge goes to its nearest neighbour."""
        shortest = np.full(len(x), np.inf)
        for ends in tree[:2]:
            np.minimum.at(shortest, ends, tree[2])
        return checks.values(shortest[rows], nearest, data.dtype, exact)

    return Comparison(data.n, ours, peers_for(x), check)


def peers_for(x: NDArray) -> dict[str, Run]:
    peers: dict[str, Run] = {}
    if x.shape[1] <= 64:  # Beyond that it takes seconds, and is never the fastest.
        peers["quitefastmst"] = partial(quitefastmst, x)
    if 8 < x.shape[1] <= MOST_TREE_FEATURES:
        peers["quitefastmst, brute"] = partial(quitefastmst, x, "brute")
    if x.shape[1] > MOST_TREE_FEATURES:
        peers["BLAS and Prim"] = partial(prim, x)
    return peers


def prim(x: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Prim's method on a whole matrix. No peer gives the edges from one, so this is the textbook loop in NumPy."""
    squares = blas_matrix(x, metric="sqeuclidean")
    last = 0
    least = np.full(len(x), np.inf, x.dtype)
    sources = np.zeros(len(x), "int64")
    outside = np.ones(len(x), bool)
    for _ in range(len(x) - 1):
        outside[last] = False
        least[last] = np.inf
        nearer = np.flatnonzero((squares[last] < least) & outside)
        least[nearer] = squares[last, nearer]
        sources[nearer] = last
        last = int(least.argmin())
    rows = np.arange(1, len(x))
    lengths = np.sqrt(squares[rows, sources[1:]])
    order = lengths.argsort()
    return rows[order], sources[1:][order], lengths[order]


def quitefastmst(x: NDArray, algorithm: str = "auto") -> tuple[NDArray, NDArray, NDArray]:
    from quitefastmst import mst_euclid

    lengths, ends = mst_euclid(x, algorithm=algorithm)
    return ends[:, 0], ends[:, 1], lengths
