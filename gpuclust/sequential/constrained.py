"""Agglomeration in which only clusters that an edge joins may merge."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends.numpy.linkage.centroid_nn import center_cost, move_center
from gpuclust.backends.numpy.linkage.generic_linkage import Run
from gpuclust.backends.numpy.pairwise.direct import frozen
from gpuclust.backends.numpy.runtime.jit import compiled, kernel
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.linkage import Centers, Merges, Method

_COMPLETE, _AVERAGE, _WARD = int(Method.COMPLETE), int(Method.AVERAGE), int(Method.WARD)
_NONE = -1
_ARC_VALUES = 64  # Following an arc misses the cache, which takes as long as reading so many values.


def merge_along(a: Array, b: Array, lengths: Array, x: Array, method: Method) -> Merges:
    """Merge the rows of a connected graph, in which edge e joins `a[e]` and `b[e]`, by any method but single.

    A method that has centres reads the float64 rows `x`. The others read and overwrite `lengths`: where a merge
    leaves two edges side by side, their lengths combine by the method's formula.
    """
    n, ends = len(x), np.stack([a, b], axis=1).astype(np.int32).ravel()
    firsts, links = np.full(n, _NONE), np.empty(len(ends), np.int64)
    centers = Centers(frozen(x), np.zeros((n + 1, x.shape[1])), np.full(n, n, np.int32), np.ones(n), int(method))
    graph = _Graph(centers, ends, links, firsts, lengths, np.zeros(n, np.int64))
    _link(graph)
    return Run.start(np.arange(n, dtype=np.int32), np.zeros(n), n - 1).through(graph)


@compiled
class _Graph(NamedTuple):
    """Edge e is the two *arcs* 2e and 2e + 1, one each way. A cluster has a linked list of the arcs that leave it."""

    centers: Centers
    ends: Array  # Where each arc leads, or `_NONE` once it is dropped.
    links: Array
    firsts: Array
    lengths: Array
    marks: Array  # The arc by which each cluster was last reached.

    def absorb(self, kept: int, gone: int, run: Any) -> None:
        (_, _, _, sizes, method), ends, links, firsts, lengths, marks = self
        arc = firsts[kept]
        while arc != _NONE:
            if ends[arc] != _NONE:
                marks[ends[arc]] = arc
            arc = links[arc]
        share = sizes[gone] / (sizes[kept] + sizes[gone]) if method == _AVERAGE else 0.5
        arc = firsts[gone]
        while arc != _NONE:
            other, following = ends[arc], links[arc]
            if other == kept:
                ends[arc] = ends[arc ^ 1] = _NONE
            elif other != _NONE:
                twin = marks[other]
                if ends[twin] == other and ends[twin ^ 1] == kept:
                    ends[arc] = ends[arc ^ 1] = _NONE
                    if method < _WARD:
                        old, new = lengths[twin // 2], lengths[arc // 2]
                        lengths[twin // 2] = max(old, new) if method == _COMPLETE else old + share * (new - old)
                else:
                    ends[arc ^ 1], links[arc], firsts[kept] = kept, firsts[kept], arc
            arc = following
        move_center(self.centers, kept, gone)

    def next_partner(self, i: int, born: Array) -> tuple[int, float, int]:
        partner, best, before, arc = i, math.inf, _NONE, self.firsts[i]
        n_arcs = 0
        while arc != _NONE:
            n_arcs += 1
            other = self.ends[arc]
            if other != _NONE:
                before = arc
                if born[other] < born[i]:
                    has_centers = self.centers.method >= _WARD
                    cost = center_cost(self.centers, i, other) if has_centers else self.lengths[arc // 2]
                    if cost < best or (cost == best and born[other] < born[partner]):
                        partner, best = other, cost
            elif before == _NONE:
                self.firsts[i] = self.links[arc]
            else:
                self.links[before] = self.links[arc]
            arc = self.links[arc]
        return partner, best, n_arcs * (_ARC_VALUES + self.centers.anchors.shape[1])


@kernel
def _link(graph: _Graph) -> None:
    for arc in range(len(graph.ends)):
        origin = graph.ends[arc ^ 1]
        graph.links[arc], graph.firsts[origin] = graph.firsts[origin], arc
