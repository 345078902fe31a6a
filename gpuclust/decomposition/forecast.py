"""A cheap look at the rows' spectrum. It only picks which method to try first: a wrong guess costs time, not digits."""

from __future__ import annotations

import math

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.blas import single_threaded_blas
from gpuclust.backends.lazy import cached_property
from gpuclust.backends.protocol import Array
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.linalg.lanczos import Accuracy, block_size, iterating_pays

_MOST_ROWS = 160  # Of a sample.
_FEWEST_PASSES, _MOST_PASSES = 3, 36  # What rows of low rank take, and about what structureless ones do.


class Forecast:
    """For the first `count` axes. Work is counted in multiply-adds, of which the whole matrix takes n d side / 2."""

    def __init__(self, rows: Rows, count: int) -> None:
        self.rows, self.count, self.block = rows, count, block_size(count)
        self.side, self.length = sorted((rows.n_rows, rows.n_features))

    @cached_property
    def squares(self) -> Array:
        """The sums of squares along the axes: those of a sample, or of the columns where that would cost too much."""
        rows, n, d = self.rows, self.rows.n_rows, self.rows.n_features
        columns, whole = n * np.sort(rows.variances)[::-1], rows.at_hand()
        height = min(n, 2 * self.block + 32, _MOST_ROWS)
        small, large = sorted((height, width := min(d, 4 * height)))
        if whole is None or small**2 * (large + 4 * small) + 1e7 > n * d * self.side / 16:
            return columns
        sampled, known = self._of_sample(whole, height, width), min(height // 2, width)
        # A sample shows only its first axes. What is left must be shared among the others, up to the last one wanted.
        squares = np.full(d, min(sampled[known - 1], sampled[known:].sum() / max(self.count - known, 1)))
        squares[:known], squares[0] = sampled[:known], max(sampled[0], columns[0])  # A sample misses a far outlier.
        return np.minimum(squares, np.cumsum(columns[::-1])[::-1])  # No axis holds more than the columns from there on.

    def passes_pay(self, dtype: type) -> bool:
        """Tell whether iterating over the rows takes less time than making their matrix and iterating over that."""
        if not iterating_pays(self.side, self.count):
            return False
        # A pass centres each value and multiplies it twice. The stored matrix would be multiplied as often.
        each = 2 * self.block + 32 + 1e7 / (self.side * self.length)
        break_even = self.side / 2 / each / (1 - 0.7 * self.side / self.length)
        return break_even > _FEWEST_PASSES and break_even > self._passes(dtype)

    def _of_sample(self, whole: Chunk, height: int, width: int) -> Array:
        (n, d), rng = whole.x.shape, np.random.default_rng(0)
        chosen, features = rng.choice(n, height, replace=False), rng.choice(d, width, replace=False)
        cells = whole.x.take(whole.backend.asarray(chosen[:, None] * d + features))
        sample = to_host(cells) - to_host(self.rows.means)[features]
        with single_threaded_blas():
            squares = np.linalg.eigvalsh(sample @ sample.T if height < width else sample.T @ sample)
        return np.maximum(squares[::-1], 0) * (n * d / sample.size)

    def _passes(self, dtype: type) -> float:
        """Each shrinks the error as a Chebyshev polynomial does, by the gap from the last axis to the block's end."""
        last, beyond = self.squares[self.count - 1], self.squares[self.block] + np.finfo(dtype).eps * self.squares[0]
        rate = math.acosh(2 * last / beyond - 1) if last > 1.001 * beyond else 0.01
        return min(_MOST_PASSES, 2 - math.log(Accuracy.of(dtype).tol) / rate)
