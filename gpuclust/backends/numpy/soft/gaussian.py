"""The E-step of a Gaussian mixture, a cache block at a time: log densities, then responsibilities, then sums."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuclust.backends.blocks import blocks
from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.linalg.products import project
from gpuclust.backends.numpy.pairwise.direct import direct
from gpuclust.backends.numpy.runtime.jit import inline
from gpuclust.backends.numpy.runtime.parallel import Range, parallel_for, parallel_kernel, workers_for
from gpuclust.backends.numpy.simd.vector import (
    VECTOR_BYTES,
    WIDE_LANES,
    Vector,
    item,
    lane_numbers,
    lane_sum,
    lanes,
    load_wide,
    store,
    where,
)
from gpuclust.backends.numpy.soft import blocking
from gpuclust.backends.numpy.soft.blocking import (
    CacheBlock,
    SumBlocks,
    capacity,
    converted,
    count_tiles,
    gaussian_work,
    new_cache_blocks,
    rows_in,
    scratch_of,
    sum_over_blocks,
)
from gpuclust.backends.numpy.soft.log_density import find_neg_log2_joints, to_responsibilities
from gpuclust.backends.numpy.soft.memberships import unpack
from gpuclust.backends.numpy.soft.moments import add_second_moments
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Order
from gpuclust.backends.protocol.soft import NEGLIGIBLE, EMStep, Gaussians, Posterior
from gpuclust.backends.soft_layout import NEG_LOG2_LIKELIHOOD, PackedGaussians, as_em_step, pack_gaussians, padded


def em_step(x: Array, gaussians: Gaussians, pivots: Array) -> EMStep:
    packed = pack_gaussians(gaussians)
    padded_pivots = packed.means if pivots is gaussians.means else padded(pivots)

    def arguments_for(chunk: slice) -> tuple[Any, ...]:
        loop = direct(_prepared(x[chunk], gaussians), packed.means)
        return loop, packed, padded_pivots, NEGLIGIBLE[pivots.itemsize]

    work_each = 2 * gaussian_work(pivots, gaussians.order)
    moments, scalars = sum_over_blocks(_em_step, len(x), pivots, gaussians.order, work_each, arguments_for)
    return as_em_step(moments, scalars)


@parallel_kernel
def _em_step(
    part: Range, sum_blocks: SumBlocks, loop: Any, gaussians: PackedGaussians, pivots: Array, negligible: float
) -> None:
    k = len(pivots)
    components = sum_blocks.indices[:k]
    scratch = scratch_of(sum_blocks.scratch, part.worker)
    n_lanes = lanes(loop.x)
    for block in range(part.start, part.stop):
        x = loop.x[rows_in(sum_blocks, block)]
        for start in range(0, len(x), capacity(scratch)):
            rows = sum_blocks.indices[start : min(len(x), start + capacity(scratch))]
            find_neg_log2_joints(loop, x, rows, components, gaussians, scratch)
            total = 0.0
            for t in range(count_tiles(rows, scratch)):
                _, neg_log2_likelihood = to_responsibilities(scratch.weights[t], k, negligible)
                is_row = lane_numbers(neg_log2_likelihood) < len(rows) - t * n_lanes
                store(scratch.vectors, 0, where(is_row, neg_log2_likelihood, 0))
                for lane in range(0, n_lanes, WIDE_LANES):  # In float64.
                    total += lane_sum(load_wide(scratch.vectors, lane))
            sum_blocks.scalars[block, NEG_LOG2_LIKELIHOOD] += total
            add_second_moments(x, rows, scratch, pivots, sum_blocks.tables[block])


def e_step(x: Array, gaussians: Gaussians, responsibilities: bool) -> Posterior:
    n = len(x)
    means = gaussians.means
    k, d = means.shape
    labels = np.empty(n, np.int32)
    neg_log2_likelihoods = np.empty(n, means.dtype)
    matrix = np.empty((n, k if responsibilities else 0), means.dtype)

    packed = pack_gaussians(gaussians)
    n_lanes = VECTOR_BYTES // means.itemsize
    work_each = gaussian_work(means, gaussians.order)
    workers = workers_for(n * work_each)
    scratch = new_cache_blocks(workers, n, tuning.E_STEP_TILES, means, Order.FIRST)
    indices = np.arange(max(k, tuning.E_STEP_TILES * n_lanes), dtype=np.int32)
    for chunk in blocks(n, max(workers * n_lanes, blocking.CHUNK_VALUES // d)):
        loop = direct(_prepared(x[chunk], gaussians), packed.means)
        out = Posterior(labels[chunk], neg_log2_likelihoods[chunk], matrix[chunk])
        arguments = loop, packed, scratch, indices, out
        parallel_for(_e_step, len(out.labels), work_each, *arguments, workers=workers, multiple=n_lanes)
    return Posterior(labels, neg_log2_likelihoods, matrix if responsibilities else None)


@parallel_kernel
def _e_step(
    part: Range, loop: Any, gaussians: PackedGaussians, all_scratch: CacheBlock, indices: Array, out: Any
) -> None:
    """`out` is a `Posterior`, whose responsibilities have no columns if they are not wanted."""
    k = len(gaussians.means)
    components = indices[:k]
    scratch = scratch_of(all_scratch, part.worker)
    n_lanes = lanes(loop.x)
    for start in range(part.start, part.stop, capacity(scratch)):
        rows = indices[: min(part.stop - start, capacity(scratch))]
        find_neg_log2_joints(loop, loop.x[start:], rows, components, gaussians, scratch)
        for t in range(count_tiles(rows, scratch)):
            label, neg_log2_likelihood = to_responsibilities(scratch.weights[t], k, 0.0)
            first = start + t * n_lanes
            count = min(n_lanes, len(rows) - t * n_lanes)
            _store_lanes(out.labels, first, count, label, scratch.vectors)
            _store_lanes(out.neg_log2_likelihoods, first, count, neg_log2_likelihood, scratch.vectors)
            if out.responsibilities.size:
                unpack(scratch.weights[t], components, scratch.vectors, out.responsibilities, first, count)


def _prepared(x: Array, gaussians: Gaussians) -> Array:
    """Return rows in the Gaussians' coordinates and dtype."""
    whitening = gaussians.whitening
    if whitening is None:
        return converted(x, gaussians.means.dtype)
    return project(x, whitening.origin.astype(np.float64), whitening.matrix)


@inline
def _store_lanes(out: Array, at: int, count: int, vector: Vector, spare: Array) -> None:
    if count == lanes(vector):
        store(out, at, vector)
    else:
        store(spare, 0, vector)
        for lane in range(count):
            out[at + lane] = item(spare, lane)
