"""Labels of any kind, as the numbered clusters that the scores take."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.blocks import blocks
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.fixed_point import FixedPoint
from gpuclust.backends.protocol.metric import Metric
from gpuclust.inputs.containers import as_array, is_dask

_BLOCK_VALUES = 2**20
_NOT_FINITE = (-2, -3)  # HDBSCAN's labels for rows with infinity, and with NaN.


class Partition(NamedTuple):
    """All on the host. No cluster is empty."""

    codes: Array  # Each row's cluster as an int32, and −1 for noise.
    names: Array  # Each cluster's label, in sorted order.
    sizes: Array

    @classmethod
    def of(cls, labels: Any, n_rows: int, noise_label: Any = -1) -> Partition:
        labels = to_host(as_array(labels.compute() if is_dask(labels) else labels, "labels"))
        if labels.shape not in ((n_rows,), (n_rows, 1)):
            raise ValueError(f"labels has shape {labels.shape}, but there are {n_rows} rows, and each needs one label.")
        names, codes = _encode(labels.reshape(-1))
        clustered = np.ones(len(names), bool) if noise_label is None else names != noise_label
        numbers = np.where(clustered, np.cumsum(clustered) - 1, -1).astype(np.int32)
        return cls(numbers[codes], names[clustered], np.bincount(codes)[clustered])

    @property
    def is_scorable(self) -> bool:
        return 2 <= len(self.sizes) < self.sizes.sum()

    def scorable(self) -> Partition:
        if not self.is_scorable:
            n_noise = len(self.codes) - self.sizes.sum()
            raise ValueError(
                f"Number of labels is {len(self.sizes)}. Valid values are 2 to n_samples - 1 (inclusive)"
                + (f", not counting the {n_noise:,} rows of noise." if n_noise else ".")
            )
        return self

    def order(self) -> Array:
        """Return the clustered rows, cluster by cluster."""
        codes = self.codes.astype(np.int16) if len(self.sizes) < 2**15 else self.codes  # These take a radix sort.
        return np.argsort(codes, kind="stable")[len(codes) - self.sizes.sum() :]


def usable_rows(labels: Any, n_rows: int, noise_label: Any) -> tuple[Array | None, Partition]:
    """Return the rows that a score may read, or None for all, and their partition.

    Where −1 is noise, so are the labels that HDBSCAN gives to rows that are not finite. Those rows must not be read.
    """
    partition = Partition.of(labels, n_rows, noise_label)
    (clusters,) = np.nonzero(np.any([partition.names == label for label in _NOT_FINITE], axis=0))
    if noise_label != -1 or not len(clusters):
        return None, partition
    rows = np.flatnonzero(~np.isin(partition.codes, clusters))
    if not len(rows):
        raise ValueError("Number of labels is 0: every row is noise.")
    return rows, Partition.of(partition.codes[rows], len(rows))


def rows_to_add(codes: Array, sizes: Array, picked: Array, fewest: int) -> Array:
    """Return rows that give the sample `picked` `fewest` of each cluster, or all of a smaller one.

    They are evenly spaced among their cluster's rows. `codes` number the clusters of these `sizes`, and −1 is noise.
    """
    counts = np.bincount(codes[picked], minlength=len(sizes))
    lacking = np.maximum(np.minimum(sizes, fewest).astype(np.intp) - counts, 0)
    if not lacking.any():
        return np.empty(0, np.intp)
    rows = np.setdiff1d(np.flatnonzero(np.append(lacking > 0, False)[codes]), picked, assume_unique=True)
    rows = rows[np.argsort(codes[rows], kind="stable")]
    groups = np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)
    counts = lacking[lacking > 0]
    return np.concatenate([group[np.arange(n) * len(group) // n] for group, n in zip(groups, counts, strict=True)])


def cluster_totals(backend: Backend, x: Array, codes: Array, k: int) -> Array:
    """Return the (k, d) float64 values of exact sums. Rows with a code of −1 are left out."""
    fixed = _covering(backend, x)
    return fixed.decode(backend.centroids.sums_by_label(x, None, codes, k, fixed))[0]


def cluster_means(backend: Backend, x: Array, codes: Array, k: int) -> Array:
    """Return the (k, d) `exact_means`. Rows with a code of −1 are left out."""
    fixed = _covering(backend, x)
    return exact_means(backend, backend.centroids.sums_by_label(x, None, codes, k, fixed), fixed)


def exact_means(backend: Backend, sums: Array, fixed: FixedPoint) -> Array:
    """Turn the digits of `Centroids.sums_by_label` into means, so that equal rows have their own value as their mean.

    A rounded total over a count may miss it by a last digit, and a ratio of such errors is any number at all. So what
    that first answer leaves of the exact sum corrects it. An empty cluster gets zeros.
    """
    xp = backend.xp
    k = len(sums)
    totals, counts = fixed.decode(sums)
    divisors = xp.maximum(counts, 1)[:, None]
    digits = backend.centroids.sums_by_label(totals / divisors, None, xp.arange(k, dtype=np.int32), k, fixed)
    remainders = sums - digits * counts.astype(np.int64)[:, None, None]
    return fixed.decode(digits)[0] + fixed.decode(remainders)[0] / divisors


def wide_blocks(backend: Backend, x: Array, width: int = 1) -> Iterator[tuple[slice, Array]]:
    """Yield the rows in float64, since float32 ones would round the means in arithmetic with them.

    Blocks leave room for `width` results for each row.
    """
    for block in blocks(len(x), _BLOCK_VALUES // max(width, x.shape[1])):
        yield block, backend.asarray(x[block], np.float64)


def distances_to_means(backend: Backend, x: Array, codes: Array, means: Array, metric: Metric) -> Array:
    """Return a column of each row's distance to its cluster's mean. What noise gets has no meaning."""
    distances = backend.xp.empty((len(x), 1))
    owners = backend.xp.maximum(codes, 0)
    for block, rows in wide_blocks(backend, x):
        distances[block, 0] = backend.pairwise.paired(rows, means, owners[block], metric)
    return distances


def _covering(backend: Backend, x: Array) -> FixedPoint:
    return FixedPoint.covering(len(x), backend.linalg.extent(x), np.finfo(x.dtype).nmant + 1)


def _encode(labels: Array) -> tuple[Array, Array]:
    if labels.dtype.kind == "i" and int(labels.max()) - int(labels.min()) <= len(labels):  # Counting beats sorting.
        offsets = labels.astype(np.intp) - labels.min()
        present = np.bincount(offsets) > 0
        return np.flatnonzero(present) + labels.min(), (np.cumsum(present) - 1)[offsets]
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        raise ValueError(f"labels contains NaN at row {np.isnan(labels).argmax()}. Label noise as -1.")
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError("labels must be all numbers or all text, with none missing.") from error
