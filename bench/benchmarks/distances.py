"""Stored distances: the matrix between two sets of rows, and `pdist` within one."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.spatial import distance

import gpuclust
from bench import checks
from bench.case import Case, Comparison, Run, Target
from bench.data import CITIES, DIAMONDS, MNIST, PHOTOGRAPH, Data
from bench.machines import Feed, Machine

CPU = Target("CPU distance matrices", ratio=2)
GPU = Target("GPU distance matrices", ratio=1)
# A matrix pairs the even rows with the odd ones.
CPU_MATRICES = [
    (Data("blobs", 200, 4, "float64"), "euclidean"),
    (Data("blobs", 10_000, 2), "euclidean"),
    (DIAMONDS._replace(n=10_000), "euclidean"),
    (Data("outlier", 10_000, 32), "euclidean"),
    (Data("normals", 8_000, 128, "float64"), "sqeuclidean"),
    (MNIST, "euclidean"),
    (Data("blobs", 4_000, 1024, "float64"), "euclidean"),
    (Data("normals", 8_000, 256), "cosine"),
    (Data("blobs", 4_000, 384), "cosine"),
    (Data("normals", 6_000, 32), "manhattan"),
    (Data("blobs", 6_000, 16, "float64"), "chebyshev"),
    (DIAMONDS._replace(n=4_000), "gower"),
]
# A query pairs the first few rows with all the rest.
CPU_QUERIES = [
    (Data("normals", 40_000, 384), "cosine", 8),
    (Data("normals", 100_000, 128, "float64"), "cosine", 1),
    (Data("blobs", 200_000, 32, "float64"), "euclidean", 8),
]
CPU_PDISTS = [
    (Data("blobs", 300, 4, "float64"), "euclidean"),
    (CITIES._replace(n=8_000), "euclidean"),
    (Data("outlier", 4_000, 64), "euclidean"),
    (Data("normals", 4_000, 16, "float64"), "manhattan"),
    (MNIST._replace(n=1_200), "correlation"),
    (Data("blobs", 3_000, 384), "cosine"),
]
GPU_MATRICES = [
    (PHOTOGRAPH._replace(n=32_000), "euclidean"),
    (Data("outlier", 32_000, 32), "euclidean"),
    (Data("normals", 32_000, 128), "euclidean"),
    (Data("blobs", 16_000, 1024), "euclidean"),
    (Data("normals", 16_000, 64, "float64"), "euclidean"),
    (Data("normals", 16_000, 32), "manhattan"),
]
GPU_PDISTS = [(Data("blobs", 16_000, 64), "euclidean")]
SCIPY_NAMES = {"manhattan": "cityblock"}
TORCH_POWERS = {"euclidean": 2.0, "manhattan": 1.0}
_CPU_TORCH_POWERS = {**TORCH_POWERS, "chebyshev": np.inf}
PRODUCT_METRICS = ("euclidean", "sqeuclidean", "cosine", "correlation")
_CACHED_CELLS = 2**17  # A block of this many stays in the cache from one pass of NumPy to the next.
_PRODUCT_ROWS = 256  # Enough for BLAS to reach its full rate.


def cases(machine: Machine) -> Iterator[Case]:
    target, matrices, pdists = (GPU, GPU_MATRICES, GPU_PDISTS) if machine.gpu else (CPU, CPU_MATRICES, CPU_PDISTS)
    for comparison, table in (matrix, matrices), (pdist, pdists):
        for full, metric in table:
            data = full.scaled(machine.scale**0.5)
            for place, resident in machine.places.items():
                build = partial(comparison, machine, data, metric, resident)
                yield Case(f"{comparison.__name__}, {metric}, {data}{place}", target, build)
    for full, metric, count in [] if machine.gpu else CPU_QUERIES:
        data = full.scaled(machine.scale**0.5)
        yield Case(f"query of {count}, {metric}, {data}", target, partial(query, machine, data, metric, count))


def matrix(machine: Machine, data: Data, metric: str, resident: bool) -> Comparison:
    both = data.load()
    return _between(machine, both[::2].copy(), both[1::2].copy(), metric, resident)


def query(machine: Machine, data: Data, metric: str, count: int) -> Comparison:
    both = data.load()
    return _between(machine, both[:count], both[count:], metric, resident=False)


def _between(machine: Machine, x: NDArray, y: NDArray, metric: str, resident: bool) -> Comparison:
    left = Feed(machine, x, resident)
    right = Feed(machine, y, resident)
    rows = checks.sample(len(x), 32)
    name = metric
    if metric == "gower":  # The peers lack it, so they are given rows on which Manhattan distance comes to the same.
        units = np.ptp(np.concatenate([x, y]), axis=0) * x.shape[1]
        x = x / units
        y = y / units
        name = "manhattan"
    scipy = partial(distance.cdist, metric=SCIPY_NAMES.get(name, name))
    expected = scipy(x[rows], y)

    def torch_cdist() -> object:
        import torch

        return left.result(torch.cdist(left.tensor(), right.tensor(), TORCH_POWERS[metric]))

    peers: dict[str, Run] = {"torch.cdist": torch_cdist}
    if not machine.gpu:
        peers = _matrix_peers(x, y, name, machine.threads)
    return Comparison(
        max(len(x), len(y)),
        partial(gpuclust.pairwise_distances, left.array, right.array, metric=metric),
        peers,
        lambda found, exact: checks.values(checks.host(found)[rows], expected, x.dtype.name, exact),
        _work(machine, x, metric, len(x) * len(y)),
    )


def _matrix_peers(x: NDArray, y: NDArray, metric: str, threads: int) -> dict[str, Run]:
    from sklearn.metrics import pairwise_distances

    peers: dict[str, Run] = {}
    if metric in PRODUCT_METRICS:
        peers["BLAS"] = partial(blas_matrix, x, y, metric)
        # Its "sqeuclidean" goes to SciPy, and this is the same by matrix products.
        name, options = ("euclidean", {"squared": True}) if metric == "sqeuclidean" else (metric, {})
        peers["scikit-learn"] = partial(pairwise_distances, x, y, name, **options)
    else:  # Only matrix products run on all threads without `n_jobs`.
        peers["scikit-learn"] = partial(pairwise_distances, x, y, metric, n_jobs=threads)
    if x.shape[1] <= 32 or len(x) == 1:  # Beyond that it takes seconds, and is never the fastest.
        peers["SciPy"] = partial(distance.cdist, x, y, SCIPY_NAMES.get(metric, metric))
    if x.shape[1] <= 32 and metric in _CPU_TORCH_POWERS:
        peers["torch.cdist"] = partial(_by_torch, "cdist", metric, x, y)
    if x.shape[1] <= 32 and metric in ("euclidean", "manhattan") and x.dtype == np.float32:
        peers["faiss"] = partial(_faiss_matrix, x, y, metric)
    return peers


def _pdist_peers(x: NDArray, metric: str) -> dict[str, Run]:
    peers: dict[str, Run] = {}
    if x.shape[1] <= 16:  # Beyond that it is never the fastest.
        peers["SciPy"] = partial(distance.pdist, x, SCIPY_NAMES.get(metric, metric))
    if metric in PRODUCT_METRICS:
        peers["BLAS"] = partial(blas_pdist, x, metric)
    if metric in _CPU_TORCH_POWERS and x.dtype == np.float32:  # In float64 it is far behind SciPy.
        peers["torch.pdist"] = partial(_by_torch, "pdist", metric, x)
    if metric == "correlation":
        peers["np.corrcoef"] = lambda: 1 - distance.squareform(np.corrcoef(x, dtype=x.dtype), checks=False)
    return peers


def pdist(machine: Machine, data: Data, metric: str, resident: bool) -> Comparison:
    x = data.load()
    feed = Feed(machine, x, resident)
    rows = checks.sample(data.n - 1, 32)
    name = SCIPY_NAMES.get(metric, metric)
    expected = np.concatenate([distance.cdist(x[i : i + 1], x[i + 1 :], name)[0] for i in rows])
    cells = np.concatenate([i * (2 * data.n - i - 1) // 2 + np.arange(data.n - i - 1) for i in rows])

    def torch_pdist() -> object:
        import torch

        return feed.result(torch.pdist(feed.tensor(), TORCH_POWERS[metric]))

    return Comparison(
        data.n,
        partial(gpuclust.pdist, feed.array, metric=metric),
        {"torch.pdist": torch_pdist} if machine.gpu else _pdist_peers(x, metric),
        lambda found, exact: checks.values(checks.host(found)[cells], expected, data.dtype, exact),
        _work(machine, x, metric, data.n * (data.n - 1) // 2),
    )


def blas_matrix(x: NDArray, y: NDArray | None = None, metric: str = "euclidean") -> NDArray:
    """Return the distances from one matrix product in the rows' own precision. Close pairs lose digits."""
    left, left_terms = _factor(x, metric)
    right, right_terms = (left, left_terms) if y is None else _factor(y, metric)
    if y is None and x.shape[1] < 256:  # NumPy would compute one triangle and mirror it, which pays on wide rows only.
        right = left.copy()
    matrix = left @ right.T
    _finish(matrix, left_terms, right_terms, metric)
    if y is None:
        np.fill_diagonal(matrix, 0)
    return matrix


