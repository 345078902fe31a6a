"""The exact silhouette of every row, and the scores that need only the clusters' means."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

import gpuclust
from bench import checks
from bench.baselines import Tensor
from bench.benchmarks.distances import PRODUCT_METRICS, blas_matrix
from bench.case import Case, Comparison, Run, Target
from bench.data import DIAMONDS, MNIST, Data, distinct_rows
from bench.machines import Feed, Machine

CPU = Target("CPU silhouette", ratio=10)
GPU = Target("GPU silhouette", ratio=5)
INDICES = Target("CPU Calinski-Harabasz and Davies-Bouldin", ratio=2)
CPU_CASES = [
    (Data("blobs", 300, 4, "float64"), 3, "euclidean"),
    (Data("blobs", 10_000, 2), 50, "euclidean"),
    (DIAMONDS._replace(n=12_000), 8, "euclidean"),
    (Data("outlier", 10_000, 16), 10, "euclidean"),
    (Data("normals", 8_000, 64, "float64"), 400, "euclidean"),
    (Data("normals", 6_000, 8), 2000, "euclidean"),
    (MNIST, 10, "euclidean"),
    (Data("blobs", 6_000, 16), 10, "cityblock"),
    (Data("normals", 10_000, 64), 10, "cosine"),
]
INDEX_CASES = [
    (Data("blobs", 300, 4, "float64"), 3, "calinski_harabasz_score"),
    (Data("blobs", 1_000_000, 2), 4, "calinski_harabasz_score"),
    (Data("normals", 50_000, 32, "float64"), 500, "davies_bouldin_score"),
    (Data("blobs", 20_000, 512), 3, "davies_bouldin_score"),
]
GPU_CASES = [
    (Data("blobs", 200_000, 2), 50, "euclidean"),
    (DIAMONDS._replace(dtype="float32"), 8, "euclidean"),
    (Data("outlier", 100_000, 16), 10, "euclidean"),
    (Data("normals", 100_000, 128), 64, "euclidean"),
]
_TORCH_POWERS = {"euclidean": 2.0, "cityblock": 1.0}


def cases(machine: Machine) -> Iterator[Case]:
    for full, k, metric in GPU_CASES if machine.gpu else CPU_CASES:
        data = full.scaled(machine.scale**0.5)
        for place, resident in machine.places.items():
            build = partial(comparison, machine, data, k, metric, resident)
            yield Case(f"{data}, k {k}, {metric}{place}", GPU if machine.gpu else CPU, build)
    for full, k, name in () if machine.gpu else INDEX_CASES:
        data = full.scaled(machine.scale**0.5)
        yield Case(f"{data}, k {k}, {name}", INDICES, partial(index, data, k, name))


def labelled(data: Data, k: int) -> tuple[NDArray, NDArray]:
    x = data.load(groups=k)
    return x, gpuclust.pairwise_distances_argmin_min(x, x[distinct_rows(x, min(k, len(x) // 2))])[0]


def index(data: Data, k: int, name: str) -> Comparison:
    from sklearn import metrics

    (x, labels) = labelled(data, k)
    theirs = getattr(metrics, name)
    expected = theirs(x.astype(np.float64), labels)

    def check(score: float, exact: bool) -> str | None:
        right = abs(score / expected - 1) <= (1e-7 if exact else checks.PEER_TOLERANCE)
        return None if right else f"{score:.6g} in place of {expected:.6g}"

    ours = partial(getattr(gpuclust, name), x, labels)
    return Comparison(data.n, ours, {"scikit-learn": partial(theirs, x, labels)}, check)


def comparison(machine: Machine, data: Data, k: int, metric: str, resident: bool) -> Comparison:
    x, labels = labelled(data, k)
    feed = Feed(machine, x, resident)
    rows = checks.sample(data.n, 32)
    sizes = np.bincount(labels)
    own = labels[rows, None] == np.arange(len(sizes))
    sums = np.array([np.bincount(labels, line) for line in cdist(x[rows], x, metric)])
    means = sums / np.maximum(sizes - own, 1)
    a = means[own]
    b = np.where(own, np.inf, means).min(axis=1)
    expected = np.where(sizes[labels[rows]] > 1, (b - a) / np.maximum(a, b), 0)

    def check(values: Any, exact: bool) -> str | None:
        tolerance = (1e-9 if data.dtype == "float64" else 1e-4) if exact else checks.PEER_TOLERANCE
        wrong = np.count_nonzero(~(abs(checks.host(values)[rows] - expected) <= tolerance))
        return f"{wrong} of {len(rows)} silhouettes are off" if wrong else None

    peers: dict[str, Run] = {"scikit-learn": partial(scikit_learn, x, labels, metric, machine.threads)}
    if machine.gpu:
        peers = {"PyTorch": lambda: feed.result(pytorch(feed.tensor(), labels))}
    else:
        if metric in PRODUCT_METRICS and (data.d >= 8 or data.n <= 1000):
            peers["BLAS and kmedoids"] = partial(kmedoids, x, labels, metric)
        if metric in _TORCH_POWERS and len(sizes) <= 100:  # Its sums are a product with a column for each cluster.
            peers["PyTorch"] = lambda: pytorch(feed.tensor(), labels, _TORCH_POWERS[metric], cells=2**20)
    return Comparison(data.n, partial(gpuclust.silhouette_samples, feed.array, labels, metric=metric), peers, check)


def scikit_learn(x: NDArray, labels: NDArray, metric: str, threads: int) -> NDArray:
    """Small chunks stay in the cache. Only matrix products run on all threads without `n_jobs`."""
    from sklearn import config_context
    from sklearn.metrics import silhouette_samples

    with config_context(working_memory=32):
        return silhouette_samples(x, labels, metric=metric, n_jobs=None if metric in PRODUCT_METRICS else threads)


def kmedoids(x: NDArray, labels: NDArray, metric: str) -> NDArray:
    """It gives each row's silhouette on one thread only."""
    from kmedoids import silhouette

    return silhouette(blas_matrix(x, metric=metric), labels, samples=True, n_cpu=1)[1]


def pytorch(x: Tensor, labels: NDArray, power: float = 2.0, cells: int = 2**28) -> Tensor:
    import torch

    members = torch.nn.functional.one_hot(torch.as_tensor(labels, device=x.device)).to(x.dtype)
    sums = torch.cat([torch.cdist(rows, x, power) @ members for rows in x.split(max(1, cells // len(x)))])
    others = members.sum(dim=0) - members
    means = sums / others.clamp(min=1)
    a = (means * members).sum(dim=1)
    b = means.masked_fill(members > 0, torch.inf).amin(dim=1)
    return torch.where((others * members).sum(dim=1) > 0, (b - a) / torch.maximum(a, b), 0)
