"""Choosing seeds greedily from a pool of rows, given only each one's nearest neighbours."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.numpy.runtime.jit import inline, kernel
from gpuclust.backends.protocol import Array

_THRESHOLD_DECAY = 0.9  # Each seed gains at least this share of what the best one would.


class ReverseNeighbors(NamedTuple):
    """For each row, the rows that list it as a neighbour and would gain if it were a seed. As in CSR."""

    starts: Array
    rows: Array
    squared_distances: Array


class _BreadthFirstSearch(NamedTuple):
    """Scratch for a breadth-first search."""

    queue: Array
    visited_by: Array  # The last seed whose search queued each row.


def greedy_seeds(
    neighbors: Array, squared_distances: Array, costs: Array, weights: Array, count: int, target_cost: float
) -> Array:
    """Return up to `count` rows, each of which lowers `weights @ costs` by about as much as any could.

    It stops early once that total has fallen to `target_cost`. `costs` are the squared distances to the seeds so far,
    and `squared_distances` those to each row's `neighbors`. This is the greedy method with a falling threshold
    (Badanidiyuru and Vondrák, 2014), which needs no heap.
    """
    n = len(costs)
    reverse = ReverseNeighbors(np.zeros(n + 2, np.int64), np.empty(neighbors.size, np.int32), np.empty(neighbors.size))
    _reverse(neighbors, squared_distances, costs, reverse)

    wanted_gain = math.fsum((weights * costs).tolist()) - target_cost
    gains = np.full(n, np.inf)
    traversal = _BreadthFirstSearch(np.empty(n, np.int32), np.full(n, -1, np.int32))
    chosen = np.empty(count, np.int32)
    n_chosen = _choose(reverse, costs.copy(), weights, wanted_gain, gains, traversal, chosen)
    return chosen[:n_chosen]


@kernel
def _reverse(neighbors: Array, squared_distances: Array, costs: Array, reverse: ReverseNeighbors) -> None:
    """A counting sort. Row r is counted at `starts[r + 2]`, so that `starts[r + 1]` can serve as its cursor."""
    n, k = neighbors.shape
    starts = reverse.starts
    for row in range(n):
        for i in range(k):
            starts[neighbors[row, i] + 2] += squared_distances[row, i] < costs[row]
    for row in range(n):
        starts[row + 2] += starts[row + 1]
    for row in range(n):
        for i in range(k):
            if squared_distances[row, i] < costs[row]:
                place = starts[neighbors[row, i] + 1]
                reverse.rows[place] = row
                reverse.squared_distances[place] = squared_distances[row, i]
                starts[neighbors[row, i] + 1] += 1


@kernel
def _choose(
    reverse: ReverseNeighbors,
    costs: Array,
    weights: Array,
    wanted_gain: float,
    gains: Array,
    traversal: _BreadthFirstSearch,
    chosen: Array,
) -> int:
    """Gains only fall, so a stale one that is under the threshold need not be worked out again."""
    count = 0
    threshold = np.inf
    while threshold > 0:
        highest = 0.0
        for row in range(len(costs)):
            if gains[row] >= threshold:
                gains[row] = _gain(reverse, costs, weights, row)
            if gains[row] >= threshold:
                wanted_gain -= _add_seed(reverse, costs, weights, row, traversal)
                chosen[count] = row
                gains[row] = 0
                count += 1
                if count == len(chosen) or wanted_gain <= 0:
                    return count
            highest = max(highest, gains[row])
        threshold = _THRESHOLD_DECAY * highest
    return count


@inline
def _gain(reverse: ReverseNeighbors, costs: Array, weights: Array, seed: int) -> float:
    gain = 0.0
    for place in range(reverse.starts[seed], reverse.starts[seed + 1]):
        row = reverse.rows[place]
        gain += weights[row] * max(costs[row] - reverse.squared_distances[place], 0.0)
    return gain


@inline
def _add_seed(
    reverse: ReverseNeighbors, costs: Array, weights: Array, seed: int, traversal: _BreadthFirstSearch
) -> float:
    """Lower the costs, and return the gain.

    A group may have more rows than list the seed, and must not get a second one. So the search goes on from each row
    that gained, breadth first: the length of a path bounds the distance from above.
    """
    queue, visited_by = traversal
    gain = weights[seed] * costs[seed]
    costs[seed] = 0
    queue[0] = seed
    visited_by[seed] = seed
    head = 0
    tail = 1
    while head < tail:
        via = queue[head]
        head += 1
        for place in range(reverse.starts[via], reverse.starts[via + 1]):
            row = reverse.rows[place]
            edge = reverse.squared_distances[place]
            cost = edge + costs[via] + 2 * math.sqrt(edge) * math.sqrt(costs[via])  # The path's length, squared.
            if cost < costs[row]:
                gain += weights[row] * (costs[row] - cost)
                costs[row] = cost
                if visited_by[row] != seed:
                    visited_by[row] = seed
                    queue[tail] = row
                    tail += 1
    return gain
