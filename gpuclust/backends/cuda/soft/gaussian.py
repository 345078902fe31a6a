"""The E-step of a Gaussian mixture, and the sums for its M-step.

A step is one kernel while its sums fit on chip, and otherwise two for each block of rows. With many features and many
diagonal components, and where float64 is fast, both halves of the work are matrix products on the tensor cores.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.runtime.arguments import REALS, Float64, Int32, Pointer, RowsView
from gpuclust.backends.cuda.runtime.launch import Device, Kernel, Probe
from gpuclust.backends.cuda.soft.moments import (
    MOST_BYTES_ON_CHIP,
    THREADS,
    WARPS,
    Summation,
    common_origin,
    fits_on_chip,
    in_scratch,
    on_device,
    probe_moments,
    probed_order,
    tile_bytes,
    whitened,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Moments, Order
from gpuclust.backends.protocol.soft import NEGLIGIBLE, EMStep, Gaussians, Posterior
from gpuclust.backends.soft_layout import N_SCALARS, as_em_step, pack_gaussians

_VARIANTS = tuple(f"{real}, {order:d}" for real in REALS for order in (Order.SQUARES, Order.PRODUCTS))
EM_STEP = Kernel("soft/gaussian.cu", "em_step", _VARIANTS)
QUADRATIC_FEATURES = Kernel("soft/gaussian.cu", "quadratic_features")
RESPONSIBILITIES_IN_PLACE = Kernel("soft/gaussian.cu", "responsibilities_in_place")

TILE_ROWS = 256  # As in gaussian.cu.
# By itemsize, how many times cancellation may magnify the rounding of the matrix products' float64 sums.
_MOST_CANCELLATION = {4: 2.0**20, 8: 2.0**14}
_HUGE = 1e300  # Stands for an infinite offset in a matrix product.


class DeviceGaussians(NamedTuple):
    means: Pointer
    factors: Pointer
    offsets: Pointer
    transposed: Pointer
    labels: Pointer = None
    neg_log2_likelihoods: Pointer = None
    negligible: Float64 = 0
    spherical: Int32 = 0


def em_step(device: Device, x: Array, gaussians: Gaussians, pivots: NDArray[Any]) -> EMStep:
    k, d = pivots.shape
    is_large = k >= tuning.EM_MANY_COMPONENTS[pivots.itemsize] and d >= tuning.WIDE_FEATURES
    if is_large and gaussians.order == Order.SQUARES and device.fast_doubles:
        step = _by_products(device, x, gaussians, pivots)
        if step is not None:
            return step
    return _by_tiles(device, x, gaussians, pivots)


def e_step(device: Device, x: Array, gaussians: Gaussians, responsibilities: bool) -> Posterior:
    xp = device.xp
    n = len(x)
    means = gaussians.means
    on_chip = not responsibilities and tile_bytes(means, TILE_ROWS) <= MOST_BYTES_ON_CHIP
    summation = Summation(
        device, x, means, gaussians.order, TILE_ROWS, fused=on_chip, sums=False, whitening=gaussians.whitening
    )
    uploaded = _upload(device, summation, gaussians)
    labels = xp.empty(n, np.int32)
    neg_log2_likelihoods = xp.empty(n, means.dtype)
    matrix = xp.empty((n, len(means)), means.dtype) if responsibilities else None
    for block, rows in summation.row_blocks():
        with_outputs = uploaded._replace(labels=labels[block], neg_log2_likelihoods=neg_log2_likelihoods[block])
        _launch(device, summation, rows, with_outputs)
        if matrix is not None:
            for in_tiles, in_rows in _matching_views(summation.buffers.scratch, matrix[block]):
                in_rows[...] = in_tiles
    return Posterior(labels, neg_log2_likelihoods, matrix)


def weighted_moments(device: Device, x: Array, weights: Array, pivots: NDArray[np.float64], order: Order) -> Moments:
    summation = Summation(device, x, pivots, order, TILE_ROWS, fused=False)
    scratch = summation.buffers.scratch
    for block, rows in summation.row_blocks():
        last_tile = (rows.n - 1) // TILE_ROWS
        scratch[last_tile].fill(0)
        for in_tiles, in_rows in _matching_views(scratch, weights[block]):
            in_tiles[...] = in_rows
    return summation.moments()


def _by_tiles(device: Device, x: Array, gaussians: Gaussians, pivots: NDArray[Any]) -> EMStep:
    fused = fits_on_chip(pivots, gaussians.order, TILE_ROWS)
    summation = Summation(device, x, pivots, gaussians.order, TILE_ROWS, fused, whitening=gaussians.whitening)
    uploaded = _upload(device, summation, gaussians)._replace(negligible=NEGLIGIBLE[pivots.itemsize])
    for _, rows in summation.row_blocks():
        _launch(device, summation, rows, uploaded)
    return as_em_step(summation.moments(), summation.scalars())


def _upload(device: Device, summation: Summation, gaussians: Gaussians) -> DeviceGaussians:
    xp = device.xp
    packed = pack_gaussians(gaussians)
    means = packed.means
    factors = packed.factors
    tile_values = TILE_ROWS * means.shape[1]
    if not packed.triangular:
        factors = _interleaved(factors.reshape(means.shape))
        means = _interleaved(means)
    grid = min(summation.grid, in_scratch(device, tile_values * means.itemsize))
    transposed = xp.empty((grid, tile_values), means.dtype)
    return DeviceGaussians(
        xp.asarray(means), xp.asarray(factors), xp.asarray(packed.offsets), transposed, spherical=packed.spherical
    )


def _launch(device: Device, summation: Summation, rows: RowsView, gaussians: DeviceGaussians) -> None:
    grid = len(gaussians.transposed)  # As many blocks as there is scratch space for.
    arguments = rows, gaussians, summation.buffers
    device.launch(EM_STEP, grid, THREADS, *arguments, variant=summation.variant, shared=summation.shared)


def _interleaved(values: NDArray[Any]) -> NDArray[Any]:
    """Put the same four features of several components side by side, so that one address reaches them all."""
    k, width = values.shape
    at_once = 24 // values.itemsize  # As in gaussian.cu.
    groups = np.zeros((math.ceil(k / at_once), at_once, width // 4, 4), values.dtype)
    groups.reshape(-1, width)[:k] = values
    return np.ascontiguousarray(groups.swapaxes(1, 2))


def _matching_views(tiles: Array, rows: Array) -> Iterator[tuple[Array, Array]]:
    """Pair views of (tiles, k, pitch) weights with views of (n, k) ones: the whole tiles, and then a ragged one."""
    n, k = rows.shape
    whole, left = divmod(n, TILE_ROWS)
    yield tiles[:whole, :, :TILE_ROWS].swapaxes(1, 2), rows[: n - left].reshape(whole, TILE_ROWS, k)
    if left:
        yield tiles[whole, :, :left].T, rows[-left:]


def _by_products(device: Device, x: Array, gaussians: Gaussians, pivots: NDArray[Any]) -> EMStep | None:
    """Log densities and moments are both linear in a row's *quadratic features*: its deviations from one origin, their
    squares, and 1.

    Return None where that would lose digits: for components that are tight and far apart, or that become so.
    """
    k, d = pivots.shape
    origin = common_origin(pivots)
    most_cancellation = _MOST_CANCELLATION[pivots.itemsize]
    linear = slice(0, d)
    quadratic = slice(d, 2 * d)
    constant = 2 * d

    means = gaussians.means - origin
    precision_diagonal = np.square(gaussians.factors, dtype=np.float64)
    scaled_means = precision_diagonal * means
    at_origin = np.einsum("jf,jf->j", scaled_means, means)  # The quadratic form there.
    if not at_origin.max() < most_cancellation:
        return None
    coefficients = np.zeros((k, 2 * d + 2))  # The last feature is padding.
    coefficients[:, linear] = -2 * scaled_means
    coefficients[:, quadratic] = precision_diagonal
    coefficients[:, constant] = np.minimum(at_origin + gaussians.offsets, _HUGE)

    sums, scalars = _sum_quadratic_features(device, x, gaussians, origin, coefficients)

    shifts = pivots - origin
    mass = sums[:, constant]
    first = sums[:, linear] - mass[:, None] * shifts
    second = sums[:, quadratic] - shifts * (sums[:, linear] + first)
    if not (second * most_cancellation >= sums[:, quadratic]).all():
        return None
    return as_em_step(Moments(mass, first, second), scalars)


def _sum_quadratic_features(
    device: Device, x: Array, gaussians: Gaussians, origin: NDArray[Any], coefficients: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the features' sums by responsibility, and the scalars. `neg_log2_joint` is features @ coefficientsᵀ."""
    xp = device.xp
    k, width = coefficients.shape
    negligible = np.float64(NEGLIGIBLE[gaussians.means.itemsize])
    whitening = on_device(device, gaussians.whitening)
    origin = xp.asarray(origin)
    coefficients = xp.asarray(coefficients)
    size = min(len(x), in_scratch(device, 8 * (k + 2 * width)))  # With room for whitened rows.
    grid = device.blocks(size, WARPS)
    features = xp.empty((size, width))
    weights = xp.empty((size, k))
    scalars = xp.zeros((grid, N_SCALARS))
    total = xp.zeros((k, width))
    for block in device.paced_blocks(len(x), size):
        rows = whitened(x[block], whitening)
        n = rows.n
        device.launch(QUADRATIC_FEATURES, grid, THREADS, rows, origin, features)
        xp.matmul(features[:n], coefficients.T, out=weights[:n])
        device.launch(RESPONSIBILITIES_IN_PLACE, grid, THREADS, weights, np.int32(n), np.int32(k), negligible, scalars)
        total += weights[:n].T @ features[:n]
    return total.get(), scalars.get().sum(axis=0)


