"""The silhouette (Rousseeuw, 1987): how much nearer each row is to its own cluster than to the next."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import issparse

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.metric import Metric
from gpuclust.execution.block_pairs import Portions, in_portions, read_mapped
from gpuclust.execution.job import Job
from gpuclust.execution.selection import falls_back
from gpuclust.inputs.arrays import refuse_dask, result_dtype
from gpuclust.inputs.containers import as_array
from gpuclust.inputs.host_metrics import foreign_matrix, is_foreign, made_dense
from gpuclust.inputs.metrics import metric_name, read_rows, resolve
from gpuclust.inputs.parameters import check_count, check_generator
from gpuclust.inputs.precomputed import place_precomputed
from gpuclust.quality.partition import Partition, rows_to_add, usable_rows
from gpuclust.quality.silhouette_terms import Source, distances_to_clusters

_BLOCK_VALUES = 2**22
_CLUSTERS_AT_ONCE = 32
_FEWEST_SAMPLED = 2  # Of a cluster. One row alone would score 0.


@falls_back
def silhouette_samples(
    X: Any, labels: Any, *, metric: Any = "euclidean", noise_label: Any = -1, **parameters: Any
) -> Array:
    """Return each row's silhouette (b − a) / max(a, b), exactly and in linear memory.

    a is its mean distance to the rest of its cluster, and b the least such mean for another cluster. A row alone in
    its cluster gets 0. Rows labelled `noise_label` take no part and get NaN; with None they are a cluster like any
    other. HDBSCAN's −2 and −3 go with −1. `parameters` are the metric's, as for `pairwise_distances`.

    >>> silhouette_samples([[0], [2], [8], [8], [99]], [0, 0, 1, 1, -1]).round(2).tolist()
    [0.75, 0.67, 1.0, 1.0, nan]
    """
    name, x, parameters = _read(X, metric, parameters)
    usable, partition = usable_rows(labels, _n_rows(x), noise_label)
    job, values = _silhouettes(name, _among(name, x, usable), parameters, partition)
    if usable is not None:
        values, scored = np.full(_n_rows(x), np.nan), values
        values[usable] = scored
    return job.deliver(values.astype(np.float64 if is_foreign(metric) else result_dtype(x), copy=False))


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

    It uses every row, unless `sample_size` asks for that many at random. Two more are taken from a cluster that
    those miss, and each cluster then counts by its full size.

    >>> silhouette_score([[0], [2], [8], [8], [99]], [0, 0, 1, 1, -1])  # doctest: +ELLIPSIS
    0.854...
    """
    keeps_sparse = sample_size is not None and issparse(X) and metric != "precomputed"  # Until it is sampled.
    name, x, parameters = (metric, X.tocsr(), parameters) if keeps_sparse else _read(X, metric, parameters)
    rows, whole = usable_rows(labels, _n_rows(x), noise_label)
    partition = _sampled(whole.scorable(), sample_size, random_state)
    if sample_size is not None and (keeps_sparse or is_foreign(metric)):
        kept = np.flatnonzero(partition.codes >= 0)
        rows, partition = kept if rows is None else rows[kept], partition._replace(codes=partition.codes[kept])
    x = _among(name, x, rows)
    if keeps_sparse:
        name, x, parameters = _read(x, metric, parameters)
    values = _silhouettes(name, x, parameters, partition)[1]
    clustered = partition.codes >= 0
    means = np.bincount(partition.codes[clustered], values[clustered]) / partition.sizes
    return float(np.average(means, weights=whole.sizes[partition.names]))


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
        own += (sums * members).sum(axis=1)
        nearest = xp.minimum(nearest, xp.where(members, np.inf, sums / counts).min(axis=1))
    rows = np.flatnonzero(partition.codes >= 0)
    return ratios(partition, rows, to_host(own)[rows], to_host(nearest)[rows])


def _product(backend: Backend, matrix: Array, indicators: Array) -> Array:
    return backend.linalg.project(matrix, backend.xp.zeros(len(indicators)), indicators.astype(np.float64))


def _sampled(partition: Partition, size: int | None, random_state: Any) -> Partition:
    """Turn all but `size` of the clustered rows into noise. The result's names are the codes of `partition`.

    Clusters that the draw slights get rows too, unless they are so many that this would more than double it.
    """
    if size is None or check_count(size, "sample_size") >= partition.sizes.sum():
        return partition._replace(names=np.arange(len(partition.sizes)))
    picked = check_generator(random_state).choice(np.flatnonzero(partition.codes >= 0), size, replace=False)
    if len(extra := rows_to_add(partition.codes, partition.sizes, picked, _FEWEST_SAMPLED)) <= size:
        picked = np.concatenate([picked, extra])
    codes = np.full(len(partition.codes), -1)
    codes[picked] = partition.codes[picked]
    return Partition.of(codes, len(codes))


def _read(X: Any, metric: Any, parameters: dict[str, Any]) -> tuple[Any, Array, dict[str, Any]]:
    """Return the metric's name, the rows and its parameters. A foreign metric and its rows stay as they are."""
    parameters.pop("n_jobs", None)  # scikit-learn passes it on to its distances.
    if is_foreign(metric):
        refuse_dask(X, "X")
        return metric, X, parameters
    name = metric_name(metric, parameters)
    x, _, parameters = (read_rows if name == "precomputed" else read_mapped)(name, parameters, X)
    return name, x, parameters


def _n_rows(x: Any) -> int:
    return x.shape[0] if issparse(x) else len(x)


def _among(name: Any, x: Any, rows: Array | None) -> Any:
    if rows is None:
        return x
    if name == "precomputed":
        return x[rows][:, rows] if x.shape[0] == x.shape[1] else x  # Its shape is about to be refused.
    if is_foreign(name):
        x = x.tocsr() if issparse(x) else to_host(as_array(made_dense(x)))
    return x[rows]


def _silhouettes(name: Any, x: Array, parameters: dict[str, Any], partition: Partition) -> tuple[Job, Array]:
    if is_foreign(name):
        name, x = "precomputed", foreign_matrix(name, parameters, x)
    n = float(partition.scorable().sizes.sum())
    if name == "precomputed":
        job = Job(x, work=0)
        matrix = place_precomputed(job, x, square=True)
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
