"""Choosing seeds greedily from a pool of rows, given only each one's nearest others."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backends.numpy.runtime.jit import inline, kernel
from gpuclust.backends.protocol import Array

_BAR_STEP = 0.9  # Each seed gains at least this share of what the best one would.


class Reach(NamedTuple):
    """For each row, the rows that list it and would gain by it, with their squared distances. As in CSR."""

    starts: Array
    rows: Array
    sums: Array


def greedy_seeds(neighbors: Array, sums: Array, costs: Array, weights: Array, count: int, floor: float) -> Array:
    """Return up to `count` rows, each lowering `weights @ costs` by about as much as any could, until that is `floor`.

    `costs` are the squared distances to the seeds so far, and `sums` those to each row's `neighbors`. This is the
    greedy method with a falling threshold (Badanidiyuru and Vondrák, 2014), which needs no heap.
    """
    n = len(costs)
    reach = Reach(np.zeros(n + 2, np.int64), np.empty(sums.size, np.int32), np.empty(sums.size))
    _invert(neighbors, sums, costs, reach)
    chosen, gains, queue = np.empty(count, np.int32), np.full(n, np.inf), np.empty(n, np.int32)
    room = math.fsum((weights * costs).tolist()) - floor
    return chosen[: _choose(reach, costs.copy(), weights, room, gains, queue, np.full(n, -1, np.int32), chosen)]


@kernel
def _invert(neighbors: Array, sums: Array, costs: Array, reach: Reach) -> None:
    n, k = neighbors.shape
    for row in range(n):
        for i in range(k):
            reach.starts[neighbors[row, i] + 2] += sums[row, i] < costs[row]
    for row in range(n):
        reach.starts[row + 2] += reach.starts[row + 1]
    for row in range(n):
        for i in range(k):
            if sums[row, i] < costs[row]:
                place = reach.starts[neighbors[row, i] + 1]
                reach.rows[place] = row
                reach.sums[place] = sums[row, i]
                reach.starts[neighbors[row, i] + 1] += 1


@kernel
def _choose(
    reach: Reach, costs: Array, weights: Array, room: float, gains: Array, queue: Array, visitors: Array, chosen: Array
) -> int:
    """Gains only fall, so a stale one that is under the bar need not be worked out again."""
    count, bar = 0, np.inf
    while bar > 0:
        highest = 0.0
        for row in range(len(costs)):
            if gains[row] >= bar:
                gains[row] = _gain(reach, costs, weights, row)
            if gains[row] >= bar:
                room -= _add_seed(reach, costs, weights, row, queue, visitors)
                chosen[count] = row
                gains[row] = 0
                count += 1
                if count == len(chosen) or room <= 0:
                    return count
            highest = max(highest, gains[row])
        bar = _BAR_STEP * highest
    return count


@inline
def _gain(reach: Reach, costs: Array, weights: Array, seed: int) -> float:
    gain = 0.0
    for place in range(reach.starts[seed], reach.starts[seed + 1]):
        row = reach.rows[place]
        gain += weights[row] * max(costs[row] - reach.sums[place], 0.0)
    return gain


@inline
def _add_seed(reach: Reach, costs: Array, weights: Array, seed: int, queue: Array, visitors: Array) -> float:
    """Lower the costs, and return the gain.

    A group may have more rows than list the seed, and must not get a second one. So the search goes on from each row
    that gained, breadth first: the length of a path bounds the distance from above.
    """
    gain = weights[seed] * costs[seed]
    costs[seed] = 0
    queue[0] = visitors[seed] = seed
    done, length = 0, 1
    while done < length:
        via = queue[done]
        done += 1
        for place in range(reach.starts[via], reach.starts[via + 1]):
            row = reach.rows[place]
            cost = reach.sums[place] + costs[via] + 2 * math.sqrt(reach.sums[place]) * math.sqrt(costs[via])
            if cost < costs[row]:
                gain += weights[row] * (costs[row] - cost)
                costs[row] = cost
                if visitors[row] != seed:
                    visitors[row] = seed
                    queue[length] = row
                    length += 1
    return gain
