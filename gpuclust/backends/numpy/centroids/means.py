"""Moving centres to the means of their rows."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.numpy.centroids.fixed_sums import or_empty, spread_labels
from gpuclust.backends.numpy.pairwise.direct import Squared, frozen, precise
from gpuclust.backends.numpy.runtime.parallel import (
    Range,
    parallel_for,
    parallel_kernel,
    workers_for,
)
from gpuclust.backends.numpy.simd.atomics import add_to
from gpuclust.backends.numpy.simd.vector import item, put
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.centroids import Means
from gpuclust.backends.protocol.fixed_point import FixedPoint


def means(sums: Array, fixed: FixedPoint, centers: Array) -> Means:
    (k, limbs, columns), n_empty = sums.shape, np.zeros(1, np.int64)
    moved, shifts, workers = np.empty_like(centers), np.empty(k), workers_for(k * (work := 20 * limbs * columns))
    scratch = np.empty((workers, columns + 16)), np.empty((workers, columns + 16), np.int64)
    scales = fixed.scale, fixed.weight_scale, fixed.bits
    parallel_for(
        _means,
        k,
        work,
        sums,
        *scales,
        frozen(centers),
        moved,
        frozen(moved),
        shifts,
        n_empty,
        *scratch,
        workers=workers,
    )
    return Means(moved, float(np.add.reduce(shifts)), n_empty.item())


def minibatch_update(x: Array, weights: Array | None, labels: Array, centers: Array, counts: Array) -> None:
    operands = frozen(x), or_empty(weights), frozen(labels), centers, counts, np.zeros(centers.shape)
    spread_labels(_nudge, len(centers), 8 * x.size, *operands)


@parallel_kernel
def _means(
    part: Range,
    sums: Array,
    scale: float,
    weight_scale: float,
    bits: int,
    centers: Array,
    moved: Array,
    frozen_moved: Array,
    shifts: Array,
    n_empty: Array,
    all_totals: Array,
    all_carries: Array,
) -> None:
    (_, limbs, columns), unit, half = sums.shape, 1 / (1 << bits), 1 << (bits - 1)
    totals, carries = all_totals[part.worker], all_carries[part.worker]
    for j in range(part.start, part.stop):
        for f in range(columns):  # `FixedPoint.decode`, with the features innermost so that it vectorises.
            totals[f], carries[f] = 0.0, 0
        for limb in range(limbs - 1, 0, -1):
            for f in range(columns):
                digit = item(sums, (j * limbs + limb) * columns + f) + carries[f]
                carries[f] = (digit + half) >> bits
                totals[f] = (totals[f] + (digit - (carries[f] << bits))) * unit
        for f in range(columns):
            totals[f] += item(sums, j * limbs * columns + f) + carries[f]
        weight, unscale, start = totals[columns - 1] / weight_scale, 1 / scale, j * (columns - 1)
        for f in range(columns - 1):
            put(moved, start + f, totals[f] * unscale / weight if weight > 0 else item(centers, start + f))
        put(shifts, j, precise(Squared(frozen_moved, centers, columns - 1, 0.0, 0.0, 0.0), j, j))
        if weight <= 0:
            add_to(n_empty, 0, 1)


@parallel_kernel
def _nudge(part: Range, x: Array, weights: Array, labels: Array, centers: Array, counts: Array, pulls: Array) -> None:
    for i in range(len(x)):
        j, weight = np.uint32(labels[i]), weights[i] if len(weights) else 1.0
        if part.start <= j < part.stop:
            counts[j] += weight
            for f in range(x.shape[1]):
                pulls[j, f] += weight * (np.float64(x[i, f]) - centers[j, f])
    for own in range(part.start, part.stop):
        for f in range(x.shape[1] if counts[own] > 0 else 0):
            centers[own, f] += pulls[own, f] / counts[own]
