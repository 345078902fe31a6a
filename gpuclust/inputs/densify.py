"""Sparse rows, for the methods that have no sparse path."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuclust.execution.job import host_job
from gpuclust.inputs.containers import without_tensor


def made_dense(X: Any) -> Any:
    """Return a sparse matrix as an array, if that fits, and anything else but a tensor as it is."""
    X = without_tensor(X)
    if not issparse(X):
        return X
    size = 3 * np.prod(X.shape, dtype=float) * max(X.dtype.itemsize, 4)
    host_job().require(size, f"A sparse X of shape {X.shape}, made dense,", "Reduce its columns first.")
    return X.toarray()
