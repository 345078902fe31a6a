"""How free memory is found, and files four times the size of a cap on it."""

import os
import subprocess
import sys

import numpy as np
import pytest

from gpuclust.backends.numpy.runtime import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

CAP = 2**26
TILE = 2**16
# The cap is on what the fits add to a process that has loaded its libraries and started its threads.
SCRIPT = f"""
import resource, sys, threading
import numpy as np, psutil, pytest
import gpuclust
from gpuclust import PCA, FuzzyCMeans, GaussianMixture, KMeans
from gpuclust.backends.blas import single_threaded_blas
from gpuclust.backends.numpy.runtime.parallel import parallel_map

def multiply(thread):
    both_begun.wait()
    while min(counts) < 10:
        square @ square
        counts[thread] += 1

def fits(x):
    kmeans = KMeans(4, random_state=0).fit(x)
    assert (kmeans.predict(x) == kmeans.labels_).all()
    start = kmeans.cluster_centers_[kmeans.labels_[:4]]
    fuzzy = FuzzyCMeans(4, init=start, tol=0.01).fit(x)
    given = dict(means_init=start, weights_init=[0.25] * 4, precisions_init=np.ones((4, 64)))
    mixture = GaussianMixture(4, covariance_type="diag", **given).fit(x)
    assert gpuclust.davies_bouldin_score(x, kmeans.labels_) < 0.6
    assert gpuclust.silhouette_score(x, kmeans.labels_, sample_size=500) > 0.6
    assert gpuclust.pairwise_distances_argmin_min(x, x[:2], metric="mahalanobis")[0][1::{TILE}].all()
    return start, fuzzy.cluster_centers_, mixture.covariances_, PCA(3).fit(x).components_

# OpenBLAS reserves 32 MiB, once, for each thread that is in it. A short fit may never have both there at once.
both_begun, counts, square = threading.Barrier(2), [0, 0], np.ones((600, 600))
with single_threaded_blas():
    parallel_map(multiply, range(2))
x = np.load(sys.argv[1], mmap_mode="r")
expected = fits(np.array(x[:{TILE}]))
limit = psutil.Process().memory_info().data + {CAP}
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
pytest.raises(MemoryError, np.array, x[: len(x) // 2])
found = fits(x)
assert found[0].tobytes() == expected[0].tobytes()
np.testing.assert_allclose(np.vstack(found), np.vstack(expected), atol=1e-4)
"""


def test_a_file_four_times_the_cap(tmp_path):
    """The file repeats one tile of rows, so the tile alone has the same answers."""
    rng = np.random.default_rng(0)
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (4 * CAP // 256, 64))
    x.reshape(-1, TILE, 64)[:] = rng.normal(size=(TILE, 64)) + 3 * rng.normal(size=(4, 64))[np.arange(TILE) % 4]
    words = [sys.executable, "-c", SCRIPT, tmp_path / "x.npy"]
    env = os.environ | {"OMP_NUM_THREADS": "2"}
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("own", "files", "free"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "9000"}, 8000),
        ("0::/", {"memory.max": "5000"}, 4000),
        ("5:cpu:/\n4:memory:/hidden/by/a/container", {"memory/memory.limit_in_bytes": "7000"}, 5000),
    ],
)
def test_the_limit_of_a_container_or_batch_job_counts(tmp_path, monkeypatch, own, files, free):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
        (tmp_path / name).with_name("memory.stat").write_text("anon 1000\nfile 3000\ntotal_rss 2000\n")
    (tmp_path / "own").write_text(own)
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUP", tmp_path / "own")
    assert memory.free() == free
