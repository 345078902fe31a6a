"""The steps of k-means: seeding, assigning rows to centres, and moving the centres."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.csr import Csr
from gpuclust.backends.protocol.fixed_point import FixedPoint


class Assignment(Protocol):
    """The nearest centre of each row of one chunk, kept up to date as the centres move.

    It remembers bounds on each row's distances, so that a row whose label cannot have changed is not read, and
    only rows that change label touch the sums. All of that is a cache: a new assignment gives the same bytes.
    """

    @property
    def labels(self) -> Array:
        """The exact nearest centres at the last update. The next update overwrites them."""

    def update(self, centers: Array) -> Array:
        """Assign the rows to any (k, d) centres, and return `Centroids.sums_by_label` of the result.

        The caller writes to neither array afterwards. The next update overwrites the sums, and may bring another k.
        """


class Means(NamedTuple):
    centers: Array
    shift: float  # The sum of the centres' squared moves.
    n_empty: int


class Seeds(Protocol):
    """Rows chosen so far. A row's *cost* is its weight times its squared distance to the nearest of them.

    Arguments and results stay in the backend's memory, so a GPU never waits for the host between steps.
    """

    def draw(self, uniforms: Array) -> Array:
        """Return, for each float64 u in [0, 1), the int32 row where the running cost first passes u × the total.

        A row of no cost is never drawn, unless the total is zero: then the result is the first seed.
        """

    def add_best(self, candidates: Array) -> Array:
        """Add the candidate that leaves the least total cost (the first on ties), and return it, with shape (1,)."""


class Sides(Protocol):
    """Which of two centres each row is nearer to. Centres and sums are host arrays, and sums are float64."""

    @property
    def second(self) -> Array:
        """Whether each row's reference sum with the second centre was the less, at the last update."""

    def update(self, centers: Array) -> tuple[Array, int]:
        """Assign the rows to the (2, d) centres. Return the second side's sum of `row − pivot`, and its size."""

    def moments(self, centers: Array) -> tuple[Array, Array]:
        """Return each side's sum of `row − its centre`, of shape (2, d), and of the square of that, of shape (2,)."""


class Splinter(NamedTuple):
    """Float64 arrays over the m rows of a cluster.

    Once s rows have left, a row that has not has the gain `(sums − toward) × s − toward × (m − s − 1)`. That is
    positive if, on average, it is nearer to them than to the others that stay. A row that has left has the gain −∞.
    """

    sums: Array  # Of the distances to all the rows.
    toward: Array  # The same, to the rows that have left.
    gains: Array


class Centroids(Csr, Protocol):
    def sums_by_label(self, x: Array, weights: Array | None, labels: Array, k: int, fixed: FixedPoint) -> Array:
        """Return each label's weighted rows, added up as int64 digits of shape (k, limbs, d + 1).

        The last column holds the weights. Rows with a negative label are left out.
        """

    def assignment(self, x: Array, weights: Array | None, fixed: FixedPoint) -> Assignment:
        """Start following the rows `x`."""

    def means(self, sums: Array, fixed: FixedPoint, centers: Array) -> Means:
        """Divide `fixed.decode(sums)` into new centres of the old ones' dtype. One with no weight stays put."""

    def minibatch_update(self, x: Array, weights: Array | None, labels: Array, centers: Array, counts: Array) -> None:
        """Take a mini-batch step, in place: each centre, as the mean of `counts` (float64) rows, takes in its own."""

    def plusplus(self, x: Array, weights: Array | None, first: int) -> Seeds:
        """Begin with row `first` as the only seed."""

    def sides(self, x: Array, members: Array, pivot: Array, radius: float) -> Sides:
        """Start following the rows `x[members]`, for rising int32 `members`.

        `pivot` is a float64 point on the host, and no row is much farther from it than `radius`.
        """

    def grow_splinter(self, splinter: Splinter, size: int, candidates: Array, distances: Array) -> tuple[int, bool]:
        """Move over the row of greatest gain, the first on ties, for as long as that is one of the int32 `candidates`.

        `size` rows have left so far, and `distances[c]` holds those from `candidates[c]` to every row. This updates
        `toward` and `gains`. It returns the new size, and whether the split is complete: one row stays, or some
        have left and no gain is positive.
        """