_PROBE_FACTOR = 1 / 8


@EM_STEP.probed_by
def _probe_tiles(probe: Probe) -> None:
    order = probed_order(probe)
    x = probe.rows(100, 5)
    means = probe.rows(3, 5) / 4 - 4.5
    triangles = np.tile(np.eye(5, dtype=probe.dtype) * _PROBE_FACTOR, (3, 1, 1))
    factors = triangles if order == Order.PRODUCTS else triangles.diagonal(0, 1, 2)
    step = em_step(probe.device, probe.upload(x), Gaussians(means, factors, np.zeros(3, probe.dtype)), means)
    wanted = probe_moments(x, _probe_responsibilities(probe, x, means), means, order)
    probe.expect("covariances", step.moments.second, wanted, 1e-4)


@RESPONSIBILITIES_IN_PLACE.probed_by
def _probe_products(probe: Probe) -> None:
    k = tuning.EM_MANY_COMPONENTS[4]
    x = probe.rows(20)
    means = probe.rows(k) / 4
    gaussians = Gaussians(means, np.full((k, 1), _PROBE_FACTOR, np.float32), np.zeros(k, np.float32))
    step = em_step(probe.device, probe.upload(x), gaussians, means)
    probe.expect("masses", step.moments.mass, _probe_responsibilities(probe, x, means).sum(axis=0), 1e-4)


def _probe_responsibilities(probe: Probe, x: NDArray[Any], means: NDArray[Any]) -> NDArray[Any]:
    joints = np.exp2(-probe.sums(x, means) * _PROBE_FACTOR**2)
    return joints / joints.sum(axis=1, keepdims=True)
