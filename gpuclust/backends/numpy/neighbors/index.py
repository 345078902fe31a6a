"""The neighbors family: each search is one reduction on the index walk."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuclust.backends.lazy import cached_property
from gpuclust.backends.numpy.neighbors.boruvka import closest, hopeful, recall
from gpuclust.backends.numpy.neighbors.kdtree import Tree, arrange
from gpuclust.backends.numpy.neighbors.knn import smallest
from gpuclust.backends.numpy.neighbors.radius_count import count
from gpuclust.backends.numpy.neighbors.traversal import MOST_LANES
from gpuclust.backends.numpy.neighbors.union_find import link
from gpuclust.backends.numpy.pairwise.argmin import filter_pays
from gpuclust.backends.numpy.pairwise.direct import direct
from gpuclust.backends.numpy.pairwise.dot_filter import Operands
from gpuclust.backends.numpy.runtime.parallel import (
    parallel_map,
    split,
)
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Core, Metric
from gpuclust.backends.protocol.neighbors import BOXED_CORES, Candidates, Queries
from gpuclust.backends.reorder import reorder_in_place

__all__ = ["arrange", "index"]

_BOXLESS_LEAF = 256
_SAMPLED_LEAVES, _LEAST_PRUNED = 10, 0.4
# With fewer features, boxes also prune within a group, but there a tile opens many more leaves than one row would.
_NARROW, _LEAST_PRUNED_IF_NARROW = 24, 0.62
_MOST_ERROR = 0.01  # Of the filter, as a share of the sum between near rows. More would leave too many in doubt.


class Index:
    def __init__(self, x: Array, metric: Metric, overwrite: bool = False) -> None:
        self.order, self._metric = arrange(x), metric
        self.x = reorder_in_place(x, self.order) if overwrite else _reordered(x, self.order)
        self._source = direct(self.x, self.x, metric)

    def count_within(self, bound: float, weights: Array | None, enough: int) -> Array:
        return count(self._loop, self._tree, bound, weights, enough)

    def connected_components(self, bound: float, members: Array) -> Array:
        return link(self._loop, self._tree.among(members), bound)

    def kneighbors(self, x: Array, rows: Array, k: int) -> tuple[Array, Array]:
        return smallest(self._loop_from(x), self._tree, self.order, rows, k, x is self.x)

    def nearest_other_component(self, seekers: Queries, targets: Candidates) -> tuple[Array, Array]:
        everyone = targets.ranks is self.order
        tree = self._tree if everyone else self._tree.among(np.flatnonzero(targets.ranks >= 0).astype(np.int32))
        return closest(self._loop_from(seekers.x), tree, seekers, targets, seekers.x is self.x)

    recall, hopeful = staticmethod(recall), staticmethod(hopeful)

    @cached_property
    def _tree(self) -> Tree:
        """Testing a box costs as much as meeting several rows, so leaves grow with the features."""
        x = self._source.y
        leaf = max(MOST_LANES, min(64, 2 << (x.shape[1] - 1).bit_length()))
        if self._metric.core in BOXED_CORES and (self._operands is None or _boxes_prune(x, leaf)):
            return Tree.over(x, leaf, boxed=True)
        return Tree.over(x, _BOXLESS_LEAF, boxed=False)

    @cached_property
    def _operands(self) -> Operands | None:
        """The dot-product filter, where it pays and can tell near rows apart."""
        x = self.x
        if self._metric.core != Core.SQUARED or not filter_pays(x, len(x)):
            return None
        operands, picks = Operands.for_decisions(x), np.linspace(0, len(x) - 2, 63).astype(int)
        sample = x[picks].astype(np.float64)
        squares = [np.square(sample - other).sum(axis=1) for other in (operands.origin, x[picks + 1])]
        return operands if np.mean(operands.error(x.shape[1]) * squares[0] <= _MOST_ERROR * squares[1]) > 0.8 else None

    @cached_property
    def _loop(self) -> Any:
        return self._operands.between(self.x, self.x) if self._operands else self._source

    def _loop_from(self, x: Array) -> Any:
        if x is self.x:
            return self._loop
        source = direct(x, self._source.y, self._metric)
        if self._operands is None or not self._loop.is_filter():
            return source
        return self._operands.loop(self._operands.write(x), self._loop.y, source)


def _reordered(x: Array, order: Array) -> Array:
    out, parts = np.empty_like(x), split(len(x), 100 + 10 * x.shape[1])
    parallel_map(lambda part: x.take(order[part], axis=0, out=out[part], mode="clip"), parts)
    return out


def _boxes_prune(x: Array, leaf: int) -> bool:
    """Tell from a sample whether a fair share of the leaves lie farther from a row than its neighbours do."""
    if len(x) < _SAMPLED_LEAVES * leaf:
        return False
    leaves = x[: len(x) // leaf * leaf].reshape(-1, leaf, x.shape[1])[:: len(x) // leaf // _SAMPLED_LEAVES]
    rows, near = leaves[:, :1], np.square(leaves[:, 1:] - leaves[:, :1]).sum(axis=2).min(axis=1, keepdims=True)
    to_boxes = np.square(rows - rows.clip(leaves.min(axis=1), leaves.max(axis=1))).sum(axis=2)
    return bool(np.mean(to_boxes > near) > (_LEAST_PRUNED_IF_NARROW if x.shape[1] < _NARROW else _LEAST_PRUNED))


index = Index
