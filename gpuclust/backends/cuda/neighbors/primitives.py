"""What this backend offers as `protocol.neighbors`."""

from gpuclust.backends.cuda.linkage.condensed import nearest_outside
from gpuclust.backends.cuda.neighbors.index import arrange, index
from gpuclust.backends.cuda.neighbors.prim import span

__all__ = ["arrange", "index", "nearest_outside", "span"]
