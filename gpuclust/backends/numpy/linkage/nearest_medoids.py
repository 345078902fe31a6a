"""FasterPAM's cache: each row's nearest and second nearest medoid. Each lane holds a row."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.runtime.jit import inline, read_only, routine
from gpuclust.backends.numpy.runtime.parallel import Range, parallel_for, parallel_kernel
from gpuclust.backends.numpy.simd.vector import (
    VECTOR_BYTES,
    Vector,
    fill,
    item,
    lanes,
    load,
    mask_bits,
    store,
    tail_start,
    where,
)
from gpuclust.backends.protocol import Array

ROWS_PER_PARTIAL_SUM = 512  # Their `swap_terms` are added in the distances' dtype, and then the sums move to float64.


class NearestMedoids(NamedTuple):
    """A *cluster* is a place in `medoids`. `nearest` and `second` hold them as floats, to match the lanes."""

    distances: Array  # From each candidate to each row.
    medoids: Array
    weights: Array
    d_nearest: Array
    d_second: Array
    nearest: Array
    second: Array


class _TwoNearest(NamedTuple):
    """The last four fields of `NearestMedoids`, for one vector of rows."""

    d_nearest: Vector
    d_second: Vector
    nearest: Vector
    second: Vector


def nearest_medoids(distances: Array, medoids: Array, weights: Array) -> NearestMedoids:
    n_lanes = VECTOR_BYTES // distances.itemsize
    missing = n_lanes - distances.shape[1]
    if missing > 0:  # Rows of no weight fill the one vector.
        distances = np.pad(distances, ((0, 0), (0, missing)))
        weights = np.pad(weights, (0, missing))
    n = distances.shape[1]
    cache = NearestMedoids(read_only(distances), medoids, weights, *np.empty((4, n), distances.dtype))
    parallel_for(_assign_all, n, tuning.FASTERPAM_WORK_PER_DISTANCE * len(medoids), cache, multiple=n_lanes)
    return cache


@inline
def swap_terms(cache: NearestMedoids, row: int, to_candidates: Vector) -> tuple[Vector, Vector]:
    """Return what one row adds to its medoid's removal loss, and to the gain, for a vector of candidates."""
    weight = item(cache.weights, row)
    rise = min(to_candidates, item(cache.d_second, row)) - item(cache.d_nearest, row)
    return max(rise, 0) * weight, max(-rise, 0) * weight


@routine
def replace_medoid(cache: NearestMedoids, cluster: int, candidate: int) -> None:
    """Make a swap, and bring all the rows up to date."""
    cache.medoids[cluster] = candidate
    n = len(cache.d_nearest)
    n_lanes = lanes(cache.distances)
    tail = tail_start(n, n_lanes)
    for first in range(0, tail, n_lanes):
        old = _load(cache, first)
        to_new = _distances_to(cache, cluster, first)
        lost_nearest = old.nearest == cluster
        lost_either = lost_nearest | (old.second == cluster)
        if mask_bits(lost_either & (to_new > old.d_second)):  # Any medoid may now be some row's second.
            _assign(cache, first)
        else:
            without_old = _TwoNearest(
                where(lost_nearest, old.d_second, old.d_nearest),
                where(lost_either, math.inf, old.d_second),
                where(lost_nearest, old.second, old.nearest),
                old.second,
            )
            _store(cache, first, _with_medoid(without_old, cluster, to_new))
    if tail < n:  # The last vector overlaps the one before, which is already up to date.
        _assign(cache, n - n_lanes)


@parallel_kernel
def _assign_all(part: Range, cache: NearestMedoids) -> None:
    n = len(cache.d_nearest)
    n_lanes = lanes(cache.distances)
    for first in range(part.start, part.stop, n_lanes):
        # The last vector may overlap another worker's. Both write the same values there, and neither reads them.
        _assign(cache, min(first, n - n_lanes))


@inline
def _assign(cache: NearestMedoids, first: int) -> None:
    """Find the two nearest of all k medoids, for one vector of rows."""
    infinities, zeros = fill(cache.d_nearest, math.inf), fill(cache.d_nearest, 0)
    two = _TwoNearest(infinities, infinities, zeros, zeros)
    for cluster in range(len(cache.medoids)):
        two = _with_medoid(two, cluster, _distances_to(cache, cluster, first))
    _store(cache, first, two)


@inline
def _with_medoid(two: _TwoNearest, cluster: int, distances: Vector) -> _TwoNearest:
    is_nearest = distances < two.d_nearest
    return _TwoNearest(
        min(distances, two.d_nearest),
        min(max(distances, two.d_nearest), two.d_second),
        where(is_nearest, cluster, two.nearest),
        where(is_nearest, two.nearest, where(distances < two.d_second, cluster, two.second)),
    )


@inline
def _distances_to(cache: NearestMedoids, cluster: int, first: int) -> Vector:
    return load(cache.distances, item(cache.medoids, cluster) * len(cache.d_nearest) + first)


@inline
def _load(cache: NearestMedoids, first: int) -> _TwoNearest:
    return _TwoNearest(
        load(cache.d_nearest, first), load(cache.d_second, first), load(cache.nearest, first), load(cache.second, first)
    )


@inline
def _store(cache: NearestMedoids, first: int, two: _TwoNearest) -> None:
    store(cache.d_nearest, first, two.d_nearest)
    store(cache.d_second, first, two.d_second)
    store(cache.nearest, first, two.nearest)
    store(cache.second, first, two.second)
