"""Swaps of a medoid for another row, priced for all k medoids in one pass over the rows.

Let a row of weight w lie `near` from its own medoid, `far` from the next one, and d from a candidate. Whichever medoid
leaves, the candidate *gains* w · max(near − d, 0). If the row's own medoid leaves, that also *costs*
w · (clip(d, near, far) − near). So a swap changes the loss by the leaving medoid's cost less the gain, and neither sum
has a negative term (Schubert and Rousseeuw, "Fast and eager k-medoids clustering", 2021).
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from gpuclust.backends.protocol import Array
    from gpuclust.backends.protocol.distances import Metric


class Search(Protocol):
    """Medoids among the lines of a table, and each row's two nearest. Candidates are int32."""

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


class Medoids(Protocol):
    def start(self, table: Array, slots: Array, weights: Array) -> Search:
        """Begin with these distinct int32 lines as medoids.

        Each line of `table` holds the distances from one possible medoid to all n rows. The weights are at most 1,
        and have the table's dtype.
        """
