"""Divisive analysis (Kaufman and Rousseeuw, 1990), in linear memory. A group's height is its diameter."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.centroids import Splinter
from gpuclust.backends.protocol.metric import Metric
from gpuclust.hierarchy.splitting import Group, halves

_BLOCK_VALUES = 2**22  # Distances in hand at once.
_FEWEST_ROWS = 16  # A block of fewer takes no less time.
_MOST_CANDIDATES = 256
_MOST_CANCELLATION = 8  # Sums that have shrunk by more than this are added up afresh.

Measure = Callable[[Array], Array]
"""Takes int32 places in a group, and returns the float64 distances from those rows to all of the group's."""


class _Notes(NamedTuple):
    sums: Array  # Of each row's distances within the group.
    reaches: Array  # At least each row's largest such distance.
    scale: float  # The largest of the sums when they were last added up.


class Diana:
    """The `Rule` for float64 rows; or, with no metric, for their square matrix of distances."""

    def __init__(self, backend: Backend, x: Array, metric: Metric | None) -> None:
        self._backend, self._xp, self._x, self._metric = backend, backend.xp, x, metric

    def whole(self) -> Group:
        return self._afresh(self._xp.arange(len(self._x), dtype=np.int32))

    def split(self, group: Group) -> tuple[Group, Group]:
        """The most remote row leaves, and others follow while they are, on average, nearer to those that have left."""
        xp, members, (sums, reaches, scale) = self._xp, group.members, group.notes
        if group.height == 0 or len(members) == 2:
            left = halves(xp, group)
            zeros = xp.zeros(len(members))
            first, second = (Group(members[s], 0.0, _Notes(zeros[s], zeros[s], 0.0)) for s in (left, ~left))
            return first, second

        m, measure = len(members), self._measure(members)
        splinter, size, complete, count = Splinter(sums, xp.zeros(m), sums.copy()), 0, False, 1
        while not complete:
            # The next rows to leave are mostly those of greatest gain now, so their distances are fetched together.
            # The first of the greatest is listed apart, since ties could leave it out.
            likely = xp.concatenate([splinter.gains.argmax().reshape(1), self._largest(splinter.gains, count - 1)])
            before, candidates = size, likely.astype(np.int32)
            size, complete = self._backend.centroids.grow_splinter(splinter, size, candidates, measure(candidates))
            count = min(_FEWEST_ROWS + 2 * (size - before), _MOST_CANDIDATES, _block_rows(m))
        left, toward = splinter.gains == -np.inf, splinter.toward
        return (
            self._part(members[left], _Notes(toward[left], reaches[left], float(toward[left].max()))),
            self._part(members[~left], _Notes((sums - toward)[~left], reaches[~left], scale)),
        )

    def _part(self, members: Array, notes: _Notes) -> Group:
        """Find a part's diameter. Rows that reached no farther than that in the whole need not be measured again."""
        xp, m, (sums, reaches, scale) = self._xp, len(members), notes
        if m == 1:
            return Group(members, 0.0, notes)
        if m <= _FEWEST_ROWS or float(sums.max()) * _MOST_CANCELLATION < scale:
            return self._afresh(members)
        measure, diameter, count = self._measure(members), 0.0, _FEWEST_ROWS
        while len(unsure := xp.flatnonzero(reaches > diameter)):
            places = unsure[self._largest(reaches[unsure], count)].astype(np.int32)
            reaches[places] = found = measure(places).max(axis=1)
            diameter, count = max(diameter, float(found.max())), min(2 * count, _block_rows(m))
        return Group(members, diameter, notes)

    def _afresh(self, members: Array) -> Group:
        xp, m, measure = self._xp, len(members), self._measure(members)
        sums, reaches, places, step = xp.empty(m), xp.empty(m), xp.arange(m, dtype=np.int32), _block_rows(m)
        for start in range(0, m, step):
            block = measure(places[start : start + step])
            sums[start : start + step], reaches[start : start + step] = block.sum(axis=1), block.max(axis=1)
        return Group(members, float(reaches.max()), _Notes(sums, reaches, float(sums.max())))

    def _measure(self, members: Array) -> Measure:
        if (metric := self._metric) is None:
            return lambda places: self._x[members[places][:, None], members].astype(np.float64, copy=False)
        rows = self._x.take(members, axis=0)
        return lambda places: self._backend.pairwise.matrix(rows.take(places, axis=0), rows, metric, np.float64)

    def _largest(self, values: Array, count: int) -> Array:
        """Return the places of up to `count` of the largest values."""
        if not 0 < count < len(values):
            return self._xp.arange(min(count, len(values)))
        return self._xp.argpartition(values, len(values) - count)[-count:]


def _block_rows(m: int) -> int:
    return max(_FEWEST_ROWS, _BLOCK_VALUES // m)
