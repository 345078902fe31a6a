"""What this backend offers as `protocol.centroids`."""

from gpuclust.backends.numpy.centroids.bisection import sides
from gpuclust.backends.numpy.centroids.csr import (
    csr_argmin,
    csr_distances,
    csr_minibatch_update,
    csr_paired,
    csr_reference,
    csr_transfer,
)
from gpuclust.backends.numpy.centroids.fixed_sums import sums_by_label
from gpuclust.backends.numpy.centroids.hamerly import assignment
from gpuclust.backends.numpy.centroids.means import means, minibatch_update
from gpuclust.backends.numpy.centroids.plusplus import plusplus
from gpuclust.backends.numpy.centroids.splinters import grow_splinter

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
