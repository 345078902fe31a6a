"""What this backend offers as `protocol.linalg`."""

from gpuclust.backends.cuda.linalg.columns import column_moments, extent
from gpuclust.backends.cuda.linalg.products import (
    center,
    eigenpairs,
    kernel_matrix,
    kernel_operator,
    kernel_times,
    lapack,
    project,
    scatter,
    total,
)

__all__ = [
    "center",
    "column_moments",
    "eigenpairs",
    "extent",
    "kernel_matrix",
    "kernel_operator",
    "kernel_times",
    "lapack",
    "project",
    "scatter",
    "total",
]
