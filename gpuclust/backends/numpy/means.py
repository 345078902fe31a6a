"""Moving centres to the means of their rows."""

from __future__ import annotations

import numpy as np

from gpuclust.backends.numpy.integers import add_to
from gpuclust.backends.numpy.jit import kernel
from gpuclust.backends.numpy.loops import Squared, frozen, precise
from gpuclust.backends.numpy.simd import item, put
from gpuclust.backends.numpy.sums import or_empty, spread_labels
from gpuclust.backends.numpy.team import Share, delegated, seats_for, spread
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.lloyd import Means
from gpuclust.backends.protocol.sums import FixedPoint


def means(sums: Array, fixed: FixedPoint, centers: Array) -> Means:
    (k, limbs, columns), n_empty = sums.shape, np.zeros(1, np.int64)
    moved, shifts, seats = np.empty_like(centers), np.empty(k), seats_for(k * (work := 20 * limbs * columns))
    scratch = np.empty((seats, columns + 16)), np.empty((seats, columns + 16), np.int64)
    scales = fixed.scale, fixed.weight_scale, fixed.bits
    spread(
        _means, k, work, sums, *scales, frozen(centers), moved, frozen(moved), shifts, n_empty, *scratch, seats=seats
    )
    return Means(moved, float(np.add.reduce(shifts)), n_empty.item())


def nudge(x: Array, weights: Array | None, labels: Array, centers: Array, counts: Array) -> None:
    operands = frozen(x), or_empty(weights), frozen(labels), centers, counts, np.zeros(centers.shape)
    spread_labels(_nudge, len(centers), 8 * x.size, *operands)


@kernel
def _means(
    share: Share,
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
    if delegated(share):
        return
    (_, limbs, columns), unit, half = sums.shape, 1 / (1 << bits), 1 << (bits - 1)
    totals, carries = all_totals[share.seat], all_carries[share.seat]
    for j in range(share.first, share.end):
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


@kernel
def _nudge(share: Share, x: Array, weights: Array, labels: Array, centers: Array, counts: Array, pulls: Array) -> None:
    if delegated(share):
        return
    for i in range(len(x)):
        j, weight = np.uint32(labels[i]), weights[i] if len(weights) else 1.0
        if share.first <= j < share.end:
            counts[j] += weight
            for f in range(x.shape[1]):
                pulls[j, f] += weight * (np.float64(x[i, f]) - centers[j, f])
    for own in range(share.first, share.end):
        for f in range(x.shape[1] if counts[own] > 0 else 0):
            centers[own, f] += pulls[own, f] / counts[own]
