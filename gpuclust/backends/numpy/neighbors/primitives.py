"""What this backend offers as `protocol.neighbors`."""

from gpuclust.backends.numpy.neighbors.condensed import CondensedEdges as condensed_edges
from gpuclust.backends.numpy.neighbors.index import TreeIndex as index
from gpuclust.backends.numpy.neighbors.kdtree import arrange

__all__ = ["arrange", "condensed_edges", "index"]
