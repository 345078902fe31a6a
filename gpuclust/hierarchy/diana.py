"""Divisive analysis (Kaufman and Rousseeuw, 1990), in linear memory. A group's height is its diameter.

The backend computes distances, a block at a time. Each move of a row depends on the last, so the host makes the moves.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust import tuning
from gpuclust.backends.blocks import blocks
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.hierarchy.splitting import Group, Split, halves
from gpuclust.inputs.placed import Distances

_BLOCK_VALUES = 2**22  # Distances in hand at once.
_MOST_CANCELLATION = 8  # Sums that have shrunk by more than this factor are added up afresh,
_ALWAYS_AFRESH = 16  # and so are those of a group with no more rows than this.

DistancesFrom = Callable[[Array], Array]
"""Takes places in a group, and returns the float64 distances from those rows to all of the group's, on the backend."""


class _Remoteness(NamedTuple):
    """What is known of each row's distances within its group. The arrays are on the host."""

    sums: Array
    farthest: Array  # A bound above the largest.
    scale: float  # The largest of the sums when they were last added up.


class Diana:
    """The `Rule` that splits off the most remote rows."""

    xp: Any = np
    batch_size = 1

    def __init__(self, distances: Distances) -> None:
        self._backend = distances.job.backend
        self._distances = distances.as_dtype(np.float64)

    def root(self) -> Group:
        return self._afresh(np.arange(self._distances.shape[0], dtype=np.int32))

    def split(self, groups: list[Group]) -> list[Split]:
        return [self._split(group) for group in groups]

    def _split(self, group: Group) -> Split:
        members = group.members
        if group.height == 0 or len(members) == 2:
            first, second = halves(members)
            return Split(Group(second, 0.0, None), Group(first, 0.0, None))

        sums, farthest, scale = group.summary
        left, to_splinter = self._splinter_group(members, sums)
        splinter = _Remoteness(to_splinter[left], farthest[left], float(to_splinter[left].max()))
        rest = _Remoteness((sums - to_splinter)[~left], farthest[~left], scale)
        return Split(self._part(members[left], splinter), self._part(members[~left], rest))

    def _splinter_group(self, members: Array, sums: Array) -> tuple[Array, Array]:
        """Return the mask of the rows that leave, and each row's sum of distances to them.

        The most remote row leaves first. A row's *gain* is positive if it is nearer, on average, to those that have
        left than to the others that stay. The row of greatest gain leaves next, for as long as that gain is positive.
        """
        m = len(members)
        prefetcher = _Prefetcher(self._backend, self._within(members))
        sums = sums.copy()
        to_splinter = np.zeros(m)
        gains = sums
        mover = int(gains.argmax())
        for n_left in range(1, m):
            to_splinter += prefetcher.distances_from(mover, gains)
            sums[mover] = -np.inf  # So is its gain from here on.
            n_others = m - n_left - 1
            gains = (sums - to_splinter) * n_left - to_splinter * n_others  # The means' difference, times both counts.
            mover = int(gains.argmax())
            if gains[mover] <= 0:
                break
        return sums == -np.inf, to_splinter

    def _part(self, members: Array, known: _Remoteness) -> Group:
        """Find a part's diameter. A row whose bound is no more than the diameter so far need not be measured."""
        m = len(members)
        if m == 1:
            return Group(members, 0.0, None)
        if m <= _ALWAYS_AFRESH or known.sums.max() * _MOST_CANCELLATION < known.scale:
            return self._afresh(members)
        distances = self._within(members)
        diameter = 0.0
        count = tuning.DIANA_FEWEST_ROWS
        while len(unsure := np.flatnonzero(known.farthest > diameter)):
            places = unsure[_largest(known.farthest[unsure], count)]
            known.farthest[places] = self._backend.to_host(distances(places).max(axis=1))
            diameter = max(diameter, float(known.farthest[places].max()))
            count = min(2 * count, _block_rows(m))
        return Group(members, diameter, known)

    def _afresh(self, members: Array) -> Group:
        backend = self._backend
        m = len(members)
        distances = self._within(members)
        by_row = backend.xp.empty((2, m))
        for part in blocks(m, _block_rows(m)):
            block = distances(np.arange(part.start, part.stop))
            by_row[0, part] = block.sum(axis=1)
            by_row[1, part] = block.max(axis=1)
        sums, farthest = backend.to_host(by_row)
        return Group(members, float(farthest.max()), _Remoteness(sums, farthest, float(sums.max())))

    def _within(self, members: Array) -> DistancesFrom:
        move = self._backend.asarray
        within = self._distances.among(move(members))
        return lambda places: within.between(move(places), None).matrix(np.float64)


class _Prefetcher:
    """The next rows to leave are mostly those of greatest gain so far. This fetches their distances in one block."""

    def __init__(self, backend: Backend, distances: DistancesFrom) -> None:
        self._backend = backend
        self._distances = distances
        self._fetched: dict[int, Array] = {}
        self._n_used = 0

    def distances_from(self, place: int, gains: Array) -> Array:
        """Return the distances, on the host, from the row at `place`, which has the greatest of the gains."""
        if place not in self._fetched:
            most = min(tuning.DIANA_MOST_CANDIDATES, _block_rows(len(gains)))
            count = min(tuning.DIANA_FEWEST_ROWS + 2 * self._n_used, most)
            places = np.append(place, _largest(gains, count - 1))  # Ties could leave it out of the largest.
            self._fetched.clear()
            self._fetched.update(zip(places.tolist(), self._backend.to_host(self._distances(places)), strict=True))
            self._n_used = 0
        self._n_used += 1
        return self._fetched[place]


def _largest(values: Array, count: int) -> Array:
    """Return the places of up to `count` of the largest values."""
    if count >= len(values):
        return np.arange(len(values))
    return np.argpartition(values, len(values) - count)[-count:]


def _block_rows(m: int) -> int:
    return max(tuning.DIANA_FEWEST_ROWS, _BLOCK_VALUES // m)
