"""Sparse rows against dense centres."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from numpy.typing import DTypeLike

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import FixedPoint

UNSURE = -1  # In place of a label or a distance that the error bound leaves in doubt.
NORM_BLOCK = 512  # A centre's squared norm is summed in blocks of this many terms, which keeps its error small.


@dataclass(frozen=True)
class CsrRows:
    """Compressed sparse rows. Row i holds `values[starts[i]:ends[i]]` at those `columns`, which rise.

    SciPy's `indptr` is held as two arrays, so that choosing rows copies no values.
    """

    starts: Array  # int64
    ends: Array  # int64
    columns: Array  # int32
    values: Array  # float32 or float64
    width: int

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> CsrRows:
        return replace(self, starts=self.starts[rows], ends=self.ends[rows])

    def take(self, rows: Array, axis: int = 0) -> CsrRows:
        return self[rows]

    def cut(self, part: slice) -> CsrRows:
        """Return consecutive rows of a host matrix with only their own values, so that they can be moved alone."""
        starts = self.starts[part]
        ends = self.ends[part]
        own = slice(starts[0], ends[-1])
        return CsrRows(starts - own.start, ends - own.start, self.columns[own], self.values[own], self.width)

    def moved(self, asarray: Callable[..., Array], dtype: DTypeLike | None = None) -> CsrRows:
        """Return these rows on the backend whose `asarray` is given, with values of `dtype`."""
        values = asarray(self.values, dtype)
        return CsrRows(asarray(self.starts), asarray(self.ends), asarray(self.columns), values, self.width)

    def mean_bytes(self, dtype: Any) -> int:
        """Return what a row of a whole matrix takes on average, with values of this dtype."""
        offset_bytes = self.starts.itemsize + self.ends.itemsize
        return offset_bytes + self.size * (self.columns.itemsize + dtype.itemsize) // len(self)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def size(self) -> int:
        return self.values.size


def csr_rel_error(n_terms: Any) -> Any:
    """Bound the error of |x|² + |c|² − 2 x·c in float64, as a share of |x|² + |c|², for sums of this many terms."""
    return (n_terms + 16) * 2.0**-52


class Csr(Protocol):
    """The first three expand the square, which reads only the stored values, and give `UNSURE` where that cancels.

    With w = `x.width`, |c|² counts as `NORM_BLOCK` + w / `NORM_BLOCK` terms in `csr_rel_error`. A distance is sure if
    it is right to 1e-9. A nearest centre is sure if it is the reference's, whose own sum has w terms.
    """

    def csr_argmin(self, x: CsrRows, centers: Array) -> Array:
        """Return the int32 index of each row's nearest centre."""

    def csr_distances(self, x: CsrRows, centers: Array) -> Array:
        """Return the (n, k) squared distances, as float64."""

    def csr_paired(self, x: CsrRows, centers: Array, index: Array) -> Array:
        """Return the squared distances from `x[i]` to `centers[index[i]]`, as float64."""

    def csr_reference(self, x: CsrRows, y: CsrRows) -> Array:
        """Return the reference sums of the squared differences of `x[i]` and `y[i]`, which have one dtype."""

    def csr_transfer(
        self, x: CsrRows, weights: Array | None, sources: Array, targets: Array, fixed: FixedPoint, sums: Array
    ) -> None:
        """Move each row from its source label's sums to its target's, as in `sums_by_label`. −1 is no label."""

    def csr_minibatch_update(
        self, x: CsrRows, weights: Array | None, labels: Array, centers: Array, counts: Array
    ) -> None:
        """Do what `Centroids.minibatch_update` does."""
