"""Merging clusters, whose distances come from a stored matrix or from their centres.

The *cost* of a pair is its height in the tree, or the square of that under the methods that have centres.

There are two ways to make progress. A *round* merges every pair of mutually nearest clusters at once. A *run* merges
the cheapest pair, again and again (after Müllner, 2011). In a run, a pair is watched by the younger of its two
clusters, so a merge leaves every other cluster's least cost a valid lower bound. A cluster looks again only when its
bound is the least of all and its partner has changed.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple, Protocol

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Metric


class Method(IntEnum):
    SINGLE = 0
    COMPLETE = 1
    AVERAGE = 2
    WEIGHTED = 3
    WARD = 4
    CENTROID = 5
    MEDIAN = 6

    @property
    def has_centers(self) -> bool:
        return self >= Method.WARD

    @property
    def is_reducible(self) -> bool:
        """Whether a union is never nearer to a third cluster than the nearer of its parts. Rounds rely on it."""
        return self <= Method.WARD


class Merges(NamedTuple):
    """Cluster `kept[i]` takes in cluster `gone[i]`. Both are int32."""

    kept: Array
    gone: Array
    costs: Array


class Centers(NamedTuple):
    """m clusters as the float64 points `anchors[i] + offsets[slots[i]]`.

    Anchors are subtracted first, so the gap between two clusters is as precise as their own extent allows, however far
    from the origin they lie. When a primitive is called, each anchor is its centre, rounded, and searches filter on
    those. They are quickest if the centres are in the order of `Neighbors.arrange`.

    Only unions need an offset: the others share `offsets[m]`, which is zero. A merge writes its offset in the row that
    is numbered as the cluster that goes. So the anchors may be `offsets[:m]`, and one copy of the rows holds both.
    """

    anchors: Array
    offsets: Array
    slots: Array  # Int32, and at least m when a primitive is called.
    sizes: Array
    method: int


class Clusters(Protocol):
    """Two or more clusters, numbered from 0. Each round or run is followed by `keep`, unless it was the last."""

    # For each cluster i, the j of least cost. Ties go to the least i XOR j, so that equal costs still pair up.
    nearest: Array
    costs: Array

    def round_pays(self, n_pairs: int) -> bool:
        """Tell whether a round of this many pairs is quicker than as many merges in a run."""

    def merge_round(self, merges: Merges) -> None:
        """Merge disjoint pairs, in each of which `kept < gone`."""

    def merge_run(self, count: int) -> Merges:
        """Make the next `count` merges, in order."""

    def keep(self, survivors: Array) -> Array:
        """Renumber the clusters that are left, and bring `nearest` and `costs` up to date.

        `survivors` are int32 and rising. The result is the same numbers in their new order.
        """


class Search(Protocol):
    """Medoids among the lines of a table, and each row's two nearest. Candidates are int32.

    Let a row of weight w lie `near` from its own medoid, `far` from the next one, and d from a candidate. Whichever
    medoid leaves, the candidate *gains* w · max(near − d, 0). If the row's own medoid leaves, that also *costs* w ·
    (clip(d, near, far) − near). So a swap changes the loss by the leaving medoid's cost less the gain, and neither sum
    has a negative term (Schubert and Rousseeuw, "Fast and eager k-medoids clustering", 2021).
    """

    slots: Array
    """The k lines that are medoids now."""

    def loss(self) -> float:
        """Return the weighted sum of the distances to the nearest medoid."""

    def swap(self, candidates: Array) -> int:
        """Swap these lines in until none lowers the loss by more than rounding could, and return how many swaps."""

    def changes(self, candidates: Array) -> Array:
        """Return, as float64, the change in loss from each line's best swap."""

    def changes_of_rows(self, x: Array, metric: Metric, candidates: Array) -> Array:
        """Do the same for rows of `x` that need no line in the table, without storing their distances.

        `x` has a row for each of the table's columns, and the table's dtype or a wider one.
        """


class Linkage(Protocol):
    def unfold(self, values: Array, starts: Array, squared: bool) -> Array:
        """Return the symmetric float64 matrix with `values[starts[i] + j]`, or its square, at i < j."""

    def lance_williams(self, matrix: Array, method: Method) -> Clusters:
        """Start from the float64 matrix of the rows' costs, which this overwrites. The method is not single."""

    def nearest_centers(self, centers: Centers, rows: Array) -> tuple[Array, Array]:
        """Return `Clusters.nearest` and `Clusters.costs` for the clusters listed, in rising order, in `rows`."""

    def merge_centers(self, centers: Centers, nearest: Array, costs: Array, count: int) -> Merges:
        """Do `Clusters.merge_run`. This updates offsets, slots and sizes, and overwrites `nearest` and `costs`."""

    def center_round_pays(self, centers: Centers, n_pairs: int) -> bool:
        """Do `Clusters.round_pays`."""

    def fasterpam(self, table: Array, slots: Array, weights: Array) -> Search:
        """Begin with these distinct int32 lines as medoids.

        Each line of `table` holds the distances from one possible medoid to all n rows. The weights are at most 1,
        and have the table's dtype.
        """