def blas_pdist(x: NDArray, metric: str = "euclidean", dtype: DTypeLike | None = None) -> NDArray:
    """Return the condensed distances, from the products of each block of rows with the rows from there on."""
    rows, terms = _factor(x, metric)
    condensed = np.empty(len(x) * (len(x) - 1) // 2, dtype or x.dtype)
    filled = 0
    for first in range(0, len(x), _PRODUCT_ROWS):
        block = rows[first : first + _PRODUCT_ROWS] @ rows[first:].T
        _finish(block, terms[first:], terms[first:], metric)
        for i, line in enumerate(block, start=1):
            condensed[filled : filled + len(line) - i] = line[i:]
            filled += len(line) - i
    return condensed


def _factor(x: NDArray, metric: str) -> tuple[NDArray, NDArray]:
    """Return the rows to multiply, and each one's squared norm; or for an angle, the inverse of its norm."""
    if metric == "correlation":
        x = x - x.mean(axis=1, keepdims=True)
    squares = np.einsum("ij,ij->i", x, x)
    return x, squares if metric.endswith("euclidean") else 1 / np.sqrt(squares)


def _finish(products: NDArray, left_terms: NDArray, right_terms: NDArray, metric: str) -> None:
    """Turn products into distances, in place."""
    step = max(1, _CACHED_CELLS // products.shape[1])
    for first in range(0, len(products), step):
        block = products[first : first + step]
        own_terms = left_terms[first : first + len(block), None]
        if metric.endswith("euclidean"):
            block *= -2
            block += own_terms
            block += right_terms
        else:
            block *= own_terms
            block *= right_terms
            np.subtract(1, block, out=block)
        np.abs(block, out=block)  # Rounding can take a close pair below zero.
        if metric == "euclidean":
            np.sqrt(block, out=block)


def _by_torch(function: str, metric: str, *rows: NDArray) -> NDArray:
    import torch

    return getattr(torch, function)(*map(torch.from_numpy, rows), p=_CPU_TORCH_POWERS[metric]).numpy()


def _faiss_matrix(x: NDArray, y: NDArray, metric: str) -> NDArray:
    import faiss

    if metric == "manhattan":
        return faiss.pairwise_distances(x, y, faiss.METRIC_L1)
    squares = faiss.pairwise_distances(x, y)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def _work(machine: Machine, x: NDArray, metric: str, pairs: int) -> dict[str, float]:
    work = {"write": float(pairs * x.itemsize)}
    if metric in PRODUCT_METRICS:
        work[machine.arithmetic(x.dtype.name)] = 2.0 * pairs * x.shape[1]
    return work
