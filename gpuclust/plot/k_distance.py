"""The sorted distances to the k-th nearest row, from which DBSCAN's eps is read."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from gpuclust.backends import to_host
from gpuclust.inputs.arrays import as_floats
from gpuclust.inputs.parameters import check_number
from gpuclust.neighbors.search import k_distances
from gpuclust.plot.style import INK, colors_of, legend_beside, new_axes

_STYLES = "-", "--", "-.", ":"
_MOST_POINTS = 4000
_LONG_TAIL = 15  # Past this many medians, a linear axis would flatten the part that matters.


def k_distance(
    X: Any,
    k: int | Iterable[int] = (4, 8, 16),
    *,
    eps: float | None = None,
    metric: str = "euclidean",
    ax: Axes | None = None,
    **parameters: Any,
) -> Axes:
    """Draw the sorted distances to the k-th nearest row, from which DBSCAN's eps is read.

    Parameters
    ----------
    X : array of shape (n, d) or (n,)
        The rows. With a single `k`, it may be the distances from `k_distances` or `suggest_eps`, which saves the
        search.
    k : int or iterable of int
        Each gets a curve.
    eps : float or None
        A level to mark. Rows under it are core points of DBSCAN with `min_samples = k + 1`.
    metric : str
        As for `pairwise_distances`.
    ax : Axes or None
        Where to draw. None makes a new figure.
    **parameters
        The metric's, as for `pairwise_distances`.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    ks = list(k) if isinstance(k, Iterable) else [k]
    level = None if eps is None else check_number(eps, "eps")
    if len(ks) == 1 and np.ndim(X) == 1:
        distances = to_host(as_floats(X, "X"))[:, None]
        if not len(distances) or not (distances >= 0).all():
            raise ValueError("A one-dimensional X must hold k-distances, none of them negative or NaN.")
    else:
        distances = to_host(k_distances(X, ks, metric=metric, **parameters))
    n = len(distances)
    ax = new_axes(ax)
    ranks = np.rint(np.linspace(0, n - 1, min(n, _MOST_POINTS))).astype(int)
    curves = np.array([np.sort(column)[ranks] for column in distances.T])

    lines = []
    names = [f"k = {one}" for one in ks]
    for i, (curve, color) in enumerate(zip(curves, colors_of(np.arange(len(ks))), strict=True)):
        lines += ax.plot((ranks + 1) / n, curve, _STYLES[i % len(_STYLES)], color=color)
    if level is not None:
        lines.append(ax.axhline(level, color=INK, linewidth=1))
        names.append(f"eps = {level:.3g}")
    usual = curves[np.isfinite(curves) & (curves > 0)]
    if len(usual) and usual.max() > _LONG_TAIL * np.median(usual):
        ax.set_yscale("log", nonpositive="mask")
    else:
        ax.set_ylim(bottom=0)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="share of the rows", ylabel="distance to the k-th nearest row")
    legend_beside(ax, lines, names)
    return ax
