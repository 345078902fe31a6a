"""What this backend offers as `protocol.linalg`."""

from gpuclust.backends.cuda.linalg.columns import column_moments, extent
from gpuclust.backends.cuda.linalg.kernel_matrix import kernel_matmul, kernel_matrix, kernel_operator
from gpuclust.backends.cuda.linalg.products import center, matmul, project, scatter, sum_over_blocks
from gpuclust.backends.cuda.linalg.solvers import eigenpairs, qr, solve, svd

__all__ = [
    "center",
    "column_moments",
    "eigenpairs",
    "extent",
    "kernel_matmul",
    "kernel_matrix",
    "kernel_operator",
    "matmul",
    "project",
    "qr",
    "scatter",
    "solve",
    "sum_over_blocks",
    "svd",
]
