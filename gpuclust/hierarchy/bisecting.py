"""Splitting by 2-means. A group's height is √(2 × its sum of squared errors), which for two rows is their distance."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.backend import Backend
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.hierarchy.splitting import Group, halves
from gpuclust.prototype.far_groups import far_group
from gpuclust.prototype.seeding.plusplus import plusplus_rows

_MAX_ITER, _TOL = 300, 1e-4  # As in `KMeans`.
_SAMPLE = 512
_MOST_UNSEEN = 0.25  # A sample that lacks over this share of the rows' variance has missed some far ones.
_FAR = 4  # Times the mean error.


class Notes(NamedTuple):
    mean: Array  # Float64, on the host.
    inertia: float


class Bisecting:
    """The `Rule` for rows in memory. `forks` gains the two centres between which each split chose."""

    def __init__(self, rows: Rows, rng: np.random.Generator) -> None:
        self._rows, self._backend, self._x, self._rng = rows, rows.backend, rows.whole().x, rng
        self._dtype, self._center_dtype = rows.dtype, rows.center_dtype
        self.forks: list[Array] = []

    def whole(self) -> Group:
        rows, members = self._rows, self._backend.xp.arange(len(self._x), dtype=np.int32)
        return _group(members, to_host(rows.means), float(rows.variances.sum()) * rows.n_rows)

    def split(self, group: Group) -> tuple[Group, Group]:
        members, (mean, inertia), n = group.members, group.notes, len(group.members)
        centers = self._start(group)
        if (centers[0] == centers[1]).all():
            self.forks.append(centers)
            second = halves(self._backend.xp, group)
            return _group(members[~second], mean, 0.0), _group(members[second], mean, 0.0)

        sides = self._backend.centroids.sides(self._x, members, mean, group.height)
        variance = inertia / (n * len(mean))
        total, size = sides.update(centers)
        for _ in range(_MAX_ITER):
            moved = self._rounded(mean + total / np.array([[size - n], [size]]))  # About the mean, the two sums cancel.
            shift, gap = (moved - centers).ravel(), moved[1] - moved[0]
            if shift @ shift <= _TOL * min(variance, gap @ gap):  # One far row can make the variance huge.
                break
            new_total, new_size = sides.update(moved)
            if not 0 < new_size < n:  # The rows are so close that rounding the centres has emptied a side.
                sides.update(centers)
                break
            centers, total, size = moved, new_total, new_size
        self.forks.append(centers)

        (sums, squares), sizes, second = sides.moments(centers), np.array([n - size, size]), sides.second
        means, inertias = centers + sums / sizes[:, None], np.maximum(squares - (sums * sums).sum(axis=1) / sizes, 0)
        first, other = (members.take(self._backend.xp.flatnonzero(side)) for side in (~second, second))
        return _group(first, means[0], inertias[0]), _group(other, means[1], inertias[1])

    def _start(self, group: Group) -> Array:
        """Return two centres, as a rule by k-means++ on a sample. They are equal only if all the rows are."""
        members, (mean, inertia) = group.members, group.notes
        if len(members) > _SAMPLE:
            drawn = members.take(self._backend.asarray(self._rng.integers(len(members), size=_SAMPLE)))
            sample = self._x.take(drawn, axis=0)
            unseen = inertia - np.square(to_host(sample) - mean).sum() * len(members) / _SAMPLE
            if unseen > _MOST_UNSEEN * inertia and (row := self._far_row(group, unseen / 2)) is not None:
                return self._rounded(np.stack([mean, row]))
            centers = self._seeds(sample)
            if (centers[0] != centers[1]).any():
                return centers
        return self._seeds(self._x.take(members, axis=0))

    def _far_row(self, group: Group, least_gain: float) -> Array | None:
        rows = Rows([Chunk(self._backend, self._x.take(group.members, axis=0), None)], self._rows.extent, self._dtype)
        center, far = rows.as_centers(group.notes.mean[None]), _FAR * group.notes.inertia / rows.n_rows
        found = far_group(rows, center, far, least_gain, self._rng)
        return None if found is None else found.row

    def _seeds(self, x: Array) -> Array:
        chunk = Chunk(self._backend, x, None)
        return self._rounded(to_host(chunk.x[plusplus_rows(chunk, 2, self._rng)]))

    def _rounded(self, centers: Array) -> Array:
        return centers.astype(self._dtype, copy=False).astype(self._center_dtype, copy=False)


def descend(backend: Backend, x: Array, forks: Array, splits: list[int], leaves: list[int]) -> Array:
    """Label rows by sending each one, at every split, to the nearer centre. The arguments follow `Division`."""
    xp = backend.xp
    labels, waiting = xp.empty(len(x), np.intp), {0: xp.arange(len(x), dtype=np.int32)}
    for i, number in enumerate(splits):
        if len(members := waiting.pop(number, ())):
            rows = x if len(members) == len(x) else x.take(members, axis=0)
            second = backend.pairwise.argmin(rows, forks[i], SQEUCLIDEAN) == 1
            waiting[2 * i + 1], waiting[2 * i + 2] = members[~second], members[second]
    for label, number in enumerate(leaves):
        if number in waiting:
            labels[waiting[number]] = label
    return labels


def _group(members: Array, mean: Array, inertia: float) -> Group:
    return Group(members, math.sqrt(2 * inertia), Notes(mean, float(inertia)))
