"""Consecutive rows on one backend, and what k-means can ask of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.centroids import Assignment, Seeds
from gpuclust.backends.protocol.fixed_point import FixedPoint
from gpuclust.backends.protocol.metric import EUCLIDEAN, SQEUCLIDEAN

_TABLE_SIZE = 2**9  # Random words, in `Chunk.uniforms`.
_NOT_FRACTION_BITS = 12  # The sign and exponent of a float64.
_BITS_OF_ONE = np.float64(1).view(np.uint64)


@dataclass
class Chunk:
    """Dense rows. Array arguments belong to `backend`, and distances are Euclidean."""

    backend: Backend
    x: Array
    weights: Array | None
    start: int = 0  # The number of the first row among all the rows.
    cache: dict[str, Any] = field(default_factory=dict)  # What steps keep between iterations, to save work.

    is_sparse: ClassVar[bool] = False

    def take(self, indices: Array, *, weighted: bool = True) -> Self:
        """Return these rows as a chunk of their own. Unless `weighted`, they lose their weights."""
        weights = self.weights.take(indices) if weighted and self.weights is not None else None
        return type(self)(self.backend, self.x.take(indices, axis=0), weights)

    def times_weights(self, values: Array) -> Array:
        """Return a value for each row, times its weight. With no weights, that is `values` itself."""
        return values if self.weights is None else values * self.weights

    # What depends on how the rows are stored. `SparseChunk` overrides all of these.

    def dense_rows(self, which: Array | slice) -> Array:
        return self.x[which]

    def nearest(self, centers: Array) -> Array:
        """Return the index of each row's nearest centre, the lowest on ties."""
        return self.backend.pairwise.argmin(self.x, centers, SQEUCLIDEAN)

    def squared_distances(self, centers: Array, labels: Array) -> Array:
        """Return the float64 squared distance from each row to `centers[label]`."""
        return self.backend.pairwise.paired(self.x, centers, labels, SQEUCLIDEAN)

    def distance_matrix(self, centers: Array, dtype: DTypeLike) -> Array:
        return self.backend.pairwise.matrix(self.x, centers, EUCLIDEAN, dtype)

    def column_moments(self, pivot: Array) -> tuple[Array, Array]:
        """Return each column's sum of `row − pivot`, and of its square."""
        return self.backend.linalg.column_moments(self.x, pivot)

    def sums_by_label(self, labels: Array, k: int, fixed: FixedPoint) -> Array:
        return self.backend.centroids.sums_by_label(self.x, self.weights, labels, k, fixed)

    def assignment(self, fixed: FixedPoint) -> Assignment:
        return self.backend.centroids.assignment(self.x, self.weights, fixed)

    def plusplus(self, first: int) -> Seeds:
        return self.backend.centroids.plusplus(self.x, self.weights, first)

    def minibatch_update(self, labels: Array, centers: Array, counts: Array) -> None:
        self.backend.centroids.minibatch_update(self.x, self.weights, labels, centers, counts)

    # What lets a step give the same result wherever, and however often, it runs.

    def keep(self, name: str, value: Any, *sources: Array) -> None:
        """Cache a value that follows from these arrays of this backend, which must not be written to afterwards."""
        self.cache[name] = value, sources

    def recall(self, name: str, *sources: Array) -> Any:
        """Return the value kept for equal arrays, or None."""
        if name not in self.cache:
            return None
        value, kept_sources = self.cache[name]
        return value if all(_equal(a, b) for a, b in zip(kept_sources, sources, strict=True)) else None

    def uniforms(self, seed: int, width: int = 1, part: slice = slice(0, None)) -> Array:
        """Return `width` draws from (0, 1] for each row in `part`. They follow from the seed and the row's number.

        This is tabulation hashing: a draw is the XOR of two random words, which the low and the high digits of its
        number pick. So the host makes only two short tables, and the backend does the rest.
        """
        first_row, end_row, _ = part.indices(len(self.x))
        count = (end_row - first_row) * width
        first_high, first_low = divmod((self.start + first_row) * width, _TABLE_SIZE)
        n_high = (first_low + count) // _TABLE_SIZE + 1

        # Random fraction bits under the sign and exponent of 1.0 spell a float in [1, 2).
        source = np.random.PCG64(seed)
        low_table = (source.random_raw(_TABLE_SIZE) >> _NOT_FRACTION_BITS) | _BITS_OF_ONE
        high_table = source.advance(first_high).random_raw(n_high) >> _NOT_FRACTION_BITS
        words = self.backend.asarray(high_table)[:, None] ^ self.backend.asarray(low_table)
        draws = words.view(np.float64).reshape(-1)[first_low : first_low + count].reshape(-1, width)
        return self.backend.xp.subtract(2.0, draws, out=draws)


def _equal(a: Array, b: Array) -> bool:
    return a is b or (a.shape == b.shape and bool((a == b).all()))
