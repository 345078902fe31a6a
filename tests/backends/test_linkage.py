"""The searches behind the hierarchies, on rows where their filters are left in doubt."""

import numpy as np
import pytest

from gpuclust.backends.protocol.linkage import Method
from tests.samples import sample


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
