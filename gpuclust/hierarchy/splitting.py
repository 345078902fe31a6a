"""Top-down hierarchies: split the highest group until there are enough, by any rule."""

from __future__ import annotations

import heapq
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from gpuclust.backends import to_host
from gpuclust.backends.protocol import Array
from gpuclust.hierarchy.merging import Edges
from gpuclust.progress import Report


class Group(NamedTuple):
    members: Array  # Int32 rows, in rising order.
    height: float
    summary: Any  # Whatever else the rule keeps about the group.


class Split(NamedTuple):
    """Neither part is empty."""

    first: Group
    second: Group
    fork: Array = None  # The two centres between which the rows chose, if the rule has centres.


class Rule(Protocol):
    """A way to split groups. A group's split must not depend on when it is made, or beside which others."""

    xp: Any  # The array module of the groups' members.
    batch_size: int  # The most groups to split at once.

    def root(self) -> Group:
        """Return the group of all the rows."""

    def split(self, groups: list[Group]) -> list[Split]:
        """Split each of these groups of two or more rows."""


class Division(NamedTuple):
    """Group 0 holds all the rows, and split i makes groups 2i + 1 and 2i + 2."""

    edges: Edges
    splits: list[int]  # The group that each split took apart,
    forks: list[Array]  # and its `Split.fork`.
    leaves: dict[int, Group]  # The groups that are left, in the order of their first rows. Members are on the host.


@dataclass
class _Node:
    """A group, and its split once that is computed, which may be ahead of its turn."""

    group: Group
    children: tuple[_Node, ...] = ()
    fork: Array = None


_Heap: TypeAlias = list[tuple[float, int, _Node]]  # Minus the height, and the group's number: the highest comes first.


def divide(rule: Rule, most_groups: int, least_height: float, report: Report) -> Division:
    """Split the highest group until there are `most_groups`, or until all are lower than `least_height`."""
    leaves = {0: _Node(rule.root())}
    waiting: _Heap = []
    _push(waiting, 0, leaves[0])
    splits: list[int] = []
    heights: list[float] = []
    forks: list[Array] = []
    while waiting and len(leaves) < most_groups:
        _, number, node = waiting[0]
        if node.group.height < least_height:
            break
        if not node.children:
            _compute_splits(rule, _likely_next(waiting, most_groups - len(leaves), least_height, rule.batch_size))
        heapq.heappop(waiting)
        del leaves[number]
        for child_number, child in enumerate(node.children, 2 * len(splits) + 1):
            leaves[child_number] = child
            _push(waiting, child_number, child)
        splits.append(number)
        heights.append(node.group.height)
        forks.append(node.fork)
        report("Splitting", len(leaves), most_groups)

    groups = _on_host(rule, {number: node.group for number, node in leaves.items()})
    lowest_first = [groups[number] for _, number, _ in sorted(waiting, reverse=True)]
    parts = [*map(_edges_within, lowest_first), _edges_of_splits(splits, heights, groups)]
    edges = Edges(*map(np.concatenate, zip(*parts, strict=True)))
    return Division(edges, splits, forks, groups)


def halves(members: Array) -> tuple[Array, Array]:
    """Split equal rows, for which no rule has a preference."""
    return members[: len(members) // 2], members[len(members) // 2 :]


def _push(heap: _Heap, number: int, node: _Node) -> None:
    if len(node.group.members) > 1:
        heapq.heappush(heap, (-node.group.height, number, node))


def _likely_next(waiting: _Heap, splits_left: int, least_height: float, batch_size: int) -> list[_Node]:
    """Return the highest group, and the others with no split yet that will probably get their turn.

    Splitting a group about halves the square of its height. So one of height H takes about (H / h)² splits before all
    its parts are lower than h, though never as many as it has rows. A wrong guess costs only time.
    """
    ahead = waiting.copy()
    spare_numbers = itertools.count(2**32)  # For groups whose parents have not had their turn.
    batch: list[_Node] = []
    squared_heights = 0.0
    most_splits = 0
    while ahead and len(batch) < batch_size:
        _, _, node = heapq.heappop(ahead)
        height = node.group.height
        crowded_out = most_splits >= splits_left and squared_heights >= splits_left * height * height
        if height < least_height or crowded_out:
            break
        if node.children:
            splits_left -= 1
            for child in node.children:
                _push(ahead, next(spare_numbers), child)
        else:
            batch.append(node)
            squared_heights += height * height
            most_splits += len(node.group.members) - 1
    return batch


def _compute_splits(rule: Rule, nodes: list[_Node]) -> None:
    for node, (first, second, fork) in zip(nodes, rule.split([node.group for node in nodes]), strict=True):
        # Only rounding can make a part higher than the whole.
        parts = (part._replace(height=min(part.height, node.group.height)) for part in (first, second))
        node.children = tuple(map(_Node, parts))
        node.fork = fork


def _on_host(rule: Rule, groups: dict[int, Group]) -> dict[int, Group]:
    """Fetch all the groups' members in one copy, and order the groups by their first rows."""
    members = to_host(rule.xp.concatenate([group.members for group in groups.values()]))
    fetched = {}
    start = 0
    for number, group in groups.items():
        fetched[number] = group._replace(members=members[start : start + len(group.members)])
        start += len(group.members)
    return dict(sorted(fetched.items(), key=lambda pair: pair[1].members[0]))


def _edges_of_splits(splits: list[int], heights: list[float], leaves: dict[int, Group]) -> Edges:
    """Undo the splits, from the last to the first. Each joins the first rows of its two parts."""
    first_rows = np.empty(2 * len(splits) + 1, np.int32)
    for number, leaf in leaves.items():
        first_rows[number] = leaf.members[0]
    for i in reversed(range(len(splits))):
        first_rows[splits[i]] = min(first_rows[2 * i + 1], first_rows[2 * i + 2])
    return Edges(first_rows[1::2][::-1], first_rows[2::2][::-1], np.array(heights[::-1]))


def _edges_within(leaf: Group) -> Edges:
    """Join the rows of a group that was not split, all at its height. A balanced tree keeps dendrograms shallow."""
    rows = leaf.members
    n_levels = (len(rows) - 1).bit_length()
    steps = [2**level for level in range(n_levels)]
    a = np.concatenate([rows[: -step : 2 * step] for step in steps])
    b = np.concatenate([rows[step :: 2 * step] for step in steps])
    return Edges(a, b, np.full(len(a), leaf.height))
