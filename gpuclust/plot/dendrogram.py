"""The top of a hierarchy."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpuclust.plot.style import checked_names, new_axes, shortened
from gpuclust.plot.tree import Tree

_MOST_NAMED = 60


def dendrogram(
    Z: Any,
    *,
    n_clusters: int | None = None,
    distance: float | None = None,
    leaves: int = 30,
    names: Iterable[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the top of a hierarchy, with its branches coloured by the clusters of a `cut`.

    Without `n_clusters` or `distance`, the cut is at 0.7 of the greatest height.

    Parameters
    ----------
    Z : array of shape (n − 1, 4), or a fitted model
        A linkage matrix, or a model with a `linkage_`.
    n_clusters : int or None
        Cut into this many clusters.
    distance : float or None
        Or else cut at this height.
    leaves : int
        The most subtrees to show, unless `n_clusters` needs more. A subtree shows its number of rows in brackets.
    names : iterable of length n, or None
        What a leaf of one row shows. None is the row's number.
    ax : Axes or None
        Where to draw. None makes a new figure.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    tree = Tree(Z, leaves, n_clusters, distance)
    listed = checked_names(names, len(tree.matrix) + 1, "names")
    count = len(tree.leaves)
    ax = new_axes(ax)
    positions = np.arange(count)
    tree.draw(ax, positions)
    shown = list(zip(tree.leaves, tree.sizes, strict=True)) if count <= _MOST_NAMED else []
    ticks = [shortened(listed[leaf]) if size == 1 else f"({size:,})" for leaf, size in shown]
    crowded = count * max(map(len, ticks), default=0) > 40
    style: dict[str, Any] = {"rotation": 90, "size": 8 if count <= 40 else 6} if crowded else {}
    ax.set_xticks(positions[: len(ticks)], ticks, parse_math=False, **style)
    ax.tick_params(axis="x", length=0)
    ax.spines["bottom"].set_visible(False)
    truncated = f"{len(listed):,} rows in {count:,} subtrees" if count < len(listed) else ""
    ax.set(xlim=(-0.7, count - 0.3), ylabel="height of the merge", xlabel=truncated)
    return ax
