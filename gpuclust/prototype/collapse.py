"""Noticing that the centres of fuzzy c-means have merged, and naming an m that would keep them apart."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Moments
from gpuclust.data.rows import Chunk, Rows
from gpuclust.prototype.lloyd import cluster_errors, labels_at

# Two centres have merged when their squared gap is under this share of their rows' mean squared distance.
_MERGED = 2e-3
_SAMPLE_ROWS, _BLOCK = 512, 256


def describe_collapse(rows: Rows, centers: NDArray[Any], moments: Moments, coefficient: float, m: float) -> str | None:
    """Say what is wrong with these centres, if anything."""
    k = len(centers)
    if n_idle := np.count_nonzero(moments.mass == 0):
        return (
            f"{n_idle} of the {k} centres have no weight at m={m:g}, and stayed where they started. "
            "Start nearer to the rows, or use an m nearer to 2."
        )
    gaps = _squared_gaps(centers.astype(np.float64))
    merged = gaps <= _MERGED * moments.tallies[0] / moments.mass.sum()
    if merged.any():  # A wide cluster or an outlier can inflate that scale, so ask each centre's own rows too.
        placed = rows.backend.asarray(centers, rows.center_dtype)
        merged &= gaps * rows.total(_sizes, placed) <= _MERGED * cluster_errors(rows, placed)
    if not merged.any():
        return None
    found = f"Fuzzy c-means collapsed: {merged.sum()} of its {k} centres have merged with another"
    if not moments.tallies[0]:
        return f"{found}. X has too few distinct rows."
    return (
        f"{found}, and the partition coefficient is {coefficient:.3g} (uniform memberships give {1 / k:.3g}). "
        f"m={m:g} is too large for this data: try m={_smaller_m(rows, m):g}, or fewer clusters."
    )


def _squared_gaps(centers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the squared distance from each centre to the nearest other, which is found by dot products."""
    if len(centers) == 1:
        return np.array([np.inf])
    centred, nearest = centers - centers[0], []
    half_norms = 0.5 * np.einsum("ij,ij->i", centred, centred)
    for start in range(0, len(centers), _BLOCK):
        scores = half_norms - centred[start : start + _BLOCK] @ centred.T
        np.fill_diagonal(scores[:, start:], np.inf)
        nearest.append(scores.argmin(axis=1))
    return np.square(centers - centers[np.concatenate(nearest)]).sum(axis=1)


def _smaller_m(rows: Rows, m: float) -> float:
    """Go at least two thirds of the way to 1, and well below the m from which the mean attracts all the centres.

    About the mean, a round multiplies the centres' gaps by up to 2λ m / (m − 1), where λ is the largest eigenvalue of
    the mean outer product of the rows' directions. So they close up once m − 1 exceeds 2λ / (1 − 2λ).
    """
    sample = np.concatenate(rows.map(_sample, max(1, rows.n_rows // _SAMPLE_ROWS)))
    sample -= sample.mean(axis=0)
    squares = np.maximum(np.einsum("ij,ij->i", sample, sample), tiny := np.finfo(float).tiny)
    axis = sample[squares.argmax()]
    for _ in range(8):  # The power method, since one digit will do.
        axis = (sample @ (axis / max(math.sqrt(axis @ axis), tiny)) / squares) @ sample / len(sample)
    pull = 2 * math.sqrt(axis @ axis)
    excess = min(m - 1, pull / (1 - pull) if 0 < pull < 1 else np.inf) / 3
    return 1 + float(f"{excess:.1g}")


def _sizes(chunk: Chunk, centers: Array) -> NDArray[Any]:
    return to_host(chunk.backend.xp.bincount(labels_at(chunk, centers), weights=chunk.weights, minlength=len(centers)))


def _sample(chunk: Chunk, step: int) -> NDArray[np.float64]:
    return to_host(chunk.x[-chunk.start % step :: step].astype(np.float64))
