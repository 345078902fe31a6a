"""A whole k-medoids fit from rows, with whatever matrix a side needs.

Two searches from one start can end in local optima a percent or so apart, either way. So gpuclust's loss is checked
by its mean over several starts, which must be within 1% of the peer's. The first of those starts is timed.
"""

from collections.abc import Iterator
from functools import cache, partial
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist, pdist, squareform

import gpuclust
from bench import checks
from bench.baselines import Tensor
from bench.benchmarks.distances import blas_matrix
from bench.case import Case, Comparison, Run, Target
from bench.data import DIAMONDS, MNIST, Data
from bench.machines import Feed, Machine

STARTS = 4
CPU = Target("CPU medoids", ratio=2)
GPU = Target("GPU medoids", ratio=5)
CPU_CASES = [
    (Data("blobs", 134, 4, "float64"), 3, "euclidean"),
    (Data("blobs", 300, 4, "float64"), 8, "euclidean"),
    (Data("normals", 1_000, 8, "float64"), 5, "euclidean"),
    (Data("blobs", 4_000, 2, "float64"), 15, "euclidean"),
    (Data("normals", 4_000, 2), 100, "euclidean"),
    (DIAMONDS._replace(n=4_000), 20, "cityblock"),
    (Data("outlier", 4_000, 16), 32, "euclidean"),
    (Data("blobs", 4_000, 32), 400, "euclidean"),
    (Data("normals", 4_000, 64), 10, "cosine"),
    (Data("blobs", 2_000, 384), 10, "cosine"),
    (MNIST._replace(n=3_000), 10, "euclidean"),
]
GPU_CASES = [
    (Data("blobs", 50_000, 2), 32, "euclidean"),
    (DIAMONDS._replace(dtype="float32"), 20, "euclidean"),
    (Data("outlier", 30_000, 16), 100, "euclidean"),
    (Data("normals", 30_000, 128), 10, "euclidean"),
]


def cases(machine: Machine) -> Iterator[Case]:
    for full, most, metric in GPU_CASES if machine.gpu else CPU_CASES:
        data = full.scaled(machine.scale**0.5)
        k = min(most, data.n // 8)
        for place, resident in machine.places.items():
            build = partial(comparison, machine, data, k, metric, resident)
            yield Case(f"{data}, {metric}, k {k}{place}", GPU if machine.gpu else CPU, build)


def comparison(machine: Machine, data: Data, k: int, metric: str, resident: bool) -> Comparison:
    x = data.load(groups=k)
    feed = Feed(machine, x, resident)
    starts = [np.random.default_rng(seed).choice(len(x), k, replace=False) for seed in range(STARTS)]

    def ours(start: NDArray = starts[0]) -> Any:
        return gpuclust.KMedoids(k, metric, init=start, random_state=0).fit(feed.array).medoid_indices_

    def loss(medoids: Any) -> float:
        return float(cdist(x, x[checks.host(medoids)], metric).min(axis=1).sum())

    @cache
    def mean_losses() -> tuple[float, float]:
        theirs = partial(pytorch, feed.tensor()) if machine.gpu else partial(kmedoids, matrix(x, metric))
        return fmean(loss(ours(start)) for start in starts), fmean(loss(theirs(start)) for start in starts)

    def check(medoids: Any, exact: bool) -> str | None:
        our_mean, their_mean = mean_losses()
        if exact and our_mean > 1.01 * their_mean:
            return f"the mean loss is {our_mean / their_mean - 1:.1%} above the peer's"
        excess = loss(medoids) / their_mean - 1
        return f"the loss is {excess:.1%} above the peer's mean" if excess > 0.05 else None

    peers: dict[str, Run] = {"PyTorch": lambda: feed.result(pytorch(feed.tensor(), starts[0]))}
    if not machine.gpu:
        peers = {"kmedoids, 1 thread": lambda: kmedoids(matrix(x, metric), starts[0])}
        if machine.threads > 1 and data.n >= 1000:  # It keeps to one thread below that.
            peers["kmedoids"] = lambda: kmedoids(matrix(x, metric), starts[0], machine.threads)
    return Comparison(data.n, ours, peers, check)


def matrix(x: NDArray, metric: str) -> NDArray:
    """Build the peer's matrix in whichever of three ways is the quickest for such rows."""
    if metric != "cityblock" and (x.shape[1] > 8 or x.dtype != np.float64):
        return blas_matrix(x, metric=metric)
    return squareform(pdist(x, metric)) if len(x) <= 1000 else cdist(x, x, metric)


def kmedoids(distances: NDArray, start: NDArray, threads: int = 1) -> NDArray:
    """It reads columns. The matrix is symmetric, so it gets the transpose, whose columns are contiguous."""
    from kmedoids import fasterpam

    return fasterpam(distances.T, start, n_cpu=threads).medoids


def pytorch(x: Tensor, start: NDArray) -> Tensor:
    """FasterPAM on chunks of candidates: make the best swap in a chunk until none helps, and go on to the next."""
    import torch

    medoids = torch.as_tensor(start, device=x.device).clone()
    n = len(x)
    step = max(16, min(512, len(x) // 16))
    to_medoids = torch.cdist(x, x[medoids])
    first = 0
    quiet = 0
    two = to_medoids.topk(2, largest=False)
    while quiet < n:
        distances = torch.cdist(x, x[first : first + step])
        while True:
            excess = torch.minimum(distances, two.values[:, 1:]).sub_(two.values[:, :1])
            gains = excess.clamp(max=0).sum(dim=0).neg_()
            costs = excess.new_zeros(len(medoids), len(gains)).index_add_(0, two.indices[:, 0], excess.clamp_(min=0))
            change, best = (costs - gains * (1 - 1e-3)).flatten().min(dim=0)  # The margin outlasts rounding.
            if change >= 0:
                break
            leaver, candidate = divmod(int(best), len(gains))
            medoids[leaver] = first + candidate
            to_medoids[:, leaver] = distances[:, candidate]
            quiet = 0
            two = to_medoids.topk(2, largest=False)
        first = (first + len(gains)) % n
        quiet = quiet + len(gains)
    return medoids
