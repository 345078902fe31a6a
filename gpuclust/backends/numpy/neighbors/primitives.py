"""What this backend offers as `protocol.neighbors`."""

from gpuclust.backends.numpy.linkage.condensed import nearest_outside
from gpuclust.backends.numpy.neighbors.index import index
from gpuclust.backends.numpy.neighbors.kdtree import arrange
from gpuclust.backends.numpy.neighbors.prim import span

__all__ = ["arrange", "index", "nearest_outside", "span"]
