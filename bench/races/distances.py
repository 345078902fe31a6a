"""Stored distances: the matrix between two sets of rows, and `pdist` within one."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import distance

import gpuclust
from bench import checks
from bench.data import CITIES, DIAMONDS, MNIST, PHOTOGRAPH, Data
from bench.machines import Feed, Machine
from bench.race import Case, Contest, Run, Target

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
PRODUCT_METRICS = ("euclidean", "sqeuclidean", "cosine", "correlation")


def cases(machine: Machine) -> Iterator[Case]:
    target, matrices, pdists = (GPU, GPU_MATRICES, GPU_PDISTS) if machine.gpu else (CPU, CPU_MATRICES, CPU_PDISTS)
    for contest, table in (matrix, matrices), (pdist, pdists):
        for full, metric in table:
            data = full.scaled(machine.scale**0.5)
            for place, resident in machine.places.items():
                build = partial(contest, machine, data, metric, resident)
                yield Case(f"{contest.__name__}, {metric}, {data}{place}", target, build)
    for full, metric, count in [] if machine.gpu else CPU_QUERIES:
        data = full.scaled(machine.scale**0.5)
        yield Case(f"query of {count}, {metric}, {data}", target, partial(query, machine, data, metric, count))


def matrix(machine: Machine, data: Data, metric: str, resident: bool) -> Contest:
    both = data.load()
    return _between(machine, both[::2].copy(), both[1::2].copy(), metric, resident)


def query(machine: Machine, data: Data, metric: str, count: int) -> Contest:
    both = data.load()
    return _between(machine, both[:count], both[count:], metric, resident=False)


def _between(machine: Machine, x: NDArray, y: NDArray, metric: str, resident: bool) -> Contest:
    from sklearn.metrics import pairwise_distances

    left, right, rows = Feed(machine, x, resident), Feed(machine, y, resident), checks.sample(len(x), 32)
    name = metric
    if metric == "gower":  # The peers lack it, so they are given rows on which Manhattan distance comes to the same.
        units = np.ptp(np.concatenate([x, y]), axis=0) * x.shape[1]
        x, y, name = x / units, y / units, "manhattan"
    scipy = partial(distance.cdist, metric=SCIPY_NAMES.get(name, name))
    expected = scipy(x[rows], y)

    def torch_cdist() -> object:
        import torch

        return left.result(torch.cdist(left.tensor(), right.tensor(), TORCH_POWERS[metric]))

    peers: dict[str, Run] = {"torch.cdist": torch_cdist}
    if not machine.gpu:
        # Its matrix products run on all threads as they are; its other loops need `n_jobs`.
        jobs = None if metric in PRODUCT_METRICS else machine.threads
        # Its "sqeuclidean" goes to SciPy, and this is the same by matrix products.
        name, options = ("euclidean", {"squared": True}) if metric == "sqeuclidean" else (name, {})
        peers = {"scikit-learn": partial(pairwise_distances, x, y, name, n_jobs=jobs, **options)}
        if x.shape[1] <= 32 or len(x) == 1:  # Beyond that it takes seconds, and is never the fastest.
            peers["SciPy"] = partial(scipy, x, y)
    return Contest(
        max(len(x), len(y)),
        partial(gpuclust.pairwise_distances, left.array, right.array, metric=metric),
        peers,
        lambda found, exact: checks.values(checks.host(found)[rows], expected, x.dtype.name, exact),
        _work(machine, x, metric, len(x) * len(y)),
    )


def pdist(machine: Machine, data: Data, metric: str, resident: bool) -> Contest:
    x = data.load()
    feed, rows, name = Feed(machine, x, resident), checks.sample(data.n - 1, 32), SCIPY_NAMES.get(metric, metric)
    expected = np.concatenate([distance.cdist(x[i : i + 1], x[i + 1 :], name)[0] for i in rows])
    cells = np.concatenate([i * (2 * data.n - i - 1) // 2 + np.arange(data.n - i - 1) for i in rows])

    def torch_pdist() -> object:
        import torch

        return feed.result(torch.pdist(feed.tensor(), TORCH_POWERS[metric]))

    return Contest(
        data.n,
        partial(gpuclust.pdist, feed.array, metric=metric),
        {"torch.pdist": torch_pdist} if machine.gpu else {"SciPy": partial(distance.pdist, x, name)},
        lambda found, exact: checks.values(checks.host(found)[cells], expected, data.dtype, exact),
        _work(machine, x, metric, data.n * (data.n - 1) // 2),
    )


def _work(machine: Machine, x: NDArray, metric: str, pairs: int) -> dict[str, float]:
    work = {"write": float(pairs * x.itemsize)}
    if metric in PRODUCT_METRICS:
        work[machine.arithmetic(x.dtype.name)] = 2.0 * pairs * x.shape[1]
    return work
