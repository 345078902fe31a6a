"""K-means at one k after another, each started from the one before."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.execution.rows import Rows
from gpuclust.progress import Report, silent
from gpuclust.prototype.far_groups import far_group
from gpuclust.prototype.lloyd import Solution, errors_and_largest, lloyd, nearest_labels
from gpuclust.prototype.refine import cheapest_merges, refined, split_clusters
from gpuclust.prototype.seeding.plusplus import plusplus_rows

_MAX_ITER, _TOL = 300, 1e-4  # The defaults of `KMeans`.
_LEAST_GAIN = 2e-4  # A rough fit stops when a round takes about this share off the inertia.
_CLEAR_GAIN = 1.2  # A sample overrates the best of many splits, so one must gain this many times a merge's price.
_FAR = 4  # A row is far if its error is this many times the mean.


class _Split(NamedTuple):
    gain: float  # Infinite if the sample cannot tell.
    centers: Array | None
    far: bool = False  # Whether the old centres stay, and the last one lies on a far row.


class Series:
    """Fits of `rows`. Clusters are split on `sample`, which may be the rows themselves.

    A small, far group may be missing from a sample, and a cut through its cluster does not set it apart. So all the
    rows are searched for those.
    """

    def __init__(self, rows: Rows, sample: Rows, rng: np.random.Generator) -> None:
        self.rows, self.sample, self.rng = rows, sample, rng
        self.tol = _TOL * float(rows.variances.mean())

    def rough_fits(self, ks: Sequence[int], report: Report = silent) -> Iterator[Solution]:
        """Yield a fit for each of the rising `ks`, whose inertia is near its final value and never rises."""
        previous, split = None, _Split(math.inf, None)
        for done, k in enumerate(ks, 1):
            if previous is not None and split.centers is not None and len(split.centers) == k:
                solution = self._rough(split.centers, previous.inertia - split.gain)
            else:
                chunk = self.rows.whole()
                seeds = self.rows.as_centers(chunk.x[plusplus_rows(chunk, k, self.rng)])
                solution = self._rough(seeds, _as_they_stand(self.rows, seeds).inertia / 2)  # Means halve seeds' error.
            solution = solution if previous is None else self.no_worse(previous, solution)
            solution, split = self._with_far_groups(solution)
            found = solution
            # Refining reads many of the rows, so it waits until a split would pay for a merge.
            if k > 2 and split.gain > _CLEAR_GAIN * cheapest_merges(self.rows, solution).prices.min():
                solution = refined(self.rows, found, _MAX_ITER, self._rough_tol(k, found.inertia), self.rng)
                split = split if solution is found else self._best_addition(solution)
            report(f"k = {k}", done, len(ks))
            yield (previous := solution)

    def polished(self, solution: Solution) -> Solution:
        """Carry a rough fit on as far as `KMeans` would."""
        return refined(
            self.rows, lloyd(self.rows, solution.centers, _MAX_ITER, self.tol), _MAX_ITER, self.tol, self.rng
        )

    def no_worse(self, previous: Solution, solution: Solution) -> Solution:
        """Return `solution` if it beats a fit with fewer centres, and otherwise that fit with centres added."""
        if solution.inertia <= previous.inertia:
            return solution
        # Copies of a centre get no rows, so Lloyd's algorithm moves them to the farthest ones.
        picks = np.minimum(np.arange(len(solution.centers)), len(previous.centers) - 1)
        start = previous.centers[self.rows.backend.asarray(picks)]
        grown = lloyd(self.rows, start, _MAX_ITER, self.tol)
        # With nothing left to gain, rounding the means can still cost a last digit.
        return grown if grown.inertia <= previous.inertia else _as_they_stand(self.rows, start)

    def _rough(self, centers: Array, forecast: float) -> Solution:
        """Run Lloyd's algorithm to a tolerance that suits the inertia, of which there is only a forecast at first."""
        solution = lloyd(self.rows, centers, _MAX_ITER, self._rough_tol(len(centers), forecast), tighten=False)
        return self._rough(solution.centers, solution.inertia) if solution.inertia < forecast / 4 else solution

    def _rough_tol(self, k: int, inertia: float) -> float:
        # Moving centres of n / k rows by a total of `shift` gains about n / k × shift, and the next labels as much.
        return _LEAST_GAIN * max(inertia, 0.0) / self.rows.n_rows * k / 2

    def _with_far_groups(self, solution: Solution) -> tuple[Solution, _Split]:
        """Move centres to far groups while that pays for the merges. Return the result and its best addition."""
        while (split := self._best_addition(solution)).far and len(solution.centers) > 1:
            prices = cheapest_merges(self.rows, solution).prices
            if split.gain <= _CLEAR_GAIN * prices.min():
                break
            start = self.rows.as_centers(np.delete(to_host(split.centers), prices.argmin(), axis=0))
            if (moved := self._rough(start, solution.inertia - split.gain)).inertia >= solution.inertia:
                break
            solution = moved
        return solution, split

    def _best_addition(self, solution: Solution) -> _Split:
        split = self._best_split(solution)
        least_gain = 0.0 if split.centers is None else _CLEAR_GAIN * split.gain
        far = _FAR * solution.inertia / self.rows.n_rows
        if (group := far_group(self.rows, solution.centers, far, least_gain, self.rng)) is None:
            return split
        return _Split(group.gain, self.rows.as_centers(np.vstack([to_host(solution.centers), group.row])), far=True)

    def _best_split(self, solution: Solution) -> _Split:
        """Split the centre that the sample says will gain most, unless the sample misses rows that matter more."""
        trial = solution if self.sample is self.rows else _as_they_stand(self.sample, solution.centers)
        (clusters,) = np.nonzero(trial.errors > 0)
        if len(clusters):
            splits = split_clusters(self.sample, trial, clusters, self.rng)
            scales = solution.weights / np.maximum(trial.weights, 1)
            gains = splits.gains * scales[splits.clusters]
            if (solution.errors - 2 * trial.errors * scales).max() < gains[best := gains.argmax()]:
                kept = np.delete(to_host(solution.centers), splits.clusters[best], axis=0)
                return _Split(gains[best], self.rows.as_centers(np.concatenate([kept, splits.parts[best]])))
        return _Split(math.inf, None)


def _as_they_stand(rows: Rows, centers: Array) -> Solution:
    """Label the rows, and leave the centres where they are."""
    labels = nearest_labels(rows, centers)
    sizes = np.bincount(to_host(labels), minlength=len(centers)).astype(np.float64)
    errors, largest = errors_and_largest(rows, centers)
    return Solution(centers, labels, sizes, errors, 0, True, largest)
