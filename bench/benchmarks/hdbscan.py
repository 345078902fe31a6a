"""HDBSCAN. Ties let right answers differ at the rims of clusters, so peers are checked by agreement.

The CPU's peers build their condensed trees as they fit. gpuclust builds `condensed_tree_` when it is first read, so
that read is timed too.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import gpuclust
from bench import checks
from bench.benchmarks.distances import blas_matrix
from bench.benchmarks.spanning import MOST_TREE_FEATURES
from bench.case import Case, Comparison, Run, Target
from bench.data import CITIES, DIAMONDS, MNIST, Data
from bench.machines import Feed, Machine

SIZE = 25
MIN_SAMPLES = 10
CPU = Target("CPU HDBSCAN", ratio=2)
GPU = Target("GPU HDBSCAN", ratio=2)
CPU_CASES = [
    CITIES._replace(n=50_000),
    Data("outlier", 50_000, 2, "float64"),
    Data("normals", 30_000, 3),
    DIAMONDS._replace(n=15_000),
    Data("blobs", 10_000, 16),
    Data("normals", 3_000, 64),
    Data("blobs", 1_500, 768),
    MNIST._replace(n=1_000),
    Data("blobs", 4_000, 384),
    MNIST,
    Data("blobs", 300, 2, "float64"),
]
GPU_CASES = [Data("blobs", 1_000_000, 2), Data("blobs", 1_000_000, 8), Data("outlier", 100_000, 128)]
_LEAST_AGREEMENT = 0.8


def cases(machine: Machine) -> Iterator[Case]:
    for full in GPU_CASES if machine.gpu else CPU_CASES:
        data = full.scaled(machine.scale**0.5)
        for place, resident in machine.places.items():
            yield Case(f"{data}{place}", GPU if machine.gpu else CPU, partial(comparison, machine, data, resident))
    if not machine.gpu:
        data = Data("blobs", 10_000, 2, "float64").scaled(machine.scale**0.5)
        least = max(2, data.n // 50)
        yield Case(
            f"{data}, min_samples {least}", CPU, partial(comparison, machine, data, False, max(SIZE, least), least)
        )


def comparison(machine: Machine, data: Data, resident: bool, size: int = SIZE, least: int = MIN_SAMPLES) -> Comparison:
    x = data.load()
    feed = Feed(machine, x, resident)
    rows = checks.sample(data.n, 32)
    cores = np.partition(cdist(x[rows], x), least - 1)[:, least - 1]

    def ours() -> Any:
        model = gpuclust.HDBSCAN(size, least).fit(feed.array)
        if not machine.gpu:
            _ = model.condensed_tree_
        return model

    labels = cache(lambda: checks.host(ours().labels_))

    def check(answer: Any, exact: bool) -> str | None:
        if not exact:
            agreement = adjusted_rand_score(labels(), checks.host(answer))
            return None if agreement >= _LEAST_AGREEMENT else f"adjusted Rand index {agreement:.2f} with gpuclust"
        # At the height where a row leaves its last cluster, it must be a core point; for most, only just.
        lines = answer.condensed_tree_[answer.condensed_tree_["cluster_size"] == 1]
        shares = cores * lines["value"][np.argsort(lines["child"])][rows]
        right = shares.max() <= 1 + 1e-9 and np.isclose(shares, 1, rtol=1e-9).any()
        return None if right else "rows leave the tree at the wrong heights"

    peers: dict[str, Run]
    if machine.gpu:
        peers = {"cuhc": partial(cuhc, x)}  # It takes host arrays only.
    elif data.d <= MOST_TREE_FEATURES:
        peers = {
            "hdbscan": partial(hdbscan, x, size, least, machine.threads),
            "fast_hdbscan": partial(fast_hdbscan, x, size, least),
            "quitefastmst and hdbscan": partial(from_spanning_tree, x, size, least),
        }
    else:
        peers = {
            "scikit-learn, brute": partial(scikit_learn, x, size, least),
            "BLAS and hdbscan": partial(from_matrix, x, size, least),
        }
    return Comparison(data.n, ours, peers, check)


def hdbscan(x: NDArray, size: int, least: int, threads: int) -> NDArray:
    """These two leave the row itself out of min_samples. This one keeps its default, an approximate tree."""
    from hdbscan import HDBSCAN

    return HDBSCAN(size, least - 1, core_dist_n_jobs=threads).fit_predict(x)


def fast_hdbscan(x: NDArray, size: int, least: int) -> NDArray:
    from fast_hdbscan import HDBSCAN

    return HDBSCAN(min_cluster_size=size, min_samples=least - 1).fit_predict(x)


def from_spanning_tree(x: NDArray, size: int, least: int) -> NDArray:
    """quitefastmst finds the exact tree of mutual reachability, and hdbscan's own last steps cluster it."""
    from hdbscan._hdbscan_linkage import label
    from hdbscan.hdbscan_ import _tree_to_labels
    from quitefastmst import mst_euclid

    lengths, ends, *_ = mst_euclid(x, M=least - 1)
    return _tree_to_labels(x, label(np.column_stack([ends, lengths.astype("float64")])), size)[0]


def scikit_learn(x: NDArray, size: int, least: int) -> NDArray:
    """Its matrix product runs on all threads as it is, and `n_jobs` only slows it."""
    from sklearn.cluster import HDBSCAN

    return HDBSCAN(size, least, algorithm="brute", copy=False).fit_predict(x)


def from_matrix(x: NDArray, size: int, least: int) -> NDArray:
    from hdbscan import HDBSCAN

    return HDBSCAN(size, least - 1, metric="precomputed").fit_predict(blas_matrix(x).astype("float64", copy=False))


def cuhc(x: Any) -> Any:
    from cuhc import HDBSCAN

    return HDBSCAN(min_cluster_size=SIZE, min_samples=MIN_SAMPLES).fit_predict(x)
