"""The fuzzy family.

A round is one kernel while its sums fit on chip, and otherwise two for each slab of rows. With many features and many
centres, and where float64 is fast, both halves of the work are matrix products on the tensor cores.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda.pairwise import tiles
from gpuclust.backends.cuda.pairwise.dot_filter import Source
from gpuclust.backends.cuda.pairwise.store import STORE, store
from gpuclust.backends.cuda.pairwise.sweep import WIDE_FROM, Sweep
from gpuclust.backends.cuda.runtime.arguments import REALS, Float64, MetricCodes, Pairs, Pointer, Rows, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.cuda.soft.moments import (
    THREADS,
    Soft,
    Summation,
    fits_on_chip,
    in_scratch,
    middle,
    probe_moments,
    slabs,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.backends.protocol.moments import N_TALLIES, Moments, Order, padded, table_shape

FUZZY_ROUND = Kernel("soft/fuzzy.cu", "fuzzy_round", ("narrow4/float", "narrow4/double", *tiles.SLIM, *tiles.SQUARE))
WEIGH_ROWS = Kernel("soft/fuzzy.cu", "weigh_rows", REALS)

_MANY_CENTERS = 65


class Check(NamedTuple):
    before: Pointer = None
    tiles: Pointer = None
    decided: Pointer = None
    tol: Float64 = 0


class Factors(NamedTuple):
    origin: Pointer
    weights: Pointer
    gaps: Pointer


def fuzzy_step(
    device: Device,
    x: Array,
    weights: Array | None,
    centers: NDArray[Any],
    m: float,
    before: NDArray[Any] | None,
    tol: float,
) -> Moments:
    if _is_large(centers) and device.fast_doubles:
        plan = partial(Sweep.plan, STORE, Source(device, x), metric=SQEUCLIDEAN, values=centers.dtype)
        # The loop is a direct one for tight groups far apart, where sums about one origin would lose digits too.
        if (sweep := plan(device.xp.asarray(centers))).filters:
            old = None if before is None else plan(device.xp.asarray(before))
            return _by_products(device, sweep, weights, centers, m, old, tol)
    return _by_tiles(device, x, weights, centers, m, before, tol)


def _by_products(
    device: Device, sweep: Sweep, weights: Array | None, centers: NDArray[Any], m: float, old: Sweep | None, tol: float
) -> Moments:
    device, xp, n, (k, d) = device, device.xp, sweep.pairs.x.n, centers.shape
    origin = middle(centers)
    step = min(n, in_scratch(device, k * (2 * centers.itemsize + 8) + 8 * (d + 1)))
    squares, before = xp.empty((step, k), centers.dtype), old and xp.empty((step, k), centers.dtype)
    factors, total = Factors(xp.asarray(origin), xp.empty((step, k)), xp.empty((step, d + 1))), xp.zeros((k, d + 1))
    blocks = device.blocks(step, THREADS // 32)
    soft = Soft(None, None, xp.zeros((blocks, N_TALLIES)), None, k, 0)
    for part in slabs(device, n, step):
        rows = (some := sweep.of_rows(part)).pairs.x
        distances = store(some, squares), old and store(old.of_rows(part), before)
        arguments = *distances, np.float64(tol), None if weights is None else weights[part], np.float64(m)
        device.launch(WEIGH_ROWS, blocks, THREADS, rows, *arguments, factors, soft, variant=real(centers))
        total += factors.weights[: rows.n].T @ factors.gaps[: rows.n]
        if old and soft.tallies.get()[:, 2].any():
            old = None
    sums, table = total.get(), np.zeros(table_shape(k, d, Order.FIRST))
    table[:, 0, 0], table[:, 1, :d] = sums[:, d], sums[:, :d] - sums[:, d:] * (centers - origin)
    return Moments(table, soft.tallies.get().sum(axis=0), d)


def _by_tiles(
    device: Device,
    x: Array,
    weights: Array | None,
    centers: NDArray[Any],
    m: float,
    before: NDArray[Any] | None,
    tol: float,
) -> Moments:
    xp, check = device.xp, Check()
    loop, tile_rows, fused = _plan(device, centers)
    summation = Summation(device, x, centers, Order.FIRST, tile_rows, fused)
    if before is not None:
        room = xp.empty((summation.blocks, len(centers), tile_rows + 4), centers.dtype)
        check = Check(xp.asarray(padded(before)), room, xp.zeros(1, np.int32), tol)
    for part, rows in summation.parts():
        pairs = Pairs(rows, Rows.of(summation.soft.pivots), MetricCodes(*SQEUCLIDEAN), limit=rows.n)
        arguments = pairs, None if weights is None else weights[part], np.float64(m), check, summation.soft
        device.launch(FUZZY_ROUND, summation.blocks, THREADS, *arguments, variant=loop, shared=summation.shared)
    return summation.moments()


def _plan(device: Device, centers: NDArray[Any]) -> tuple[str, int, bool]:
    """Choose the first suitable loop that lets the round fuse, or else the first suitable one."""
    shapes = ["narrow4", "slim"] if centers.shape[1] <= 4 else ["square"] if _is_large(centers) else ["slim"]
    loops = [f"{shape}/{real(centers)}" for shape in shapes]
    if device.probed_variant in FUZZY_ROUND.variants:
        loops = [device.probed_variant]
    heights = [tiles.tile(loop, device.architecture).rows for loop in loops]
    plans = [(loop, n, fits_on_chip(centers, Order.FIRST, n)) for loop, n in zip(loops, heights, strict=True)]
    return max(plans, key=lambda plan: plan[2])


def _is_large(centers: NDArray[Any]) -> bool:
    return len(centers) >= _MANY_CENTERS and centers.shape[1] >= WIDE_FROM


@FUZZY_ROUND.probed_by
def _probe_tiles(probe: Probe) -> None:
    _probe_round(probe, 5)


@WEIGH_ROWS.probed_by
def _probe_products(probe: Probe) -> None:
    _probe_round(probe, _MANY_CENTERS)


def _probe_round(probe: Probe, k: int) -> None:
    x, centers = probe.rows(150), probe.rows(k) / 4 - 4.5
    shares = 1 / probe.sums(x, centers)
    wanted = probe_moments(x, (shares / shares.sum(axis=1, keepdims=True)) ** 2, centers)
    found = fuzzy_step(probe.device, probe.upload(x), None, centers, 2.0, centers, 0.0)
    probe.expect("fuzzy sums", found.first, wanted, tolerance=1e-4)
    probe.expect("changes of membership", found.tallies[2], 0)
