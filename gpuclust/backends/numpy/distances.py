"""Reductions over the pairwise distances of two sets of rows."""

from gpuclust.backends.numpy.directions import directions
from gpuclust.backends.numpy.matrices import condensed, matrix, paired
from gpuclust.backends.numpy.memberships import memberships
from gpuclust.backends.numpy.nearest import nearest

__all__ = ["condensed", "directions", "matrix", "memberships", "nearest", "paired"]
