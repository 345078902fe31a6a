"""Escaping the local optima of k-means, by moving centres from where they are least needed to where they are missed.

Lloyd's algorithm often ends with two centres in one cluster, and one centre between two others. A *move* merges
two clusters and splits a third. Both halves have exact prices that need no search of the rows: a merge adds
w_a w_b / (w_a + w_b) |c_a − c_b|² to the inertia, and a split takes away the same expression of its two parts.
Moves that promise a gain are tried together, Lloyd's algorithm settles the result, and it is kept if it is better.
The idea is that of I-k-means−+ (Ismkhan, 2018) and breathing k-means (Fritzke, 2020).
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.backends.protocol.fixed_point import FixedPoint
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from gpuclust.execution.rows import Chunk, Rows
from gpuclust.progress import Report, silent
from gpuclust.prototype.far_groups import far_group
from gpuclust.prototype.lloyd import Solution, labels_at, lloyd

# Neighbours close in on the gap that a merge leaves, so it costs less than its price. A split that gains this share
# of the price is worth a try. On data with no structure, splits gain a tenth to a third.
_HOPEFUL_SHARE = 0.45
# A try takes as long as many rounds. It must promise this share of a cluster's mean error, or (since in many
# dimensions most of the error is noise) hold a split that gains many times its price.
_LEAST_PROMISE, _BARGAIN = 0.125, 4
_SPLITTING_ROUNDS = 3
# Splits are only proposals, which Lloyd's algorithm judges on all the rows. So large clusters are split on about
# this many of their rows, or this many for each feature.
_SPLITTING_ROWS, _SPLITTING_ROWS_A_FEATURE = 1500, 10
_PAIRS_AT_ONCE = 2**20
_FAR = 48  # Times the mean error. Among a billion rows of one normal feature, the largest error is about 40 times.


class Merges(NamedTuple):
    """For each cluster, the one that it merges with most cheaply."""

    partners: Array
    prices: Array


class Splits(NamedTuple):
    """Clusters in falling order of gain, each with the centres of its two parts."""

    clusters: Array
    gains: Array
    parts: Array


class Move(NamedTuple):
    freed: int  # This cluster joins `partner`, and its centre goes to a part of `Splits.clusters[split]`.
    partner: int
    split: int
    gain: float
    price: float


def refined(
    rows: Rows, solution: Solution, max_iter: int, tol: float, rng: np.random.Generator, report: Report = silent
) -> Solution:
    """Return a converged solution with no more inertia, where no move that was tried helps."""
    k = len(solution.centers)
    for step in range(k if solution.converged and k > 1 else 0):
        report("Refining", step, k)
        trials = (lloyd(rows, start, max_iter, tol) for start in _starts(rows, solution, rng))
        better = next((t for t in trials if t.converged and t.inertia < solution.inertia * (1 - 1e-4 / k)), None)
        if better is None:
            break
        solution = better
    return solution


def with_far_groups(rows: Rows, solution: Solution, rng: np.random.Generator) -> Solution:
    """Give far groups their centres, at one round of Lloyd's algorithm each. With none, return `solution` itself."""
    for _ in range(len(solution.centers)):
        start = _onto_far_group(rows, solution, rng)
        if start is None or (trial := lloyd(rows, start, 1, 0.0)).inertia >= solution.inertia:
            break
        solution = trial
    return solution


def _starts(rows: Rows, solution: Solution, rng: np.random.Generator) -> Iterator[Array]:
    if len(solution.centers) > 2:
        yield from _moved_centers(rows, solution, rng)
    if (start := _onto_far_group(rows, solution, rng)) is not None:
        yield start


def _onto_far_group(rows: Rows, solution: Solution, rng: np.random.Generator) -> Array | None:
    """Return the centres with the least needed one moved to a far group, if there is a group that pays for that."""
    far = _FAR * solution.inertia / rows.n_rows
    if len(solution.centers) < 2 or solution.largest_error <= far:
        return None
    merges = cheapest_merges(rows, solution)
    price = merges.prices[freed := int(merges.prices.argmin())]
    if solution.errors.max() <= price or (group := far_group(rows, solution.centers, far, price, rng)) is None:
        return None
    centers = to_host(solution.centers).astype(np.float64)
    _merge(centers, solution.weights, freed, merges.partners[freed])
    centers[freed] = group.row
    return rows.as_centers(centers)


def _merge(centers: Array, weights: Array, freed: int, partner: int) -> None:
    if weights[freed] > 0:
        centers[partner] += (centers[freed] - centers[partner]) / (1 + weights[partner] / weights[freed])


