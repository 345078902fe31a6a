"""Mini-batch k-means for a fixed number of batches, and k-means on sparse rows, each from one start."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse
import sklearn.cluster
from sklearn.preprocessing import normalize

import gpuclust
from bench.case import Case, Comparison, Run, Target
from bench.data import DIAMONDS, MNIST, Data, distinct_rows
from bench.machines import Machine

MINI_BATCH = Target("mini-batch k-means", ratio=2)
SPARSE = Target("sparse k-means", ratio=2)
DENSE_CASES = [(Data("blobs", 200_000, 2), 8), (DIAMONDS, 64), (Data("normals", 100_000, 64), 256), (MNIST, 10)]
SPARSE_CASES = [(100_000, 2_000, 10, 8), (20_000, 30_000, 100, 20), (20_000, 30_000, 40, 100)]  # n, d, words, k
LLOYD = {"max_iter": 10, "tol": 0}
BATCHES = {"max_iter": 2, "max_no_improvement": None, "reassignment_ratio": 0, "random_state": 0}


def cases(machine: Machine) -> Iterator[Case]:
    for full, most in DENSE_CASES:
        data = full.scaled(machine.scale)
        k = min(most, data.n // 8)
        yield Case(
            f"{data}, k {k}", MINI_BATCH, partial(comparison, machine, partial(data.load, k), k, "MiniBatchKMeans")
        )
    for full_n, d, words, most in SPARSE_CASES:
        n = max(64, round(full_n * machine.scale))
        k = min(most, n // 8)
        for name in "KMeans", "MiniBatchKMeans":
            label = f"{name}, documents {n:,}×{d:,}, {words} words, k {k}"
            yield Case(label, SPARSE, partial(comparison, machine, partial(documents, n, d, words, k), k, name))


def documents(n: int, d: int, words: int, topics: int) -> Any:
    """Return unit rows of word counts. Words follow Zipf's law; half are common, and half belong to the row's topic."""
    rng = np.random.default_rng(0)
    columns = (d ** rng.random((n, words))).astype(np.int32)
    columns[:, ::2] += rng.integers(d, size=topics, dtype=np.int32)[rng.integers(topics, size=(n, 1))]
    rows = np.repeat(np.arange(n, dtype=np.int32), words)
    return normalize(scipy.sparse.csr_matrix((np.ones(n * words, np.float32), (rows, columns.ravel() % d)), (n, d)))


def comparison(machine: Machine, load: Any, k: int, name: str) -> Comparison:
    x = load()
    start = x[:k].toarray() if scipy.sparse.issparse(x) else x[distinct_rows(x, k)]

    def fit(package: Any) -> Any:
        return getattr(package, name)(len(start), init=start, n_init=1, **(LLOYD if name == "KMeans" else BATCHES)).fit(
            x
        )

    scorer = fit(sklearn.cluster)
    usual = scorer.inertia_

    def check(model: Any, exact: bool) -> str | None:
        scorer.cluster_centers_ = model.cluster_centers_
        ratio = -scorer.score(x) / usual
        return None if ratio < 1.05 else f"inertia {ratio:.3g} times scikit-learn's"  # The batches differ by chance.

    peers: dict[str, Run] = {"scikit-learn": partial(fit, sklearn.cluster)}
    if name == "KMeans" and not machine.gpu:
        peers["intelex"] = lambda: fit(import_module("sklearnex.cluster"))
    return Comparison(x.shape[0], partial(fit, gpuclust), peers, check)
