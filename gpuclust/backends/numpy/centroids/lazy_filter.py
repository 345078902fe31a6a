"""Choosing between the direct loop and the dot-product filter, when the number of iterations to come is unknown."""

from __future__ import annotations

from typing import Any

from gpuclust.backends.numpy import tuning
from gpuclust.backends.numpy.pairwise.direct import direct
from gpuclust.backends.numpy.pairwise.dot_filter import FilterOperands
from gpuclust.backends.protocol import Array


class LazyFilter:
    """Rewrites the rows for the filter as soon as doing so from the start would have paid for itself."""

    def __init__(self, x: Array) -> None:
        n, d = x.shape
        work_per_row = tuning.KMEANS_FILTER_WORK_PER_ROW + tuning.KMEANS_FILTER_WORK_PER_VALUE * d
        self._unpaid = tuning.KMEANS_FILTER_SETUP_WORK + n * work_per_row
        self._direct = direct(x, x)
        self._operands: FilterOperands | None = None
        self._x_operand: Array | None = None

    def loop(self, centers: Array, n_to_read: int) -> Any:
        """Return the loop from the rows to read-only centres, for an iteration that reads about `n_to_read` rows."""
        exact = self._direct._replace(y=centers)
        if self._operands is None:
            self._unpaid -= _saving(centers, n_to_read)
            if self._unpaid > 0:
                return exact
            operands = FilterOperands.for_decisions(exact.x)
            self._x_operand = operands.write(exact.x)
            self._operands = operands
        return self._operands.loop(self._x_operand, self._operands.write(centers), exact)


def _saving(centers: Array, n_to_read: int) -> float:
    """Return the work that the filter would save in one iteration."""
    k, d = centers.shape
    saved_per_term = (
        centers.itemsize - 2
    ) / 4  # A term's work follows its bytes: 4 are one unit, and the filter has 2.
    terms = (k + tuning.KMEANS_FILTER_ROW_AS_CENTERS) * d
    saved_per_row = terms * saved_per_term - k * tuning.KMEANS_FILTER_WORK_PER_PAIR
    return max(0, n_to_read * saved_per_row - tuning.KMEANS_FILTER_WORK_PER_ITERATION)
