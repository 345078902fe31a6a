"""What sets each cluster apart from the whole, in the file's own columns and units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuclust.tables import spool
from gpuclust.tables.features import Features

_MOST_TRAITS = 3
_LEAST_EFFECT = 0.25


@dataclass
class Trait:
    """A cluster's mean in one column; or, for text, the share of its rows that have the most telling `category`."""

    column: str
    value: float
    overall: float
    effect: float  # The gap between the two, in standard deviations of the whole.
    category: str | None = None

    def __str__(self) -> str:
        if self.category is not None:
            return f"{self.column} = {self.category or '(empty)'} ({self.value:.0%} vs {self.overall:.0%})"
        return f"{'high' if self.effect > 0 else 'low'} {self.column} ({number(self.value)} vs {number(self.overall)})"


def profiles(features: Features, labels: NDArray, clusters: list[int]) -> list[list[Trait]]:
    """Return, for each of these clusters, a trait for every feature column that has a value in it."""
    groups = _groups(labels, clusters)
    names = features.recipe.names
    means, overall, effects = _moments(features.values, groups, len(clusters) + 1)
    traits: list[list[Trait]] = [[] for _ in clusters]
    for column, (name, words) in enumerate(zip(names, features.recipe.categories, strict=True)):
        if words is not None:
            found = _categories(name, words, features.values[:, column].astype(np.intp), groups, len(clusters))
        else:
            pairs = zip(means[:-1, column].tolist(), effects[:-1, column].tolist(), strict=True)
            found = [Trait(name, mean, float(overall[column]), effect) for mean, effect in pairs]
        for own, trait in zip(traits, found, strict=True):
            own += [trait] * bool(np.isfinite(trait.value))
    return traits


def places(degrees: NDArray, labels: NDArray, clusters: list[int]) -> list[list[float]]:
    """Return the latitude and longitude of each cluster's middle. Plain means would fail across the date line."""
    groups = _groups(labels, clusters)
    sums = np.zeros((3, len(clusters) + 1))
    for rows in spool.row_blocks(degrees):
        latitude, longitude = np.radians(degrees[rows].T, dtype=np.float64)
        axes = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)
        sums += [np.bincount(groups[rows], axis, len(clusters) + 1) for axis in axes]
    x, y, z = sums[:, :-1]
    return np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).T.tolist()


def strongest(traits: list[Trait]) -> list[Trait]:
    ranked = sorted(traits, key=lambda trait: -abs(trait.effect))
    return [trait for trait in ranked[:_MOST_TRAITS] if abs(trait.effect) >= _LEAST_EFFECT]


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _groups(labels: NDArray, clusters: list[int]) -> NDArray:
    """Return each row's position in `clusters`. One more group takes all the other rows."""
    # The last entry is that of noise, −1.
    groups = np.full(max(int(labels.max()), *clusters) + 2, len(clusters), np.min_scalar_type(len(clusters)))
    groups[clusters] = np.arange(len(clusters))
    return groups[labels]


def _moments(values: NDArray, groups: NDArray, n_groups: int) -> tuple[NDArray, NDArray, NDArray]:
    """Return the groups' means, that of the whole, and the gaps in standard deviations, all without the empty cells."""
    from scipy.sparse import csc_array

    width = values.shape[1]
    sums = np.zeros((n_groups, width))
    counts = np.zeros((n_groups, width))
    squares = np.zeros(width)
    blocks = spool.row_blocks(values)
    # In these units no square overflows or vanishes, and about the pivot the squares keep their digits.
    peaks = np.fmax.reduce([np.fmax.reduce(np.abs(values[rows], dtype=np.float64, order="F")) for rows in blocks])
    unit = np.ldexp(0.5, np.frexp(np.nan_to_num(peaks))[1])
    pivot = np.nan_to_num(np.fmax.reduce(values[blocks[0]], dtype=np.float64)) / unit
    for rows in blocks:
        block = np.divide(values[rows], unit, order="C")
        own = groups[rows]
        block -= pivot
        members = csc_array((np.ones(len(own)), own, np.arange(len(own) + 1)), (n_groups, len(own)))
        counts += np.bincount(own, minlength=n_groups)[:, None]
        if (empty := ~np.isfinite(block)).any():
            block[empty] = 0
            counts -= members @ empty
        sums += members @ block
        squares += np.einsum("ij,ij->j", block, block)
    with np.errstate(invalid="ignore"):
        mean = sums.sum(axis=0) / counts.sum(axis=0)
        deviation = np.sqrt(np.maximum(squares / counts.sum(axis=0) - mean**2, 0))
        effects = (sums / counts - mean) / np.where(deviation > 0, deviation, 1)
        return (sums / counts + pivot) * unit, (mean + pivot) * unit, effects


def _categories(name: str, words: list[str], codes: NDArray, groups: NDArray, n_clusters: int) -> list[Trait]:
    width = max(len(words), int(codes.max()) + 1)  # New rows may have values that the fit never saw.
    counts = np.bincount(groups.astype(np.intp) * width + codes, minlength=(n_clusters + 1) * width).reshape(-1, width)
    overall = counts.sum(axis=0) / len(codes)
    traits = []
    for row in counts[:-1]:
        shares = row / max(row.sum(), 1)
        best = int((shares - overall)[: len(words)].argmax())
        share = float(shares[best])
        whole = float(overall[best])
        # No share varies by more than 0.5. Dividing by a rare value's own deviation would let a few rows speak.
        traits.append(Trait(name, share if row.any() else np.nan, whole, (share - whole) / 0.5, words[best]))
    return traits
