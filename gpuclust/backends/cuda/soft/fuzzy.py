"""A step of fuzzy c-means.

It is one kernel while its sums fit on chip, and otherwise two for each block of rows. With many features and many
centres, and where float64 is fast, both halves of the work are matrix products on the tensor cores.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.pairwise import tiles
from gpuclust.backends.cuda.pairwise.dot_filter import FilterSource
from gpuclust.backends.cuda.pairwise.store import STORE, store
from gpuclust.backends.cuda.pairwise.sweep import Sweep
from gpuclust.backends.cuda.runtime.arguments import REALS, Float64, MetricCodes, Pairs, Pointer, RowsView, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.cuda.soft.moments import (
    THREADS,
    WARPS,
    Summation,
    common_origin,
    fits_on_chip,
    in_scratch,
    pitch,
    probe_moments,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.backends.protocol.moments import Moments, Order
from gpuclust.backends.protocol.soft import FuzzyStep
from gpuclust.backends.soft_layout import ANY_MOVED, N_SCALARS, as_fuzzy_step, padded

FUZZY_STEP = Kernel("soft/fuzzy.cu", "fuzzy_step", ("narrow4/float", "narrow4/double", *tiles.SLIM, *tiles.SQUARE))
FUZZY_OPERANDS = Kernel("soft/fuzzy.cu", "fuzzy_operands", REALS)


class MoveCheck(NamedTuple):
    old_centers: Pointer = None
    old_squares: Pointer = None
    decided: Pointer = None
    tol: Float64 = 0


class MomentOperands(NamedTuple):
    origin: Pointer
    weights: Pointer
    deviations: Pointer


class _LoopChoice(NamedTuple):
    loop: str
    tile_rows: int
    fused: bool


def fuzzy_step(
    device: Device,
    x: Array,
    weights: Array | None,
    centers: NDArray[Any],
    m: float,
    old_centers: NDArray[Any] | None,
    tol: float,
) -> FuzzyStep:
    if _is_large(centers) and device.fast_doubles:
        plan = partial(Sweep.plan, STORE, FilterSource(device, x), metric=SQEUCLIDEAN, values=centers.dtype)
        sweep = plan(device.xp.asarray(centers))
        # The loop is a direct one for tight groups far apart, where sums about one origin would lose digits too.
        if sweep.filters:
            old_sweep = None if old_centers is None else plan(device.xp.asarray(old_centers))
            return _by_products(device, sweep, weights, centers, m, old_sweep, tol)
    return _by_tiles(device, x, weights, centers, m, old_centers, tol)


def _by_tiles(
    device: Device,
    x: Array,
    weights: Array | None,
    centers: NDArray[Any],
    m: float,
    old_centers: NDArray[Any] | None,
    tol: float,
) -> FuzzyStep:
    xp = device.xp
    loop, tile_rows, fused = _choose_loop(device, centers)
    summation = Summation(device, x, centers, Order.FIRST, tile_rows, fused)
    check = MoveCheck()
    if old_centers is not None:
        old_squares = xp.empty((summation.grid, len(centers), pitch(tile_rows)), centers.dtype)
        check = MoveCheck(xp.asarray(padded(old_centers)), old_squares, xp.zeros(1, np.int32), tol)
    for block, rows in summation.row_blocks():
        pairs = Pairs(rows, RowsView.of(summation.buffers.pivots), MetricCodes(*SQEUCLIDEAN), limit=rows.n)
        row_weights = None if weights is None else weights[block]
        arguments = pairs, row_weights, np.float64(m), check, summation.buffers
        device.launch(FUZZY_STEP, summation.grid, THREADS, *arguments, variant=loop, shared=summation.shared)
    return as_fuzzy_step(summation.moments(), summation.scalars())


def _by_products(
    device: Device,
    sweep: Sweep,
    weights: Array | None,
    centers: NDArray[Any],
    m: float,
    old_sweep: Sweep | None,
    tol: float,
) -> FuzzyStep:
    """The sweeps give the squared distances, and one product gives all the centres' sums, about a common origin."""
    xp = device.xp
    n = sweep.pairs.x.n
    k, d = centers.shape
    origin = common_origin(centers)
    row_bytes = 2 * k * centers.itemsize + 8 * (k + d + 1)  # Two sets of squares, and the two operands.
    size = min(n, in_scratch(device, row_bytes))
    squares_room = xp.empty((size, k), centers.dtype)
    old_squares_room = None if old_sweep is None else xp.empty((size, k), centers.dtype)
    operands = MomentOperands(xp.asarray(origin), xp.empty((size, k)), xp.empty((size, d + 1)))
    grid = device.blocks(size, WARPS)
    scalars = xp.zeros((grid, N_SCALARS))
    total = xp.zeros((k, d + 1))

    for block in device.paced_blocks(n, size):
        block_sweep = sweep.of_rows(block)
        rows = block_sweep.pairs.x
        squares = store(block_sweep, squares_room)
        old_squares = None if old_sweep is None else store(old_sweep.of_rows(block), old_squares_room)
        row_weights = None if weights is None else weights[block]
        inputs = rows, np.int32(k), squares, old_squares, np.float64(tol), row_weights, np.float64(m)
        device.launch(FUZZY_OPERANDS, grid, THREADS, *inputs, operands, scalars, variant=real(centers))
        total += operands.weights[: rows.n].T @ operands.deviations[: rows.n]
        if old_sweep is not None and scalars.get()[:, ANY_MOVED].any():
            old_sweep = None

    sums = total.get()
    mass = sums[:, d]
    first = sums[:, :d] - mass[:, None] * (centers - origin)
    return as_fuzzy_step(Moments(mass, first, np.empty(0)), scalars.get().sum(axis=0))


def _choose_loop(device: Device, centers: NDArray[Any]) -> _LoopChoice:
    """Choose the first suitable loop that lets the step fuse, or else the first suitable one."""
    if device.probed_variant in FUZZY_STEP.variants:
        loops = [device.probed_variant]
    elif centers.shape[1] <= 4:
        loops = [f"narrow4/{real(centers)}", f"slim/{real(centers)}"]
    elif _is_large(centers):
        loops = [f"square/{real(centers)}"]
    else:
        loops = [f"slim/{real(centers)}"]
    choices = []
    for loop in loops:
        tile_rows = tiles.tile(loop, device.architecture).rows
        choices.append(_LoopChoice(loop, tile_rows, fits_on_chip(centers, Order.FIRST, tile_rows)))
    return next((choice for choice in choices if choice.fused), choices[0])


def _is_large(centers: NDArray[Any]) -> bool:
    return len(centers) >= tuning.FUZZY_MANY_CENTERS and centers.shape[1] >= tuning.WIDE_FEATURES


@FUZZY_STEP.probed_by
def _probe_tiles(probe: Probe) -> None:
    _probe_step(probe, 5)


@FUZZY_OPERANDS.probed_by
def _probe_products(probe: Probe) -> None:
    _probe_step(probe, tuning.FUZZY_MANY_CENTERS)


def _probe_step(probe: Probe, k: int) -> None:
    x = probe.rows(150)
    centers = probe.rows(k) / 4 - 4.5
    affinities = 1 / probe.sums(x, centers)
    memberships = affinities / affinities.sum(axis=1, keepdims=True)
    step = fuzzy_step(probe.device, probe.upload(x), None, centers, 2.0, centers, 0.0)
    probe.expect("fuzzy sums", step.moments.first, probe_moments(x, memberships**2, centers), tolerance=1e-4)
    probe.expect("changes of membership", np.float64(step.any_moved), 0)
