"""What this backend offers as `protocol.linkage`."""

from gpuclust.backends.numpy.linkage.centroid_merge import center_round_pays, merge_centers
from gpuclust.backends.numpy.linkage.centroid_nn import nearest_centers
from gpuclust.backends.numpy.linkage.condensed import unfold
from gpuclust.backends.numpy.linkage.fasterpam import fasterpam
from gpuclust.backends.numpy.linkage.lance_williams import Stored as lance_williams

__all__ = ["center_round_pays", "fasterpam", "lance_williams", "merge_centers", "nearest_centers", "unfold"]
