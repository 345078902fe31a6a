"""What this backend offers as `protocol.centroids`."""

from gpuclust.backends.cuda.centroids.bisection import sides
from gpuclust.backends.cuda.centroids.csr import (
    csr_argmin,
    csr_distances,
    csr_minibatch_update,
    csr_paired,
    csr_reference,
    csr_transfer,
)
from gpuclust.backends.cuda.centroids.fixed_sums import sums_by_label
from gpuclust.backends.cuda.centroids.hamerly import assignment, means, minibatch_update
from gpuclust.backends.cuda.centroids.plusplus import plusplus
from gpuclust.backends.cuda.centroids.splinters import grow_splinter

__all__ = [
    "assignment",
    "csr_argmin",
    "csr_distances",
    "csr_minibatch_update",
    "csr_paired",
    "csr_reference",
    "csr_transfer",
    "grow_splinter",
    "means",
    "minibatch_update",
    "plusplus",
    "sides",
    "sums_by_label",
]
