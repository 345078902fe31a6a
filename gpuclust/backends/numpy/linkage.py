"""Merging clusters, whose distances come from a stored matrix or from their centres."""

from __future__ import annotations

from gpuclust.backends.numpy.centers import nearest_centers
from gpuclust.backends.numpy.moving import merge_centers
from gpuclust.backends.numpy.prim import span
from gpuclust.backends.numpy.stored import Stored
from gpuclust.backends.numpy.triangle import nearest_outside, unfold
from gpuclust.backends.protocol.linkage import Centers

__all__ = ["center_round_pays", "merge_centers", "nearest_centers", "nearest_outside", "span", "stored", "unfold"]

_PRUNED_FEATURES = 12

stored = Stored


def center_round_pays(centers: Centers, n_pairs: int) -> bool:
    """A round rebuilds the tree. A merge in a run is cheap only while the tree's boxes rule most clusters out."""
    m, d = centers.anchors.shape
    return n_pairs >= (m / 16 if d <= _PRUNED_FEATURES else 16 + m / 512)
