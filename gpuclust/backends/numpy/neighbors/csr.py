"""The sums between sparse rows, as a matrix that is never stored: each row of it is worked out when it is read.

A row's *size* is its sum with a row of zeros. The sum of two rows is their two sizes, less an *overlap* for each column
that both fill. So a row need only visit the others that share a column with it. That cancels, and serves as a filter.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.centroids.csr import merged_sum
from gpuclust.backends.numpy.pairwise.direct import direct
from gpuclust.backends.numpy.runtime.jit import compiled, kernel
from gpuclust.backends.numpy.simd.vector import item, put
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Metric

_LEAST_SIZE = 2.0**-900  # The margin of this much covers underflow.


class Compressed(NamedTuple):
    """The arrays of a CSR matrix."""

    starts: Array
    columns: Array
    values: Array


class SparseSums:
    """From the rows of `x` to those of `y`: canonical CSR arrays of float64, under a core that adds up its terms.

    With `earlier`, row i has entries only for the first i rows of `y`.
    """

    def __init__(self, x: Any, y: Any, metric: Metric, earlier: bool = False) -> None:
        self.y, self.metric, self.shape = y, metric, (x.shape[0], y.shape[0])
        by_column, loop, sizes = y.T.tocsr(), direct(np.empty((0, 0)), np.empty((0, 0)), metric), np.empty(y.shape[0])
        self.size = x.shape[0] * y.shape[0] + int(np.diff(by_column.indptr)[x.indices].sum())  # The work of a pass.
        # Each term of the filter and of the reference adds a few roundoffs of the two sizes.
        error = (np.diff(x.indptr).max() + np.diff(y.indptr).max() + 8) * 2.0**-49
        self._lines = _Lines(loop, _compressed(x), _compressed(y), _compressed(by_column), sizes, error, earlier, sizes)
        _find_sizes(loop, self._lines.y, sizes)

    def lines(self) -> _Lines:
        """Return the rows for one thread to read, as `graphs` describes."""
        return self._lines._replace(sums=np.empty(self.shape[1] + 1))


def _compressed(matrix: Any) -> Compressed:
    return Compressed(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data)


@compiled
class _Lines(NamedTuple):
    loop: Any
    x: Compressed
    y: Compressed
    by_column: Compressed  # The transpose of `y`.
    sizes: Array  # Of the rows of `y`.
    error: float
    earlier: bool
    sums: Array  # The estimates for the row in hand, and then its size.

    def open_row(self, row: int) -> int:
        loop, x, _, (starts, others, values), sizes, _, earlier, sums = self
        size, length = _LEAST_SIZE, row if earlier else len(sizes)
        for j in range(length):
            put(sums, j, item(sizes, j))
        for at in range(x.starts[row], x.starts[row + 1]):
            column, a = item(x.columns, at), item(x.values, at)
            alone = loop.term(0.0, a, 0.0)
            size += alone
            for place in range(item(starts, column), item(starts, column + 1)):
                j, b = item(others, place), item(values, place)
                if j >= length:
                    break
                put(sums, j, item(sums, j) - (loop.term(alone, 0.0, b) - loop.term(0.0, a, b)))
        put(sums, len(sizes), size)
        return length

    def entry(self, row: int, place: int) -> tuple[int, float, float]:
        size = item(self.sums, len(self.sizes))
        estimate, margin = item(self.sums, place) + size, (item(self.sizes, place) + size) * self.error
        return place, estimate - margin, estimate + margin

    def measure(self, row: int, column: int, low: float) -> float:
        x, y = self.x, self.y
        return merged_sum(self.loop, x, x.starts[row], x.starts[row + 1], y, y.starts[column], y.starts[column + 1])


@kernel
def _find_sizes(loop: Any, y: Compressed, sizes: Array) -> None:
    for row in range(len(sizes)):
        sizes[row] = 0.0
        for at in range(y.starts[row], y.starts[row + 1]):
            sizes[row] = loop.term(sizes[row], y.values[at], 0.0)
