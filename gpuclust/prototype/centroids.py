"""What a fitted set of k-means centres can do with new rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags

from gpuclust.backends.protocol import Array
from gpuclust.estimator import Estimator
from gpuclust.execution.chunking import in_chunks, rowwise
from gpuclust.execution.job import Job
from gpuclust.execution.rows import as_chunk
from gpuclust.inputs.arrays import new_rows, result_dtype
from gpuclust.inputs.attributes import fitted_rows
from gpuclust.prototype.assignment import cluster_errors


class CentroidModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """An estimator whose clusters are the rows nearest to each of its `cluster_centers_`."""

    cluster_centers_: Array

    def predict(self, X: Any) -> Array:
        """Return the index of the nearest centre to each row, the lowest on ties."""
        x, centers, job = self._prepare(X)
        return rowwise(job, x, np.int32, _nearest, centers)

    def transform(self, X: Any) -> Array:
        """Return the (n, k) Euclidean distances from the rows to the centres."""
        x, centers, job = self._prepare(X, all_distances=True)
        dtype = result_dtype(x, centers)
        n, k = len(x), len(centers)
        what = f"A matrix of {n:,} × {k:,} distances"
        job.require_results(n * k * np.dtype(dtype).itemsize, what, "Work on slices of X.")
        return rowwise(job, x, (dtype, (k,)), _distances, centers, dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the weighted sum of squared distances to the nearest centres."""
        x, centers, job = self._prepare(X)
        rows = in_chunks(job, x, sample_weight, beside=centers)
        return -math.fsum(cluster_errors(rows, job.move(centers, rows.center_dtype)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _rows_and_centers(self, X: Any, *, sparse: bool = False, chunked: bool = False) -> tuple[Array, Array]:
        """Return new rows, and centres of the same width."""
        x = new_rows(self, X, sparse=sparse, chunked=chunked)
        return x, fitted_rows(self, "cluster_centers_", x.shape[1])

    def _prepare(self, X: Any, *, all_distances: bool = False) -> tuple[Array, Array, Job]:
        x, centers = self._rows_and_centers(X, sparse=True, chunked=True)
        out_bytes = len(x) * (len(centers) if all_distances else 1) * x.dtype.itemsize
        return x, centers, Job(x, x.size * len(centers), out_bytes=out_bytes, exact=True)


def _nearest(job: Job, x: Array, centers: Array) -> Array:
    x, centers = job.place_pair(x, centers, "cluster_centers_")
    return as_chunk(job.backend, x).nearest(centers)


def _distances(job: Job, x: Array, centers: Array, dtype: type) -> Array:
    x, centers = job.place_pair(x, centers, "cluster_centers_", for_values=True)
    return as_chunk(job.backend, x).distance_matrix(centers, dtype)
