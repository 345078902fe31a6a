"""Searches among one set of rows, through an index where that helps. None of them stores the pairs that it meets.

An index puts its rows in an order of its own, in which near rows tend to be near. A place in that order is a
*position*, and all arrays here, given or returned, go by position. Sums are reference sums, and so are bounds on them.
Equal rows give right answers, but many of them take quadratic time: `gpuclust.neighbors.index` merges them first.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.metric import Core, Metric

BOXED_CORES = (Core.SQUARED, Core.ABSOLUTE, Core.LARGEST, Core.POWER, Core.UNEQUAL)
"""The cores whose sum with any row in a box is at least that with the box's nearest corner."""


class Candidates(NamedTuple):
    """What `Index.nearest_other_component` knows of the index's rows."""

    ranks: Array  # Int32. The lowest wins a tie, and a row with a negative one is passed over.
    groups: Array | None = None  # Int32 and not negative. A seeker passes over its own group.
    floors: Array | None = None  # Float64.


class Queries(NamedTuple):
    """The rows `x[rows]`, each looking for its closest target. `groups` and `floors` go along with `rows`."""

    x: Array
    rows: Array
    groups: Array
    floors: Array
    limits: Array  # Float64, by group: no greater weight is of interest. Each falls to the least weight found.


class Index(Protocol):
    """Other rows `x` have the dtype of the index's. Lists of them are int32, and best in the order of `arrange`."""

    x: Array  # The rows, in order.
    order: Array  # Int32: where each of them was in the rows given.

    def count_within(self, bound: float, weights: Array | None, enough: int) -> Array:
        """Return, as int64, the number of rows within `bound` of each row, or the sum of their int64 `weights`.

        A count may stop anywhere once it has reached `enough`.
        """

    def connected_components(self, bound: float, members: Array) -> Array:
        """Return, for each of these rising positions, the first one that a chain of members within `bound` reaches."""

    def kneighbors(self, x: Array, rows: Array, k: int) -> tuple[Array, Array]:
        """Return the (len(rows), k) positions and sums of the nearest rows, in order of sum and then of `order`."""

    def nearest_other_component(self, seekers: Queries, targets: Candidates) -> tuple[Array, Array]:
        """Return each seeker's target of least weight, and that weight: the greatest of their sum and their floors.

        A seeker whose least weight is above its group's final limit may get −1 instead, and a lower bound.
        """

    def recall(
        self, lists: tuple[Array, Array], targets: Candidates, found: Array, weights: Array, limits: Array
    ) -> None:
        """Bring the answers of `closest`, for all the index's own rows, up to date after their groups have merged.

        A target that has joined its seeker's group becomes negative. Then `lists`, from `smallest`, answer for each
        row whose best listed target no unlisted one can beat. All weights met on the way lower the `limits`.
        """

    def hopeful(self, groups: Array, found: Array, weights: Array, limits: Array, answered: bool) -> Array:
        """Return the rising positions whose weight is within their group's limit, with a target or without."""


class Neighbors(Protocol):
    def span(self, x: Array, metric: Metric) -> tuple[Array, Array, Array]:
        """Return a minimum spanning tree of a few rows, by Prim's method: the edges' int32 rows and reference sums."""

    def nearest_outside(self, values: Array, starts: Array, groups: Array) -> tuple[Array, Array]:
        """Return each row's nearest in another of the int32 `groups`, the lowest on ties, and the float64 distance.

        The distances are given as for `unfold`.
        """

    def index(self, x: Array, metric: Metric, overwrite: bool = False) -> Index:
        """With `overwrite`, the caller gives `x` up, and the index sorts it in place of a copy."""

    def arrange(self, x: Array) -> Array:
        """Return an int32 order of the rows in which they search an index quickly."""


class HostNeighbors(Protocol):
    """Indexes that read each entry once. That is all their cost, so they run on the host for both backends."""

    def matrix_index(self, matrix: Any) -> Index:
        """Index the columns of a dense or CSR matrix of distances. What a sparse one leaves out is infinitely far.

        The index's `x`, and any other that searches it, is such a matrix: a row holds its sums with the indexed rows.
        """

    def csr_index(self, rows: Any, metric: Metric) -> Index:
        """Index a canonical CSR array of float64, under a core that adds up its terms. Queries have that form too."""
