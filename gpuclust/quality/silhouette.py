"""The silhouette (Rousseeuw, 1987): how much nearer each row is to its own cluster than to the next."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import issparse

from gpuclust.backends import falls_back, to_host
from gpuclust.backends.protocol import Array, Backend
from gpuclust.backends.protocol.distances import Metric
from gpuclust.data.arrays import as_rows, refuse_dask, result_dtype
from gpuclust.data.foreign import foreign_matrix, is_foreign, made_dense
from gpuclust.data.job import Job
from gpuclust.data.metrics import metric_name, place_precomputed, resolve
from gpuclust.data.parameters import check_count, check_generator
from gpuclust.data.portions import Portions, in_portions, read_mapped
from gpuclust.quality.cohesion import Source, distances_to_clusters
from gpuclust.quality.partition import Partition

_BLOCK_VALUES = 2**22
_CLUSTERS_AT_ONCE = 32


@falls_back
def silhouette_samples(
    X: Any, labels: Any, *, metric: Any = "euclidean", noise_label: Any = -1, **parameters: Any
) -> Array:
    """Return each row's silhouette (b − a) / max(a, b), exactly and in linear memory.

    a is its mean distance to the rest of its cluster, and b the least such mean for another cluster. A row alone in
    its cluster gets 0. Rows labelled `noise_label` take no part and get NaN; with None they are a cluster like any
    other. `parameters` are the metric's, as for `pairwise_distances`.

    >>> silhouette_samples([[0], [2], [8], [8], [99]], [0, 0, 1, 1, -1]).round(2).tolist()
    [0.75, 0.67, 1.0, 1.0, nan]
    """
    name, x, parameters = _read(X, metric, parameters)
    job, values = _silhouettes(name, x, parameters, Partition.of(labels, len(x), noise_label))
    return job.deliver(values.astype(result_dtype(x), copy=False))


@falls_back
def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    noise_label: Any = -1,
    **parameters: Any,
) -> float:
    """Return the mean of `silhouette_samples` over the rows that are not noise.

    It uses every row, unless `sample_size` asks for that many at random.

    >>> silhouette_score([[0], [2], [8], [8], [99]], [0, 0, 1, 1, -1])  # doctest: +ELLIPSIS
    0.854...
    """
    if sample_size is not None and metric != "precomputed" and (issparse(X) or is_foreign(metric)):
        refuse_dask(X, "X")
        X = X.tocsr() if issparse(X) else np.asarray(to_host(X))  # Reading makes a dense array, so sample first.
        codes = _sampled(Partition.of(labels, X.shape[0], noise_label), sample_size, random_state).codes
        return silhouette_score(X[codes >= 0], codes[codes >= 0], metric=metric, **parameters)
    name, x, parameters = _read(X, metric, parameters)
    partition = _sampled(Partition.of(labels, len(x), noise_label), sample_size, random_state)
    return float(np.nanmean(_silhouettes(name, x, parameters, partition)[1]))


def silhouettes_of_rows(backend: Backend, x: Array, partition: Partition, metric: Metric, dtype: DTypeLike) -> Array:
    """Return the silhouettes of placed rows, in float64 on the host."""
    source = Source(backend, lambda rows: x.take(backend.asarray(rows), axis=0), len(x))
    return ratios(partition, *distances_to_clusters(source, partition, metric, dtype))


def silhouettes_of_matrix(backend: Backend, matrix: Array, partition: Partition) -> Array:
    """The same from stored distances, which are multiplied by the indicators of a few clusters at a time."""
    xp, n, sizes, codes = backend.xp, len(matrix), partition.sizes, backend.asarray(partition.codes)
    own, nearest, height = xp.zeros(n), xp.full(n, np.inf), max(1, _BLOCK_VALUES // n)
    for first in range(0, len(sizes), _CLUSTERS_AT_ONCE):
        counts = backend.asarray(sizes[first : first + _CLUSTERS_AT_ONCE])
        members = codes[:, None] == xp.arange(first, first + len(counts))
        if len(sizes) <= _CLUSTERS_AT_ONCE:
            sums = _product(backend, matrix, members)
        else:
            columns = xp.flatnonzero(members.any(axis=1))
            blocks = (matrix[start : start + height].take(columns, axis=1) for start in range(0, n, height))
            sums = xp.concatenate([_product(backend, block, members[columns]) for block in blocks])
        own += xp.einsum("ij,ij->i", sums, members)
        nearest = xp.minimum(nearest, xp.where(members, np.inf, sums / counts).min(axis=1))
    rows = np.flatnonzero(partition.codes >= 0)
    return ratios(partition, rows, to_host(own)[rows], to_host(nearest)[rows])


def _product(backend: Backend, matrix: Array, indicators: Array) -> Array:
    return backend.decomposition.project(matrix, backend.xp.zeros(len(indicators)), indicators.astype(np.float64))


def _sampled(partition: Partition, size: int | None, random_state: Any) -> Partition:
    """Turn all but `size` of the clustered rows into noise."""
    if size is None or check_count(size, "sample_size") >= partition.sizes.sum():
        return partition
    picked = check_generator(random_state).choice(np.flatnonzero(partition.codes >= 0), size, replace=False)
    codes = np.full(len(partition.codes), -1)
    codes[picked] = partition.codes[picked]
    return Partition.of(codes, len(codes))


def _read(X: Any, metric: Any, parameters: dict[str, Any]) -> tuple[str, Array, dict[str, Any]]:
    parameters.pop("n_jobs", None)  # scikit-learn passes it on to its distances.
    if is_foreign(metric):
        return "precomputed", foreign_matrix(metric, parameters, X), {}
    if (name := metric_name(metric, parameters)) == "precomputed":
        return name, as_rows(made_dense(X)), parameters
    x, _, parameters = read_mapped(name, parameters, X)
    return name, x, parameters


def _silhouettes(name: str, x: Array, parameters: dict[str, Any], partition: Partition) -> tuple[Job, Array]:
    n = float(partition.scorable().sizes.sum())
    if name == "precomputed":
        job = Job(x, work=0)
        matrix = place_precomputed(job, x, square=True)
        if bool((off := matrix.diagonal() > 100 * float(np.finfo(x.dtype).eps)).any()):
            raise ValueError(f"The precomputed distances have a non-zero diagonal, at row {job.first_true(off)[0]}.")
        return job, silhouettes_of_matrix(job.backend, matrix, partition)
    others = len(partition.sizes) if name in ("sqeuclidean", "cosine", "correlation") else n
    job = Job(x, n * others * (x.shape[1] + 8))
    return job, in_portions(job, resolve(job, name, parameters, x), x, partial(_of_portions, partition))


def _of_portions(partition: Partition, portions: Portions) -> Array:
    job, space, x, height = portions

    def place(rows: slice | Array) -> Array:
        return space.place(job, portions.rows(rows), for_values=True)[0]

    if portions.whole:
        return silhouettes_of_rows(job.backend, place(slice(None)), partition, space.metric, result_dtype(x))
    source = Source(job.backend, place, height)
    return ratios(partition, *distances_to_clusters(source, partition, space.metric, result_dtype(x)))


def ratios(partition: Partition, rows: Array, own_sums: Array, b: Array) -> Array:
    """Return the silhouettes of these rows, from their sums to their own clusters and their least other means."""
    companions = partition.sizes[partition.codes[rows]] - 1
    a = own_sums / np.maximum(companions, 1)
    larger, values = np.maximum(a, b), np.full(len(partition.codes), np.nan)
    values[rows] = np.divide(b - a, larger, out=np.zeros_like(a), where=(companions > 0) & (larger > 0))
    return values
