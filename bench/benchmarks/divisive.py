"""Top-down clustering: bisecting against scikit-learn's defaults, and DIANA, which has no peer in Python."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.cluster import BisectingKMeans

import gpuclust
from bench import checks
from bench.case import Case, Comparison, Run, Target
from bench.data import CITIES, DIAMONDS, MNIST, Data
from bench.machines import Feed, Machine

BISECTING = Target("CPU bisecting", ratio=3)
GPU_BISECTING, DIANA = Target("GPU bisecting"), Target("DIANA")
BISECTING_CASES = [
    (Data("blobs", 200_000, 16), 16),
    (Data("normals", 100_000, 32, "float64"), 16),
    (Data("outlier", 200_000, 8, "float64"), 32),
    (CITIES, 64),
    (DIAMONDS, 10),
    (MNIST, 10),
    (Data("blobs", 20_000, 8, "float64"), 50),
    (Data("blobs", 300, 4, "float64"), 8),
]
DIANA_CASES = [Data("blobs", 20_000, 8, "float64"), Data("normals", 10_000, 64)]
DIANA_CLUSTERS = 10
WORST_INERTIA = 1.25  # Of scikit-learn's. Each side draws its own starts, and no split is ever revised.


def cases(machine: Machine) -> Iterator[Case]:
    for place, resident in machine.places.items():
        for full, most in BISECTING_CASES:
            data = full.scaled(machine.scale)
            target = GPU_BISECTING if machine.gpu else BISECTING
            k = min(most, data.n // 2)
            yield Case(f"bisecting, {data}, k {k}{place}", target, partial(bisecting, machine, data, k, resident))
        for full in DIANA_CASES:
            data = full.scaled(machine.scale**0.5)
            yield Case(f"diana, {data}, k {DIANA_CLUSTERS}{place}", DIANA, partial(diana, machine, data, resident))


def bisecting(machine: Machine, data: Data, k: int, resident: bool) -> Comparison:
    x = data.load()
    ours, theirs = (
        gpuclust.DivisiveClustering(k, method="bisecting", random_state=0),
        BisectingKMeans(k, random_state=0),
    )
    feed, usual = Feed(machine, x, resident), cache(lambda: inertia(x, theirs.fit_predict(x)))

    def check(labels: Any, exact: bool) -> str | None:
        labels = checks.host(labels)
        if len(np.unique(labels)) != k:
            return f"{len(np.unique(labels))} clusters"
        share = inertia(x, labels) / usual()
        return f"{share:.2f} times scikit-learn's inertia" if share > WORST_INERTIA else None

    peers: dict[str, Run] = {} if machine.gpu else {"scikit-learn": partial(theirs.fit_predict, x)}
    return Comparison(data.n, partial(ours.fit_predict, feed.array), peers, check)


def diana(machine: Machine, data: Data, resident: bool) -> Comparison:
    x = data.load()

    def check(model: Any, exact: bool) -> str | None:
        """The last split was of the widest cluster then, so none that is left can be wider."""
        labels, rows = checks.host(model.labels_), checks.sample(data.n)
        widest = (cdist(x[rows], x) * (labels[rows, None] == labels)).max()
        last = checks.host(model.linkage_)[1 - DIANA_CLUSTERS, 2]
        return f"a cluster is {widest} wide, above the last split at {last}" if widest > last * (1 + 1e-9) else None

    ours = partial(gpuclust.DivisiveClustering(DIANA_CLUSTERS).fit, Feed(machine, x, resident).array)
    return Comparison(data.n, ours, {}, check)


def inertia(x: NDArray, labels: NDArray) -> float:
    return sum(
        float(rows.var(axis=0, dtype="float64").sum()) * len(rows) for rows in (x[labels == j] for j in set(labels))
    )
