"""Checking answers against float64 arithmetic on the host. Large answers are checked on a sample of their rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from gpuclust.backends import to_host

PEER_TOLERANCE = 1e-3


def sample(n: int, size: int = 256) -> NDArray:
    """Return the sorted indices of up to `size` of `n` rows, the same at every call."""
    return np.sort(np.random.default_rng(2).choice(n, min(n, size), replace=False))


def host(array: Any) -> NDArray:
    """Turn any side's array into NumPy's."""
    return np.asarray(to_host(array))


def values(found: NDArray, expected: NDArray, dtype: str, exact: bool) -> str | None:
    """Check distances or other real numbers, computed from rows of `dtype`."""
    if found.shape != expected.shape:
        return f"shape {found.shape}, not {expected.shape}"
    if exact:
        # The absolute term is SciPy's own rounding, as in the cosine distance of a row from itself.
        close = np.isclose(found, expected, rtol=1e-9 if dtype == "float64" else 1e-4, atol=1e-14)
    else:
        close = np.isclose(found, expected, rtol=PEER_TOLERANCE, atol=PEER_TOLERANCE * np.median(np.abs(expected)))
    return None if close.all() else f"{np.count_nonzero(~close)} of {close.size} values are off"


def nearest(labels: Any, x: NDArray, centers: NDArray, exact: bool) -> str | None:
    """Check the claim that `centers[labels]` are nearest to the rows `x`."""
    rows = sample(len(x), 1024)
    chosen = host(labels)[rows]
    squared = cdist(x[rows], centers, "sqeuclidean")
    if chosen.min() < 0 or chosen.max() >= len(centers):
        return "labels out of range"
    # SciPy may add the terms in another order than the reference does, which can turn the closest of ties.
    right = squared[np.arange(len(rows)), chosen] <= squared.min(axis=1) * (
        1 + (1e-13 if exact else 10 * PEER_TOLERANCE)
    )
    return None if right.all() else f"{np.count_nonzero(~right)} of {len(rows)} labels are not the nearest"


def inertia(x: NDArray, centers: Any) -> float:
    """Add up, over a sample of `x`, the squared distances to the nearest centre."""
    rows = x[sample(len(x), 20_000)].astype("float64")
    centers = host(centers).astype("float64")
    half_norms = 0.5 * np.einsum("ij,ij->i", centers, centers)
    blocks = np.array_split(rows, -(-len(rows) // 256))
    return sum(float(((b - centers[(half_norms - b @ centers.T).argmin(axis=1)]) ** 2).sum()) for b in blocks)
