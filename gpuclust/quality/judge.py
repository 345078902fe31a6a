"""The silhouettes of many k-means fits on the same few rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.distances import EUCLIDEAN
from gpuclust.data.arrays import result_dtype
from gpuclust.data.job import Job
from gpuclust.prototype.lloyd import Solution
from gpuclust.quality.partition import Partition
from gpuclust.quality.silhouette import ratios, silhouettes_of_rows

# A cluster that was cut in two has a mean silhouette of 0.625 at most, which a uniform line reaches.
_APART = 0.66
_FEWEST_TO_JUDGE, _MOST_UNJUDGED = 5, 0.02  # Rows of a cluster in the sample; the share of rows in smaller ones.
_MOST_STORED_ROWS, _CLUSTERS_AT_ONCE = 4096, 256
_DISTANCE_COST = 16  # Besides its features, in the multiply-adds of a matrix product.


class Fit(NamedTuple):
    solution: Solution  # Without its labels, which would take n × len(ks) in all.
    silhouette: float = math.nan
    apart: bool = False  # Whether every cluster stands clear of the others.


class Judge:
    """Judges fits by their labels at the rows `picked`, which are `x`.

    One product of the stored distances with the clusters' indicators serves several fits. That costs k multiply-adds
    a pair, so for a large k the distances are worked out again instead.
    """

    def __init__(self, job: Job, x: Array, picked: Array | slice = slice(None)) -> None:
        self.backend, self.x, self.picked = job.backend, job.place_pair(x, None, for_values=True)[0], picked
        self.dtype = result_dtype(self.x)

    def one(self, solution: Solution) -> Fit:
        return next(self.each([solution]))

    def each(self, solutions: Iterable[Solution]) -> Iterator[Fit]:
        """Yield a verdict for each solution, in any order."""
        (n, d), waiting = self.x.shape, []
        for solution in solutions:
            partition, lean = Partition.of(solution.labels[self.picked], n), solution._replace(labels=None)
            if not partition.is_scorable or not solution.weights.all():
                yield Fit(lean)
            elif n > _MOST_STORED_ROWS or len(partition.sizes) > d + _DISTANCE_COST:
                yield self._afresh(lean, partition)
            else:
                waiting.append((lean, partition))
                if sum(len(partition.sizes) for _, partition in waiting) >= _CLUSTERS_AT_ONCE:
                    yield from self._together(waiting)
                    waiting = []
        if len(waiting) == 1 and "_matrix" not in vars(self):
            yield self._afresh(*waiting[0])
        elif waiting:
            yield from self._together(waiting)

    @cached_property
    def _matrix(self) -> Array:
        return self.backend.distances.matrix(self.x, None, EUCLIDEAN, self.dtype)

    def _afresh(self, solution: Solution, partition: Partition) -> Fit:
        values = silhouettes_of_rows(self.backend, self.x, partition, EUCLIDEAN, self.dtype)
        return _verdict(solution, partition, values)

    def _together(self, fits: list[tuple[Solution, Partition]]) -> Iterator[Fit]:
        backend, everyone = self.backend, np.arange(len(self.x))
        ends = np.cumsum([len(partition.sizes) for _, partition in fits])
        indicators = np.zeros((len(everyone), ends[-1]), self.dtype)
        for (_, partition), end in zip(fits, ends, strict=True):
            indicators[everyone, end - len(partition.sizes) + partition.codes] = 1
        origin = backend.xp.zeros(len(everyone))
        products = backend.decomposition.project(self._matrix, origin, backend.asarray(indicators))
        by_cluster = to_host(products).T.astype(np.float64, order="C")
        for (solution, partition), sums in zip(fits, np.split(by_cluster, ends[:-1]), strict=True):
            own, means = sums[partition.codes, everyone], sums / partition.sizes[:, None]
            means[partition.codes, everyone] = np.inf
            yield _verdict(solution, partition, ratios(partition, everyone, own, means.min(axis=0)))


def _verdict(solution: Solution, partition: Partition, values: Array) -> Fit:
    sizes = partition.sizes
    means, enough = np.bincount(partition.codes, values) / sizes, sizes >= _FEWEST_TO_JUDGE
    few_unjudged = sizes[~enough].sum() <= _MOST_UNJUDGED * len(values)
    apart = enough.sum() > 1 and few_unjudged and means[enough].min() >= _APART
    return Fit(solution, float(values.mean()), bool(apart))
