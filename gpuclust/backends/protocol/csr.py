"""Sparse rows against dense centres."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import FixedPoint

UNSURE = -1


@dataclass(frozen=True)
class CsrRows:
    """Row i holds `values[starts[i]:ends[i]]` at those `columns`, which rise. Choosing rows copies no values."""

    starts: Array  # int64, as `ends` is.
    ends: Array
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
        """Return a run of a host matrix's rows with only their own values, so that it can travel alone."""
        starts, ends = self.starts[part], self.ends[part]
        own = slice(starts[0], ends[-1])
        return CsrRows(starts - own.start, ends - own.start, self.columns[own], self.values[own], self.width)

    def mean_bytes(self, dtype: Any) -> int:
        """Return what a row of a whole matrix takes on average, with values of this dtype."""
        return 16 + self.size * (4 + dtype.itemsize) // len(self)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def size(self) -> int:
        return self.values.size


def sparse_slack(n_terms: Any) -> Any:
    """Bound the error of |x|² + |c|² − 2 x·c in float64, as a share of |x|² + |c|², for sums of this many terms."""
    return (n_terms + 16) * 2.0**-52


class Csr(Protocol):
    """The first three expand the square, which reads only the stored values, and give `UNSURE` where that cancels.

    With w = `x.width`, |c|² is summed in runs, so it counts as 512 + w / 512 terms in `sparse_slack`. A distance is
    sure if it is right to 1e-9. A nearest centre is sure if it is the reference's, whose own sum has w terms.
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
