"""What this backend offers as `protocol.neighbors`."""

from gpuclust.backends.cuda.neighbors.condensed import CondensedEdges as condensed_edges
from gpuclust.backends.cuda.neighbors.index import arrange, index

__all__ = ["arrange", "condensed_edges", "index"]
