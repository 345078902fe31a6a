"""Choosing the number of clusters for k-means."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuclust.backends import falls_back, to_host
from gpuclust.backends.protocol import Array
from gpuclust.data.arrays import as_rows, training_rows
from gpuclust.data.job import Job
from gpuclust.data.parameters import check_count, check_flag, check_generator, check_n_clusters
from gpuclust.data.rows import Rows
from gpuclust.decomposition.axes import by_products
from gpuclust.progress import progress
from gpuclust.prototype.kmeans import KMeans
from gpuclust.prototype.lloyd import Solution, nearest_labels
from gpuclust.quality.judge import Fit, Judge
from gpuclust.quality.series import Series
from gpuclust.warn import warn

_REFERENCE_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Elbow:
    """What `elbow` found. The arrays are NumPy's, with one entry for each k."""

    ks: Array
    inertia: Array  # Over all the rows. It never rises.
    silhouette: Array  # NaN where there is none: at k = 1, at k = n, and past the number of distinct rows.
    silhouette_rows: int  # How many rows that was measured on,
    sampled: bool  # and whether they were only a sample.
    best_k: int
    runner_up: int | None
    structured: bool  # Whether the best k scores clearly above structureless data of the same spread.
    model: KMeans  # Fitted at `best_k`.

    def __str__(self) -> str:
        def scored(k: int) -> str:
            value = self.silhouette[np.searchsorted(self.ks, k)]
            return f"{k}" if math.isnan(value) else f"{k} (silhouette {value:.3f})"

        text = "" if self.structured else "The data shows no cluster structure. "
        text += f"Best k: {scored(self.best_k)}."
        text += "" if self.runner_up is None else f" Runner-up: {scored(self.runner_up)}."
        return text + (f" Silhouettes are from a sample of {self.silhouette_rows:,} rows." if self.sampled else "")


@falls_back
def elbow(
    X: Any,
    ks: Iterable[int] = range(1, 11),
    *,
    sample_size: int | None = 2000,
    random_state: Any = None,
    verbose: bool = False,
) -> Elbow:
    """Fit k-means to all the rows at each k, and choose among them.

    The best k has the highest silhouette, measured on `sample_size` rows (None for all), but is no smaller than a k at
    which every cluster stands clear of the others. Data with no structure gets a warning, and a `best_k` of 1 if that
    is among `ks`.

    >>> rows = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0, 0], [20, 0], [0, 20]], 100, axis=0)
    >>> elbow(rows, range(1, 8), random_state=0).best_k
    3
    """
    x = as_rows(X)
    chosen_ks, rng, n = _check_ks(ks, len(x)), check_generator(random_state), len(x)
    size = n if sample_size is None else min(n, check_count(sample_size, "sample_size", chosen_ks[-1] + 1))
    job = Job(x, 10.0 * x.size * sum(chosen_ks))
    rows = Rows.place(job, x)
    picked = job.move(np.arange(n) if size == n else np.sort(rng.choice(n, size, replace=False)))
    sample = rows if size == n else Rows.place(job, rows.whole().x[picked])
    series, judge = Series(rows, sample, rng), Judge(job, sample.whole().x, picked)
    with progress(check_flag(verbose, "verbose")) as report:
        found = {len(fit.solution.centers): fit for fit in judge.each(series.rough_fits(chosen_ks, report))}
    fits = {k: found[k] for k in chosen_ks}

    polished: set[int] = set()
    # Only the winner is carried on to full convergence, and that may change the ranking.
    while (best := _best(fits)) and best not in polished:
        polished.add(best)
        fits[best] = judge.one(solution := series.polished(fits[best].solution))
        for k in chosen_ks[chosen_ks.index(best) + 1 :]:
            if (solution := series.no_worse(solution, fits[k].solution)) is not fits[k].solution:
                fits[k] = judge.one(solution)

    structured = best is not None and _beats_chance(job, sample, fits[best], rng)
    if not structured:
        warn(f"The data shows no cluster structure at k up to {chosen_ks[-1]}.")
    if best is None or (chosen_ks[0] == 1 and not structured):
        best = chosen_ks[0]
    return Elbow(
        ks=np.array(chosen_ks),
        inertia=np.array([fit.solution.inertia for fit in fits.values()]),
        silhouette=np.array([fit.silhouette for fit in fits.values()]),
        silhouette_rows=size,
        sampled=size < n,
        best_k=best,
        runner_up=_best(fits, other_than=best),
        structured=structured,
        model=_model(job, X, rows, fits[best].solution),
    )


def _check_ks(ks: Any, n_rows: int) -> list[int]:
    if not isinstance(ks, Iterable) or isinstance(ks, str):
        raise ValueError(f"ks must be the numbers of clusters to try, such as range(1, 11); got {ks!r}.")
    chosen = sorted({check_n_clusters(k, n_rows, "k") for k in ks})
    if not chosen or chosen[-1] < 2:
        raise ValueError(f"ks must hold a k of at least 2; got {chosen}.")
    return chosen


def _best(fits: dict[int, Fit], other_than: int | None = None) -> int | None:
    """Return the k with the highest silhouette, if any has one.

    That alone would merge two clear clusters whenever a third lies much farther off. So a k whose clusters all stand
    apart rules out every smaller one.
    """
    ks = [k for k, fit in fits.items() if k != other_than and not math.isnan(fit.silhouette)]
    least = max((k for k in ks if fits[k].apart), default=0)
    return max((k for k in ks if k >= least), key=lambda k: fits[k].silhouette, default=None)


def _beats_chance(job: Job, sample: Rows, fit: Fit, rng: np.random.Generator) -> bool:
    """Compare with a uniform box of the same principal variances, the null model of the gap statistic."""
    k = len(fit.solution.centers)
    n = min(sample.n_rows, max(_REFERENCE_ROWS, 2 * k))
    if fit.silhouette > 0.9 or (fit.apart and n >= 500):  # No box scores that high.
        return True
    squares = by_products(sample, min(sample.n_rows, sample.n_features), sample.center_dtype).squares
    sides = np.sqrt(squares / (squares[0] or 1.0)) + 1e-6
    rows = Rows.place(job, (rng.random((n, len(sides))) * sides).astype(np.float32))
    (solution,) = Series(rows, rows, rng).rough_fits([k])
    chance = Judge(job, rows.whole().x).one(solution).silhouette
    return fit.silhouette > chance * (1.05 + 1.5 / math.sqrt(n))


def _model(job: Job, X: Any, rows: Rows, solution: Solution) -> KMeans:
    """Return a fitted estimator that would start from this solution if it were fitted again."""
    centers = solution.centers.astype(rows.dtype)
    model = KMeans(len(centers), init=to_host(centers).copy())
    training_rows(model, X)
    model.cluster_centers_ = job.deliver(centers)
    model.labels_ = job.deliver(nearest_labels(rows, solution.centers))
    model.inertia_, model.n_iter_, model.backend_ = solution.inertia, solution.n_iter, job.backend.name
    return model
