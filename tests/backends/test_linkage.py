"""The searches behind the hierarchies, on rows where their filters are left in doubt."""

import numpy as np
import pytest

from gpuclust.backends.protocol.linkage import Method
from gpuclust.backends.protocol.metric import SQEUCLIDEAN
from tests.samples import KINDS, sample


@pytest.mark.parametrize("d", [3, 6, 24])
@pytest.mark.parametrize("kind", ["normal", "far_groups", "outlier", "lattice"])
def test_nearest_clusters(backend, kind, d):
    n = 150
    rng = np.random.default_rng(d)
    anchors = sample(kind, n, d)
    sizes = rng.choice([1.0, 2, 4, 4096], n)
    offsets = rng.integers(-1, 2, (n, d)) * np.spacing(anchors) * (kind == "far_groups") / 4
    queries = np.flatnonzero(rng.random(n) < 0.6).astype(np.int32)
    gaps = (anchors[queries, None] - anchors) + (offsets[queries, None] - offsets)
    ward = np.square(gaps).sum(axis=2) * (2 * (sizes[queries, None] * sizes) / (sizes[queries, None] + sizes))
    ward[np.arange(len(queries)), queries] = np.inf

    everyone = backend.xp.arange(n, dtype=np.int32)
    clusters = backend.linkage.clusters_from_rows(
        backend.asarray(anchors), everyone, backend.asarray(sizes), Method.WARD
    )
    storage = backend.asarray(np.concatenate([anchors, np.zeros((1, d)), offsets[::-1]]))
    offset_rows = backend.asarray(2 * n - np.arange(n, dtype=np.int32))
    clusters.centers = clusters.centers._replace(anchors=storage[:n], offsets=storage, offset_rows=offset_rows)

    nearest, least = map(backend.to_host, clusters.search(backend.asarray(queries)))
    np.testing.assert_allclose(least, ward.min(axis=1), rtol=1e-13)
    if kind != "outlier":  # From the outlier, float64 cannot rank the rest.
        tie_order = queries[:, None] ^ np.arange(n)
        np.testing.assert_array_equal(nearest, np.lexsort((tie_order, ward))[:, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_sides_are_the_nearest_centres(backend, kind, dtype):
    rng = np.random.default_rng(len(kind))
    x = sample(kind, 400, rng.choice([1, 3, 16]), dtype)
    members = np.flatnonzero(rng.random(len(x)) < 0.8).astype(np.int32)
    rows = x[members].astype(np.float64)
    pivot = rows.mean(axis=0)
    sides = backend.centroids.sides(backend.asarray(x), backend.asarray(members), pivot, np.linalg.norm(rows - pivot))
    for centers in x[:2], x[[7, 7]], x[4:6]:
        total, size = sides.update(centers)
        labels = backend.to_host(backend.pairwise.argmin(*map(backend.asarray, (x[members], centers)), SQEUCLIDEAN))
        np.testing.assert_array_equal(backend.to_host(sides.second), labels == 1)
        assert size == labels.sum()
        np.testing.assert_allclose(total, (rows - pivot)[labels == 1].sum(axis=0), atol=1e-11 * abs(rows - pivot).max())
    gaps = [rows[labels == side] - centers[side] for side in range(2)]
    sums, squares = sides.moments(centers)
    np.testing.assert_allclose(sums, [gap.sum(axis=0) for gap in gaps], atol=1e-11 * abs(rows - pivot).max())
    np.testing.assert_allclose(squares, [np.square(gap).sum() for gap in gaps], rtol=1e-12)
