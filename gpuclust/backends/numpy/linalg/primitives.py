"""What this backend offers as `protocol.linalg`."""

from gpuclust.backends.numpy.linalg.columns import column_moments, extent
from gpuclust.backends.numpy.linalg.kernel_matrix import kernel_matrix, kernel_operator, kernel_times
from gpuclust.backends.numpy.linalg.products import center, eigenpairs, lapack, project, scatter, total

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
