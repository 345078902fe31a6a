"""Moving centres to the means of their rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.backends.numpy.centroids.fixed_sums import parallel_for_labels, weights_or_empty
from gpuclust.backends.numpy.pairwise.direct import Squared, precise_sum
from gpuclust.backends.numpy.runtime.jit import inline, read_only
from gpuclust.backends.numpy.runtime.parallel import Range, parallel_for, parallel_kernel, workers_for
from gpuclust.backends.numpy.simd.atomics import atomic_add
from gpuclust.backends.numpy.simd.vector import item, put
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.centroids import Means
from gpuclust.backends.protocol.fixed_point import FixedPoint

_GAP = 16  # Items that keep the workers' cache lines apart.


class _MovedCenters(NamedTuple):
    centers: Array
    shifts: Array  # Each centre's squared move.
    n_empty: Array


def means(sums: Array, fixed: FixedPoint, centers: Array) -> Means:
    k, limbs, columns = sums.shape
    work = 20 * limbs * columns
    workers = workers_for(k * work)
    out = _MovedCenters(np.empty_like(centers), np.empty(k), np.zeros(1, np.int64))
    new_to_old = Squared(read_only(out.centers), read_only(centers), columns - 1, 0.0, 0.0, 0.0)
    totals = np.empty((workers, columns + _GAP))
    carries = np.empty((workers, columns + _GAP), np.int64)
    parallel_for(_means, k, work, sums, fixed, new_to_old, out, totals, carries, workers=workers)
    return Means(out.centers, float(np.add.reduce(out.shifts)), out.n_empty.item())


@parallel_kernel
def _means(
    part: Range, sums: Array, fixed: FixedPoint, new_to_old: Squared, out: _MovedCenters, scratch: Array, carries: Array
) -> None:
    old = new_to_old.y
    d = old.shape[1]
    totals = scratch[part.worker]
    inverse_scale = 1 / fixed.scale
    for j in range(part.start, part.stop):
        _join_digits(sums[j], fixed.bits, totals, carries[part.worker])
        weight = item(totals, d) / fixed.weight_scale
        for f in range(d):
            at = j * d + f
            put(out.centers, at, item(totals, f) * inverse_scale / weight if weight > 0 else item(old, at))
        put(out.shifts, j, precise_sum(new_to_old, j, j))
        if weight <= 0:
            atomic_add(out.n_empty, 0, 1)


@inline
def _join_digits(digits: Array, bits: int, totals: Array, carries: Array) -> None:
    """Add up one label's limbs as `FixedPoint.decode` does. The columns are innermost, so that it vectorises."""
    limbs, columns = digits.shape
    inverse_radix = 1 / (1 << bits)
    half_radix = 1 << (bits - 1)
    for f in range(columns):
        put(totals, f, 0.0)
        put(carries, f, 0)
    for limb in range(limbs - 1, 0, -1):
        for f in range(columns):
            digit = item(digits, limb * columns + f) + item(carries, f)
            carry = (digit + half_radix) >> bits
            put(carries, f, carry)
            put(totals, f, (item(totals, f) + (digit - (carry << bits))) * inverse_radix)
    for f in range(columns):
        put(totals, f, item(totals, f) + (item(digits, f) + item(carries, f)))


def minibatch_update(x: Array, weights: Array | None, labels: Array, centers: Array, counts: Array) -> None:
    residuals = np.zeros(centers.shape)
    arguments = read_only(x), weights_or_empty(weights), read_only(labels), centers, counts, residuals
    parallel_for_labels(_minibatch_update, len(centers), 8 * x.size, *arguments)


@parallel_kernel
def _minibatch_update(
    part: Range, x: Array, weights: Array, labels: Array, centers: Array, counts: Array, residuals: Array
) -> None:
    """Update a range of the centres. `residuals` starts at zero, and gets each one's weighted sum of row − centre."""
    n, d = x.shape
    for i in range(n):
        label = np.uint32(labels[i])
        if part.start <= label < part.stop:
            weight = weights[i] if len(weights) else 1.0
            counts[label] += weight
            for f in range(d):
                residuals[label, f] += weight * (np.float64(x[i, f]) - centers[label, f])
    for j in range(part.start, part.stop):
        if counts[j] > 0:
            for f in range(d):
                centers[j, f] += residuals[j, f] / counts[j]
