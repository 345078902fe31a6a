"""The mixtures family.

A round is one kernel while its sums fit on chip, and otherwise two for each slab of rows. With many features and many
diagonal components, and where float64 is fast, both halves of the work are matrix products on the tensor cores.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.cuda.pairwise.sweep import WIDE_FROM
from gpuclust.backends.cuda.runtime.arguments import REALS, Float64, Int32, Pointer, Rows
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.cuda.soft import moments
from gpuclust.backends.cuda.soft.moments import THREADS, Soft, Summation, fits_on_chip, probe_moments
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import N_TALLIES, Moments, Order, table_shape
from gpuclust.backends.protocol.soft import NEGLIGIBLE, Gaussians, Posterior, Whitening

_VARIANTS = tuple(f"{real}, {order:d}" for real in REALS for order in (Order.SQUARES, Order.PRODUCTS))
MIXTURE_ROUND = Kernel("soft/gaussian.cu", "mixture_round", _VARIANTS)
LIFT = Kernel("soft/gaussian.cu", "lift")
SHARE_ROWS = Kernel("soft/gaussian.cu", "share_rows")

TILE_ROWS = 256  # As in gaussian.cu.
# By itemsize: from how many components products outweigh moving the lifted rows, by estimate; and how many times
# cancellation may magnify the rounding of their float64 sums.
MANY_COMPONENTS = {4: 128, 8: 64}
_MOST_CANCELLATION = {4: 2.0**20, 8: 2.0**14}


class Components(NamedTuple):
    means: Pointer
    factors: Pointer
    offsets: Pointer
    transposed: Pointer
    labels: Pointer = None
    costs: Pointer = None
    negligible: Float64 = 0
    spherical: Int32 = 0


def em_step(device: Device, x: Array, gaussians: Gaussians, pivots: NDArray[Any]) -> Moments:
    large = len(pivots) >= MANY_COMPONENTS[pivots.itemsize] and pivots.shape[1] >= WIDE_FROM
    suits = large and gaussians.order == Order.SQUARES and device.fast_doubles
    return (suits and _by_products(device, x, gaussians, pivots)) or _by_tiles(device, x, gaussians, pivots)


def _by_products(device: Device, x: Array, gaussians: Gaussians, pivots: NDArray[Any]) -> Moments | None:
    """Costs and moments are both linear in a row's gaps from one origin, and in their squares.

    Return None where that would lose digits: for components that are tight and far apart, or that become so.
    """
    (k, d), origin, most = pivots.shape, moments.middle(pivots), _MOST_CANCELLATION[pivots.itemsize]
    means, sharpness = gaussians.means - origin, np.square(gaussians.factors, dtype=np.float64)
    pulls = sharpness * means
    heights = np.einsum("jf,jf->j", pulls, means)
    if not heights.max() < most:
        return None
    lines = np.zeros((k, 2 * d + 2))
    lines[:, :d], lines[:, d:-2], lines[:, -2] = (
        -2 * pulls,
        sharpness,
        np.minimum(heights + gaussians.offsets, 1e300),
    )
    sums, tallies = _lifted_sums(device, x, gaussians, origin, lines)

    table, shifts = np.zeros(table_shape(k, d, Order.SQUARES)), pivots - origin
    gaps, squares, mass = sums[:, :d], sums[:, d:-2], sums[:, -2]
    first = gaps - mass[:, None] * shifts
    second = squares - shifts * (gaps + first)
    table[:, 0, 0], table[:, 1, :d], table[:, 2, :d] = mass, first, second
    return Moments(table, tallies, d) if (second * most >= squares).all() else None


def _lifted_sums(
    device: Device, x: Array, gaussians: Gaussians, origin: NDArray[Any], lines: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the lifted rows' sums by responsibility, and the tallies. A cost is a lifted row times a line."""
    device, xp, (k, width) = device, device.xp, lines.shape
    frame, negligible = gaussians.frame, np.float64(NEGLIGIBLE[gaussians.means.itemsize])
    frame, origin, lines = frame and Whitening(*map(xp.asarray, frame)), xp.asarray(origin), xp.asarray(lines)
    step = min(len(x), moments.in_scratch(device, 8 * (k + 2 * width)))  # With room for rows in the frame.
    blocks = device.blocks(step, THREADS // 32)
    lifted, shares, total = xp.empty((step, width)), xp.empty((step, k)), xp.zeros((k, width))
    soft = Soft(None, None, xp.zeros((blocks, N_TALLIES)), None, k, 0)
    for part in moments.slabs(device, len(x), step):
        rows = Rows.of(frame.enter(x[part]) if frame else x[part])
        device.launch(LIFT, blocks, THREADS, rows, origin, lifted)
        xp.matmul(lifted[: rows.n], lines.T, out=shares[: rows.n])
        device.launch(SHARE_ROWS, blocks, THREADS, shares, np.int32(rows.n), negligible, soft)
        total += shares[: rows.n].T @ lifted[: rows.n]
    return total.get(), soft.tallies.get().sum(axis=0)


def _by_tiles(device: Device, x: Array, gaussians: Gaussians, pivots: NDArray[Any]) -> Moments:
    fused = fits_on_chip(pivots, gaussians.order, TILE_ROWS)
    summation = Summation(device, x, pivots, gaussians.order, TILE_ROWS, fused, frame=gaussians.frame)
    blocks, components = _upload(device, summation, gaussians)
    for _, rows in summation.parts():
        _expect(device, summation, rows, blocks, components._replace(negligible=NEGLIGIBLE[pivots.itemsize]))
    return summation.moments()


def e_step(device: Device, x: Array, gaussians: Gaussians, responsibilities: bool) -> Posterior:
    xp, n, means = device.xp, len(x), gaussians.means
    fused = not responsibilities and moments.tile_bytes(means, TILE_ROWS) <= moments.MOST_BYTES_ON_CHIP
    summation = Summation(device, x, means, gaussians.order, TILE_ROWS, fused, sums=False, frame=gaussians.frame)
    blocks, components = _upload(device, summation, gaussians)
    labels, costs = xp.empty(n, np.int32), xp.empty(n, means.dtype)
    out = xp.empty((n, len(means)), means.dtype) if responsibilities else None
    for part, rows in summation.parts():
        _expect(device, summation, rows, blocks, components._replace(labels=labels[part], costs=costs[part]))
        if out is not None:
            for lines, shares in _tiles(summation.soft.slab, out[part]):
                shares[...] = lines
    return Posterior(labels, costs, out)


def weighted_moments(device: Device, x: Array, weights: Array, pivots: NDArray[np.float64], order: Order) -> Moments:
    summation = Summation(device, x, pivots, order, TILE_ROWS, fused=False)
    for part, rows in summation.parts():
        summation.soft.slab[(rows.n - 1) // TILE_ROWS].fill(0)
        for lines, shares in _tiles(summation.soft.slab, weights[part]):
            lines[...] = shares
    return summation.moments()


def _upload(device: Device, summation: Summation, gaussians: Gaussians) -> tuple[int, Components]:
    """Return how many blocks there is scratch space for, and their argument."""
    means, factors, offsets = gaussians.packed
    cells = TILE_ROWS * means.shape[1]
    if gaussians.order == Order.SQUARES:
        means, factors = _in_groups(means), _in_groups(factors.reshape(means.shape))
    blocks = min(summation.blocks, moments.in_scratch(device, cells * means.itemsize))
    upload, transposed = device.xp.asarray, device.xp.empty((blocks, cells), means.dtype)
    spherical = gaussians.factors.shape[1] == 1
    return blocks, Components(upload(means), upload(factors), upload(offsets), transposed, spherical=spherical)


def _expect(device: Device, summation: Summation, rows: Rows, blocks: int, components: Components) -> None:
    arguments = rows, components, summation.soft
    device.launch(MIXTURE_ROUND, blocks, THREADS, *arguments, variant=summation.variant, shared=summation.shared)


def _in_groups(values: NDArray[Any]) -> NDArray[Any]:
    """Put the same four features of several components side by side, so that one address reaches them all."""
    at_once = 24 // values.itemsize  # As in gaussian.cu.
    groups = np.zeros((-(-len(values) // at_once), at_once, values.shape[1] // 4, 4), values.dtype)
    groups.reshape(-1, values.shape[1])[: len(values)] = values
    return np.ascontiguousarray(groups.swapaxes(1, 2))


def _tiles(slab: Array, rows: Array) -> Iterator[tuple[Array, Array]]:
    """Pair views of a slab's lines with views of (n, k) rows of the same shape: whole tiles, then a ragged one."""
    whole, left = divmod(len(rows), TILE_ROWS)
    yield slab[:whole, :, :TILE_ROWS].swapaxes(1, 2), rows[: len(rows) - left].reshape(whole, TILE_ROWS, rows.shape[1])
    if left:
        yield slab[whole, :, :left].T, rows[-left:]


@MIXTURE_ROUND.probed_by
def _probe_tiles(probe: Probe) -> None:
    order, x, means = Order(int(probe.variant[-1])), probe.rows(100, 5), probe.rows(3, 5) / 4 - 4.5
    factors = np.tile(np.eye(5, dtype=probe.dtype) / 8, (3, 1, 1))
    factors = factors if order == Order.PRODUCTS else factors.diagonal(0, 1, 2)
    found = em_step(probe.device, probe.upload(x), Gaussians(means, factors, np.zeros_like(x[0, :3])), means)
    probe.expect("covariances", found.second, probe_moments(x, _probe_shares(probe, x, means), means, order), 1e-4)


@SHARE_ROWS.probed_by
def _probe_products(probe: Probe) -> None:
    k = MANY_COMPONENTS[4]
    x, means = probe.rows(20), probe.rows(k) / 4
    gaussians = Gaussians(means, np.full((k, 1), 1 / 8, np.float32), np.zeros(k, np.float32))
    found = em_step(probe.device, probe.upload(x), gaussians, means)
    probe.expect("masses", found.mass, _probe_shares(probe, x, means).sum(axis=0), 1e-4)


def _probe_shares(probe: Probe, x: NDArray[Any], means: NDArray[Any]) -> NDArray[Any]:
    shares = np.exp2(-probe.sums(x, means) / 64)
    return shares / shares.sum(axis=1, keepdims=True)
