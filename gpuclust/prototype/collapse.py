"""Noticing that a fit has fewer clusters than it was asked for, because some are empty or have merged."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.moments import Moments
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.prototype.gaussian import covariances
from gpuclust.prototype.gaussian.gaussians import Mixture
from gpuclust.prototype.lloyd import cluster_errors, labels_at

# Two centres have merged when their squared gap is under this share of their rows' mean squared distance.
_MERGED = 2e-3
# Two components have merged when a row tells them apart by fewer nats than this. Unit normals 0.1 apart give 0.01.
_MERGED_NATS = 0.01
_FEWEST_ROWS = 0.1  # A component whose responsibilities add up to less is empty.
_SAMPLE_ROWS, _BLOCK = 512, 256


def describe_too_few(found: int, k: int) -> str:
    """Say that only `found` of `k` clusters have rows, in scikit-learn's words."""
    return (
        f"Number of distinct clusters ({found}) found smaller than n_clusters ({k}). X may have too few distinct rows."
    )


def count_distinct(centers: NDArray[Any]) -> int:
    """Count the centres that differ by more than their rounding, which sums of equal rows stay within."""
    wide = centers.astype(np.float64)
    rounding = np.square(64 * np.finfo(centers.dtype).eps * wide).sum(axis=1)
    nearest = _nearest_others(wide, earlier=True)
    return 1 + int(np.count_nonzero((np.square(wide - wide[nearest]).sum(axis=1) > rounding)[1:]))


def describe_mixture_collapse(mixture: Mixture, n_rows: int) -> str | None:
    """Say what is wrong with these components, if anything."""
    k = len(mixture.weights)
    if n_empty := np.count_nonzero(mixture.weights * n_rows < _FEWEST_ROWS):
        return (
            f"{n_empty} of the mixture's {k} components are empty. X may have too few distinct rows, or the start may "
            "be far from them. Use fewer components."
        )
    if k > 1 and (n_merged := np.count_nonzero(_merged_components(mixture))):
        return (
            f"The mixture collapsed: {n_merged} of its {k} components are nearly equal to another. Use fewer "
            'components, or start them apart with init_params="kmeans".'
        )
    return None


def _merged_components(mixture: Mixture) -> NDArray[np.bool_]:
    """Compare each component with that of the nearest mean, by the symmetric Kullback-Leibler divergence."""
    variances = covariances.diagonals(mixture.covariances)
    others = _nearest_others(mixture.means / np.sqrt(variances.mean(axis=0)))
    gaps, own = mixture.means - mixture.means[others], np.arange(len(others)) % len(variances)
    # One feature alone tells them apart no better than all do, and it settles most pairs.
    merged = (np.square(gaps) / variances).max(axis=1) < 2 * _MERGED_NATS
    for j in np.flatnonzero(merged):
        pair = own[[j, others[j]]]
        spreads, precisions = mixture.covariances[pair], covariances.precisions_of(mixture.factors[pair])
        squares = np.square(gaps[j]) if spreads.ndim == 2 else np.outer(gaps[j], gaps[j])
        nats = np.vdot(spreads[0] - spreads[1], precisions[1] - precisions[0]) + np.vdot(
            squares, precisions.sum(axis=0)
        )
        merged[j] = nats / 2 < _MERGED_NATS
    return merged


def describe_collapse(rows: Rows, centers: NDArray[Any], moments: Moments, coefficient: float, m: float) -> str | None:
    """Say what is wrong with these centres of fuzzy c-means, if anything, and name an m that would keep them apart."""
    k = len(centers)
    if n_idle := np.count_nonzero(moments.mass == 0):
        return (
            f"{n_idle} of the {k} centres have no weight at m={m:g}, and stayed where they started. "
            "Start nearer to the rows, or use an m nearer to 2."
        )
    gaps = squared_gaps(centers.astype(np.float64))
    merged = gaps <= _MERGED * moments.tallies[0] / moments.mass.sum()
    if merged.any():  # A wide cluster or an outlier can inflate that scale, so ask each centre's own rows too.
        placed = rows.backend.asarray(centers, rows.center_dtype)
        merged &= gaps * cluster_weights(rows, placed) <= _MERGED * cluster_errors(rows, placed)
    if not merged.any():
        return None
    found = f"Fuzzy c-means collapsed: {merged.sum()} of its {k} centres have merged with another"
    if not moments.tallies[0]:
        return f"{found}. X has too few distinct rows."
    return (
        f"{found}, and the partition coefficient is {coefficient:.3g} (uniform memberships give {1 / k:.3g}). "
        f"m={m:g} is too large for this data: try m={_smaller_m(rows, m):g}, or fewer clusters."
    )


def cluster_weights(rows: Rows, centers: Array) -> NDArray[Any]:
    """Return the weight of the rows that are nearest to each of these placed centres."""
    return rows.total(_sizes, centers)


def squared_gaps(centers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the squared distance from each centre to the nearest other."""
    if len(centers) == 1:
        return np.array([np.inf])
    return np.square(centers - centers[_nearest_others(centers)]).sum(axis=1)


def _nearest_others(centers: NDArray[np.float64], *, earlier: bool = False) -> NDArray[np.intp]:
    """Find each centre's nearest other, or the nearest `earlier` one, by dot products."""
    centred, nearest, numbers = centers - centers[0], [], np.arange(len(centers))
    half_norms = 0.5 * np.einsum("ij,ij->i", centred, centred)
    for start in range(0, len(centers), _BLOCK):
        scores, own = half_norms - centred[start : start + _BLOCK] @ centred.T, numbers[start : start + _BLOCK, None]
        scores[numbers >= own if earlier else numbers == own] = np.inf
        nearest.append(scores.argmin(axis=1))
    return np.concatenate(nearest)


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
