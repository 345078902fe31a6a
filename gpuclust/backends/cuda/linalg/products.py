"""The decomposition family. Narrow products are fused kernels; wide ones are cuBLAS's, on bounded blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.cuda.pairwise.dot_filter import Source
from gpuclust.backends.cuda.pairwise.store import matrix as distance_matrix
from gpuclust.backends.cuda.pairwise.sweep import Sweep
from gpuclust.backends.cuda.pairwise.tiles import NARROW
from gpuclust.backends.cuda.runtime.arguments import REALS, Float64, Int32, Rows, real
from gpuclust.backends.cuda.runtime.launch import Device, Kernel
from gpuclust.backends.cuda.runtime.probes import Probe
from gpuclust.backends.cuda.soft.moments import slabs
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linalg import Form, Operator, Similarity
from gpuclust.backends.protocol.metric import SQEUCLIDEAN

CENTER = Kernel("linalg/products.cu", "center", REALS)
SCATTER = Kernel("linalg/products.cu", "scatter", REALS)
SIMILARITIES = Kernel("linalg/products.cu", "similarities", REALS)
GAUSSIAN_TIMES = Kernel("linalg/products.cu", "gaussian_times", NARROW)

_THREADS, _STAGED_QUADS, _VECTORS = 256, 1024, 8  # As in products.cu.
_SCATTER_FEATURES, _NARROW_FEATURES = 64, 16
BLOCK_VALUES = 2**25  # Of a centred block or a band of a kernel matrix: enough to hide the launches.
_RUN = 2**15  # The most rows that cuBLAS sums in their own type.


class SimilarityCodes(NamedTuple):
    form: Int32
    gamma: Float64
    degree: Float64
    coef0: Float64


def center(device: Device, x: Array, mean: Array, dtype: DTypeLike) -> Array:
    out, grid = device.xp.empty(x.shape, dtype), device.blocks(x.size, 4 * _THREADS)
    device.launch(CENTER, grid, _THREADS, Rows.of(x), mean, out, variant=real(out))
    return out


def scatter(device: Device, x: Array, mean: Array, dtype: DTypeLike) -> Array:
    xp, (n, d) = device.xp, x.shape
    if d > _SCATTER_FEATURES:
        return total(device, lambda rows: rows.T @ rows, (d, d), x, mean, dtype)
    quads = -(-d // 4)
    grid = min(device.blocks(n, _STAGED_QUADS // quads), 4 * device.multiprocessors)
    partial = xp.zeros((grid * (_THREADS // (quads * (quads + 1) // 2)), 4 * quads, 4 * quads))
    device.launch(SCATTER, grid, _THREADS, Rows.of(x), mean, partial, variant=real(np.dtype(dtype)))
    # In one step, CuPy would give a small matrix's whole sum to a single block.
    upper = partial.reshape(grid, -1, *partial.shape[1:]).sum(axis=0).sum(axis=0)[:d, :d]
    return xp.triu(upper) + xp.triu(upper, 1).T


def total(
    device: Device, product: Callable[[Array], Array], shape: tuple[int, int], x: Array, mean: Array, dtype: DTypeLike
) -> Array:
    sums = device.xp.zeros(shape)
    for block in _blocks(device, len(x), min(_RUN, BLOCK_VALUES // x.shape[1])):
        sums += product(center(device, x[block], mean, dtype))
    return sums


def project(device: Device, x: Array, mean: Array, axes: Array) -> Array:
    out = device.xp.empty((len(x), axes.shape[1]), axes.dtype)
    for block in _blocks(device, len(x), BLOCK_VALUES // x.shape[1]):
        device.xp.matmul(center(device, x[block], mean, axes.dtype), axes, out=out[block])
    return out


def lapack(device: Device, function: Callable[..., Any], matrix: Array, *args: Any, **options: Any) -> Any:
    import cupyx

    with cupyx.errstate(linalg="raise"):  # By default CuPy does not look at cuSOLVER's status.
        return function(matrix, *args, **options)


def eigenpairs(device: Device, matrix: Array, count: int) -> tuple[Array, Array]:
    try:
        values, vectors = lapack(device, device.xp.linalg.eigh, matrix)
    except RuntimeError as error:
        if "CUSOLVER_STATUS_INVALID_VALUE" not in str(error):  # Its answer to a workspace past 32-bit sizes.
            raise
        raise ValueError(
            f"cuSOLVER cannot decompose a matrix of {len(matrix):,} rows in full. Ask for fewer components, or "
            "use the CPU."
        ) from error
    return values[::-1][:count].copy(), device.xp.ascontiguousarray(vectors.T[::-1][:count])


def kernel_matrix(device: Device, x: Array, y: Array, similarity: Similarity) -> Array:
    if similarity.form == Form.GAUSSIAN:
        out = distance_matrix(device, x, y, SQEUCLIDEAN, y.dtype)
    else:
        out = device.xp.ascontiguousarray(x.astype(y.dtype, copy=False) @ y.T)
    arguments = out, np.int64(out.size), SimilarityCodes(*_within_range(similarity, y.dtype))
    grid = device.blocks(out.size, _THREADS)
    device.launch(SIMILARITIES, grid, _THREADS, *arguments, variant=real(y))
    return out


def kernel_times(device: Device, x: Array, y: Array, similarity: Similarity, vectors: Array) -> Array:
    return _times(device, x, y, similarity, {}, 0, vectors)


@contextmanager
def kernel_operator(device: Device, x: Array, similarity: Similarity, room: int) -> Iterator[Operator]:
    y = x.astype(np.float32) if x.dtype == np.float16 else x
    yield partial(_times, device, x, y, similarity, {}, room)


def _times(
    device: Device, x: Array, y: Array, similarity: Similarity, kept: dict[int, Array], room: int, vectors: Array
) -> Array:
    out = device.xp.empty((len(x), vectors.shape[1]), np.float64)
    if similarity.form == Form.GAUSSIAN and x.shape[1] <= _NARROW_FEATURES and vectors.shape[1] <= 4 * _VECTORS:
        for first in range(0, vectors.shape[1], _VECTORS):
            some = slice(first, first + _VECTORS)
            out[:, some] = _fused(device, x, y, _within_range(similarity, y.dtype).gamma, vectors[:, some])
        return out
    vectors = vectors.astype(y.dtype)
    for rows in _blocks(device, len(x), BLOCK_VALUES // len(y)):
        band = kept[rows.start] if rows.start in kept else kernel_matrix(device, x[rows], y, similarity)
        if rows.stop * len(y) * y.itemsize <= room:
            kept[rows.start] = band
        out[rows] = band @ vectors
    return out


def _fused(device: Device, x: Array, y: Array, gamma: float, vectors: Array) -> Array:
    """Multiply the Gaussian kernel matrix by up to `_VECTORS` vectors."""
    xp, (m, count) = device.xp, vectors.shape
    sweep = Sweep.plan(GAUSSIAN_TIMES, Source(device, x), y, SQEUCLIDEAN, values=y.dtype)
    # Enough shares of the columns to fill the GPU and to keep each running sum short, within bounded scratch.
    wanted = max(device.full_grid * sweep.tile.rows // len(x), m // 1024)
    share = max(128, -(-m // max(1, min(wanted, BLOCK_VALUES // (len(x) * _VECTORS), 2**15))))
    padded, partial = xp.zeros((m, _VECTORS), y.dtype), xp.empty((-(-m // share), len(x), _VECTORS), y.dtype)
    padded[:, :count] = vectors
    sweep.run(GAUSSIAN_TIMES, np.float64(gamma), padded, np.int32(share), partial, depth=len(partial))
    return partial.sum(axis=0, dtype=np.float64)[:, :count]


def _blocks(device: Device, n: int, size: int) -> Iterator[slice]:
    return slabs(device, n, max(size, 1))


def _within_range(similarity: Similarity, dtype: type) -> Similarity:
    """An infinite gamma would turn a distance of zero into NaN."""
    return similarity._replace(gamma=min(similarity.gamma, float(np.finfo(dtype).max)))


@CENTER.probed_by
def _probe_center(probe: Probe) -> None:
    x = probe.rows(70, 6)
    found = center(probe.device, probe.upload(x), probe.upload(np.ones(6)), probe.dtype)
    probe.expect("centred rows", found, x - 1)


@SCATTER.probed_by
def _probe_scatter(probe: Probe) -> None:
    x = probe.rows(70, 6)
    found = scatter(probe.device, probe.upload(x), probe.upload(np.ones(6)), probe.dtype)
    probe.expect("scatter matrices", found, (x - 1).T @ (x - 1))


@SIMILARITIES.probed_by
def _probe_similarities(probe: Probe) -> None:
    products = probe.rows(70, 6)
    values, codes = probe.upload(products), SimilarityCodes(Form.POLYNOMIAL, 1, 3, 1)
    probe.device.launch(SIMILARITIES, 1, _THREADS, values, np.int64(values.size), codes, variant=probe.variant)
    probe.expect("kernel matrices", values, (products + 1) ** 3, 1e-6)


@GAUSSIAN_TIMES.probed_by
def _probe_gaussian_times(probe: Probe) -> None:
    x = probe.rows(70)
    rows, ones = probe.upload(x), probe.upload(np.ones((70, 1)))
    found = kernel_times(probe.device, rows, rows, Similarity(Form.GAUSSIAN, 0.01), ones)
    probe.expect("kernel products", found, np.exp(-0.01 * probe.sums(x, x)).sum(axis=1, keepdims=True), 1e-5)
