"""What this backend offers as `protocol.linkage`."""

from gpuclust.backends.cuda.linkage.centroid_nn import center_round_pays, merge_centers, nearest_centers
from gpuclust.backends.cuda.linkage.condensed import unfold
from gpuclust.backends.cuda.linkage.fasterpam import fasterpam
from gpuclust.backends.cuda.linkage.lance_williams import CudaStored as lance_williams

__all__ = ["center_round_pays", "fasterpam", "lance_williams", "merge_centers", "nearest_centers", "unfold"]
