"""Choosing DBSCAN's eps from the k-distance graph, and from what DBSCAN makes of each candidate."""

from __future__ import annotations

import math
from decimal import ROUND_CEILING, Context
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends import falls_back, to_host
from gpuclust.backends.protocol import Array
from gpuclust.data.parameters import check_count
from gpuclust.density.dbscan import label
from gpuclust.density.neighbors import kth_sums
from gpuclust.density.points import Points, read

CORE_SHARES = (0.25, 0.5, 0.75, 0.9)
_OUTLIERS = 0.005  # This share of the graph is left out of the threshold, which one far row would otherwise decide.


class EpsCandidate(NamedTuple):
    """A value of eps, and the outcome of DBSCAN with it. Shares are of all the rows."""

    eps: float
    n_clusters: int
    noise_share: float
    largest_share: float
    reason: str


class EpsSuggestion(NamedTuple):
    eps: float  # The threshold of the k-distance graph.
    candidates: tuple[EpsCandidate, ...]  # By rising eps. The threshold is among them.
    k_distances: Array  # At k = min_samples − 1, in row order.


@falls_back
def suggest_eps(X: Any, min_samples: int = 5, *, metric: str = "euclidean", **parameters: Any) -> EpsSuggestion:
    """Return the threshold of the k-distance graph, and other candidates for eps, each with its outcome.

    The threshold suits clusters of one density among sparse noise. Where densities vary it merges them, so look at
    the other candidates too: they make a quarter, half, three quarters and nine tenths of the rows core points.

    >>> best = suggest_eps([[0], [1], [2], [3], [10], [11], [12], [13], [40]], min_samples=2)
    >>> best.eps, best.candidates[0].n_clusters
    (1.0, 2)
    """
    name, parameters, x = read(X, metric, parameters)
    if check_count(min_samples, "min_samples", 2) > x.shape[0]:
        raise ValueError(f"min_samples={min_samples} is more than the {x.shape[0]} rows of X.")
    points = Points.place(name, parameters, x)
    sums = kth_sums(points, [min_samples]).ravel()
    distances = points.indexed.by_row(points.distances(sums))

    graph = np.sort(to_host(distances))
    graph = graph[(graph > 0) & (graph < np.inf)]
    if not len(graph):
        raise ValueError(f"No row has a k-distance between 0 and infinity at min_samples={min_samples}. Change it.")
    n_zeros, best = int((distances == 0).sum()), _rounded_up(threshold(graph))
    reasons = {best: "threshold of the k-distance graph"}
    for share in CORE_SHARES:
        place = math.ceil(share * x.shape[0]) - 1 - n_zeros
        if 0 <= place < len(graph):
            reasons.setdefault(_rounded_up(graph[place]), f"{share:.0%} of the rows are core points")
    candidates = tuple(_outcome(points, sums, eps, reason) for eps, reason in sorted(reasons.items()))
    return EpsSuggestion(best, candidates, points.job.deliver(distances.astype(points.dtype)))


def threshold(graph: Array) -> float:
    """Return the knee of rising k-distances: the one farthest below the line from the first to the last."""
    graph = graph[: max(1, int(len(graph) * (1 - _OUTLIERS)))]
    gaps = np.linspace(graph[0], graph[-1], len(graph)) - graph
    return float(graph[gaps.argmax() if gaps.max() > 0 else -1])


def _rounded_up(eps: float) -> float:
    """Keep three digits, so that the outcome belongs to the number as it is printed."""
    return float(Context(3, ROUND_CEILING).create_decimal(repr(float(eps))))


def _outcome(points: Points, sums: Array, eps: float, reason: str) -> EpsCandidate:
    bound, indexed = points.space.bound(eps), points.indexed
    labels = label(points, bound, sums <= bound, "lowest")
    shares = to_host(points.job.backend.xp.bincount(labels + 1, indexed.copies)) / indexed.n_rows
    return EpsCandidate(eps, len(shares) - 1, float(shares[0]), float(shares[1:].max()), reason)