def _moved_centers(rows: Rows, solution: Solution, rng: np.random.Generator) -> Iterator[Array]:
    """Yield starts to try: the moves that are sure to gain, then all the hopeful ones, then the best alone."""
    merges = cheapest_merges(rows, solution)
    # A split gains at most its cluster's error. So a good solution often ends here, without reading a row.
    worst = np.argsort(-solution.errors, kind="stable")[: max(2, len(solution.errors) // 4)]
    worst = worst[solution.errors[worst] > _HOPEFUL_SHARE * (cheapest := float(merges.prices.min()))]
    if not _worth_trying([Move(0, 0, 0, error, cheapest) for error in solution.errors[worst].tolist()], solution):
        return
    splits = split_clusters(rows, solution, worst, rng)
    moves = _pair_up(merges, splits)
    sure = [move for move in moves if move.gain > move.price]
    old, weights = to_host(solution.centers), solution.weights
    batches = [batch for batch in (sure, moves, moves[:1]) if _worth_trying(batch, solution)]
    for batch in dict.fromkeys(map(tuple, batches)):
        centers = old.astype(np.float64)
        for freed, partner, split, _, _ in batch:
            _merge(centers, weights, freed, partner)
            centers[[splits.clusters[split], freed]] = splits.parts[split]
        yield rows.as_centers(centers)


def _worth_trying(moves: list[Move], solution: Solution) -> bool:
    promise = sum(move.gain - _HOPEFUL_SHARE * move.price for move in moves)
    bargain = any(move.gain > _BARGAIN * move.price for move in moves)
    return promise > solution.inertia / len(solution.errors) * (0.02 if bargain else _LEAST_PROMISE)


def cheapest_merges(rows: Rows, solution: Solution) -> Merges:
    backend, k = rows.backend, len(solution.centers)
    centers = backend.asarray(to_host(solution.centers), np.float64)
    lightness = backend.asarray(1 / np.maximum(solution.weights, 1e-150))
    partners, prices, step = [], [], max(1, _PAIRS_AT_ONCE // k)
    for start in range(0, k, step):
        block = backend.pairwise.matrix(centers[start : start + step], centers, SQEUCLIDEAN, np.float64)
        block /= lightness[start : start + step, None] + lightness
        block.reshape(-1)[start :: k + 1] = np.inf  # No cluster merges with itself.
        partners.append(to_host(block.argmin(axis=1)))
        prices.append(to_host(block.min(axis=1)))
    return Merges(np.concatenate(partners), np.concatenate(prices))


def split_clusters(rows: Rows, solution: Solution, clusters: Array, rng: np.random.Generator) -> Splits:
    """Cut each of these clusters in two at random, and improve the cuts by a few rounds of 2-means."""
    backend, fixed, m, d = rows.backend, rows.fixed_point, len(clusters), rows.n_features
    slots = np.full(len(solution.centers), -1, np.int32)
    slots[clusters] = 2 * np.arange(m)  # The number of each one's first part.
    slots = backend.asarray(slots)
    # An odd stride is less likely to fall in step with the order of the rows.
    stride = rows.n_rows // (len(slots) * max(_SPLITTING_ROWS, _SPLITTING_ROWS_A_FEATURE * d)) | 1

    spreads = np.sqrt(solution.errors[clusters] / solution.weights[clusters] / d)
    offsets = rng.standard_normal((m, 1, d)) * spreads[:, None, None] * [[1], [-1]]
    parts = rows.as_centers((to_host(solution.centers)[clusters, None] + offsets).reshape(2 * m, d))
    for left in reversed(range(_SPLITTING_ROUNDS)):
        sums = rows.total(_sum_parts, solution.centers, slots, stride, parts, fixed, left > 0, any_order=True)
        parts = backend.centroids.means(sums, fixed, parts).centers

    parts = to_host(parts).astype(np.float64).reshape(m, 2, d)
    a, b = fixed.decode(to_host(sums[:, :, -1:]))[1].reshape(m, 2).T
    gains = solution.weights[clusters] * (a / (both := np.maximum(a + b, 1e-300))) * (b / both)
    gains *= np.square(parts[:, 0] - parts[:, 1]).sum(axis=1)
    order = np.argsort(-gains, kind="stable")
    return Splits(clusters[order], gains[order], parts[order])


def _pair_up(merges: Merges, splits: Splits) -> list[Move]:
    """Give the best split the cheapest merge, and so on while there is hope. No cluster takes part twice."""
    moves: list[Move] = []
    used: set[int] = set()
    partners, prices = merges.partners.tolist(), merges.prices.tolist()
    cheapest = deque(np.argsort(merges.prices, kind="stable").tolist())
    for split, (cluster, gain) in enumerate(zip(splits.clusters.tolist(), splits.gains.tolist(), strict=True)):
        if cluster in used:
            continue
        while cheapest and not used.isdisjoint({cheapest[0], partners[cheapest[0]]}):
            cheapest.popleft()
        for freed in cheapest:
            if prices[freed] >= gain / _HOPEFUL_SHARE:
                break
            involved = {cluster, freed, partners[freed]}
            if len(involved) == 3 and used.isdisjoint(involved):
                moves.append(Move(freed, partners[freed], split, gain, prices[freed]))
                used |= involved
                break
    return moves


# Steps that run on one chunk.


def _set_aside(chunk: Chunk, centers: Array, slots: Array, stride: int) -> tuple[Array, Array | None, Array]:
    """Of every `stride`-th row, copy out those whose cluster has a slot, with their weights and their first part."""
    first = -chunk.start % stride
    own = slots.take(labels_at(chunk, centers)[first::stride])
    (places,) = chunk.backend.xp.nonzero(own >= 0)
    chosen = places if stride == 1 else first + places * stride
    weights = None if chunk.weights is None else chunk.weights.take(chosen)
    return chunk.x.take(chosen, axis=0), weights, own.take(places)


def _sum_parts(
    chunk: Chunk, centers: Array, slots: Array, stride: int, parts: Array, fixed: FixedPoint, again: bool
) -> Array:
    backend = chunk.backend
    centers, slots, parts = map(backend.asarray, (centers, slots, parts))
    x, weights, first = aside = chunk.recall("aside", centers, slots) or _set_aside(chunk, centers, slots, stride)
    chunk.keep("aside", aside if again else None, centers, slots)
    if not len(first):
        return backend.xp.zeros((len(parts), fixed.limbs, x.shape[1] + 1), np.int64)
    to_first, to_second = (backend.pairwise.paired(x, parts, part, SQEUCLIDEAN) for part in (first, first + 1))
    return backend.centroids.sums_by_label(x, weights, first + (to_second < to_first), len(parts), fixed)
