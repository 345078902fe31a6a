"""Gaussian mixtures: iterations of EM from one start, default fits, and what a fitted model says of rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import mixture

import gpuclust
from bench import checks
from bench.benchmarks.decomposition import on_one_blas_thread
from bench.case import Case, Comparison, Run, Target
from bench.data import CITIES, DIAMONDS, MNIST, PHOTOGRAPH, Data, distinct_rows
from bench.machines import Feed, Machine

ITERATIONS = 10
REG_COVAR = 1e-3
CPU = Target("CPU mixtures, ten iterations", ratio=5)
DEFAULTS = Target("CPU mixtures, default fits", ratio=5)
FITTED = Target("CPU mixtures, fitted", ratio=5)
GPU = Target("GPU mixtures, ten iterations", ratio=5)
CPU_CASES = [
    (Data("blobs", 300, 2, "float64"), 3, "full"),
    (CITIES._replace(n=20_000), 16, "full"),
    (DIAMONDS._replace(n=20_000), 8, "full"),
    (Data("normals", 8_000, 32), 8, "full"),
    (Data("blobs", 3_000, 128), 8, "full"),
    (Data("outlier", 15_000, 16, "float64"), 12, "tied"),
    (Data("blobs", 8_000, 64), 16, "tied"),
    (PHOTOGRAPH._replace(n=40_000), 16, "diag"),
    (Data("normals", 10_000, 64, "float64"), 32, "diag"),
    (MNIST, 10, "diag"),
    (Data("normals", 100_000, 2), 4, "spherical"),
    (Data("blobs", 6_000, 128, "float64"), 64, "spherical"),
]
DEFAULT_CASES = [
    (Data("blobs", 300, 2, "float64"), 3, "full"),
    (Data("blobs", 20_000, 10, "float64"), 10, "full"),
    (Data("blobs", 40_000, 32), 20, "diag"),
]
FITTED_CASES = [(Data("blobs", 10_000, 8, "float64"), 5, "full"), (Data("blobs", 5_000, 256), 64, "diag")]
WIDE_FULL = Data("blobs", 3_000, 100, "float64"), 10, "full"
GPU_CASES = [
    (Data("normals", 10_000_000, 2), 8, "full"),
    (Data("blobs", 1_000_000, 32), 32, "full"),
    (Data("blobs", 1_000_000, 64), 64, "tied"),
    (PHOTOGRAPH, 64, "diag"),
    (Data("blobs", 500_000, 128), 1024, "diag"),
    (Data("normals", 2_000_000, 16), 32, "spherical"),
]


def cases(machine: Machine) -> Iterator[Case]:
    groups = [(CPU, iterations, CPU_CASES), (DEFAULTS, defaults, DEFAULT_CASES), (FITTED, densities, DEFAULT_CASES)]
    groups += [(FITTED, probabilities, FITTED_CASES), (FITTED, one_row, [*FITTED_CASES, WIDE_FULL])]
    for target, build, shapes in [(GPU, iterations, GPU_CASES)] if machine.gpu else groups:
        for full, k, kind in shapes:
            data = full.scaled(machine.scale)
            for place, resident in machine.places.items():
                name = f"{build.__name__}, {data}, k {k}, {kind}{place}"
                yield Case(name, target, partial(build, machine, data, k, kind, resident))


def iterations(machine: Machine, data: Data, k: int, kind: str, resident: bool) -> Comparison:
    """Every side answers with its last mean log density."""
    x = data.load(groups=k)
    means = x[distinct_rows(x, k)]
    feed = Feed(machine, x, resident)
    k, d = means.shape
    precision = 1 / np.median(np.square(x[checks.sample(data.n)] - means[0]).mean(axis=1))
    shape = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d), "diag": np.ones((k, d)), "spherical": np.ones(k)}
    start = {"weights_init": np.full(k, 1 / k), "means_init": means, "precisions_init": shape[kind] * precision}

    def fit(estimator: Any, rows: Any) -> float:
        given = {name: values.astype(rows.dtype) for name, values in start.items()}
        return (
            estimator(k, covariance_type=kind, tol=0, reg_covar=REG_COVAR, max_iter=ITERATIONS, **given)
            .fit(rows)
            .lower_bound_
        )

    peers: dict[str, Run]
    if machine.gpu:
        peers = {"PyTorch": lambda: pytorch(feed.tensor(), means, float(precision), kind)}
        expected = pytorch(feed.tensor().double(), means, float(precision), kind)
    else:
        peers = _thread_settings(partial(fit, mixture.GaussianMixture, x), kind in ("full", "tied"))
        expected = fit(mixture.GaussianMixture, x.astype("float64"))

    def check(bound: float, exact: bool) -> str | None:
        close = abs(bound - expected) <= d * (1e-4 if exact else checks.PEER_TOLERANCE)
        return None if close else f"mean log density {bound:.6g}, not {expected:.6g}"

    return Comparison(data.n, partial(fit, gpuclust.GaussianMixture, feed.array), peers, check)


def defaults(machine: Machine, data: Data, k: int, kind: str, resident: bool) -> Comparison:
    """Each side keeps its own defaults, so gpuclust goes on to an optimum where scikit-learn may stop short of one.

    The k-means start counts. gpuclust must reach scikit-learn's density, to within the tolerance of a fit.
    """
    x = data.load(groups=k)

    def fit(estimator: Any) -> float:
        return estimator(k, covariance_type=kind, random_state=0).fit(x).lower_bound_

    least = fit(mixture.GaussianMixture) - 2e-3

    def check(bound: float, exact: bool) -> str | None:
        return None if bound >= least else f"mean log density {bound:.6g}, under {least:.6g}"

    peers = _thread_settings(partial(fit, mixture.GaussianMixture), mixes_pools=True)
    return Comparison(data.n, partial(fit, gpuclust.GaussianMixture), peers, check)


def _thread_settings(fit: Run, mixes_pools: bool) -> dict[str, Run]:
    """Cholesky factors and the k-means start use other thread pools than NumPy's, and the pools slow each other."""
    peers = {"scikit-learn": fit}
    if mixes_pools:
        peers["scikit-learn, 1 BLAS thread"] = on_one_blas_thread(fit)
        peers["scikit-learn, 1 thread for SciPy"] = on_one_blas_thread(fit, "scipy.libs")
    return peers


def densities(machine: Machine, data: Data, k: int, kind: str, resident: bool) -> Comparison:
    return _fitted(data, k, kind, "score_samples", data.n)


def probabilities(machine: Machine, data: Data, k: int, kind: str, resident: bool) -> Comparison:
    return _fitted(data, k, kind, "predict_proba", data.n)


def one_row(machine: Machine, data: Data, k: int, kind: str, resident: bool) -> Comparison:
    return _fitted(data, k, kind, "predict", 1)


def _fitted(data: Data, k: int, kind: str, method: str, n: int) -> Comparison:
    """Both sides hold the same model, and apply it to the first n rows."""
    x = data.load(groups=k)
    ours = gpuclust.GaussianMixture(k, covariance_type=kind, random_state=0).fit(x)
    theirs = mixture.GaussianMixture()
    vars(theirs).update(vars(ours))
    expected = getattr(theirs, method)(x[:n].astype("float64"))

    lift = method == "predict_proba"  # Tiny probabilities are right only to within a share of 1.

    def check(found: NDArray, exact: bool) -> str | None:
        return checks.values(found + lift, expected + lift, "float32", exact)

    peers: dict[str, Run] = {"scikit-learn": partial(getattr(theirs, method), x[:n])}
    return Comparison(n, partial(getattr(ours, method), x[:n]), peers, check)


def pytorch(x: Any, start: NDArray, precision: float, kind: str) -> float:
    """EM in chunks, by matrix products."""
    import torch

    (n, d) = x.shape
    k = len(start)
    matrices = kind in ("full", "tied")
    means = torch.as_tensor(start, dtype=x.dtype, device=x.device)
    weights = x.new_full((k,), 1 / k)
    unit = torch.eye(d, dtype=x.dtype, device=x.device) if matrices else x.new_ones(d)
    covariances = (unit / precision).expand(1 if kind == "tied" else k, *unit.shape)
    for _ in range(ITERATIONS):
        factors = torch.linalg.inv(torch.linalg.cholesky(covariances)).mT if matrices else covariances.rsqrt()
        heights = weights.log() + (factors.diagonal(dim1=1, dim2=2) if matrices else factors).log().sum(dim=1)
        total = mass = first = second = x.new_zeros(())
        for rows in x.split(max(1, 2**28 // (k * d if kind == "full" else k))):
            if kind == "full":
                squares = ((rows - means[:, None]) @ factors).square_().sum(dim=2).T
            elif kind == "tied":
                squares = torch.cdist(rows @ factors[0], means @ factors[0]).square_()
            else:
                scales = factors.square()
                squares = torch.addmm((means.square() * scales).sum(dim=1), rows.square(), scales.T)
                squares.addmm_(rows, (means * scales).T, alpha=-2)
            logits = torch.add(heights, squares, alpha=-0.5)
            logs = logits.logsumexp(dim=1, keepdim=True)
            shares = logits.sub_(logs).exp_().T
            total = total + logs.sum()
            mass = mass + shares.sum(dim=1)
            first = first + shares @ rows
            if kind == "full":
                second = second + (shares[:, :, None] * rows).mT @ rows
            else:
                second = second + (rows.T @ rows if kind == "tied" else shares @ rows.square())
        counts = mass[:, None] + 1e-12
        weights = counts[:, 0] / n
        means = first / counts
        if kind == "full":
            covariances = second / counts[:, None] - means[:, :, None] * means[:, None]
        elif kind == "tied":
            covariances = ((second - means.T @ first) / n)[None]
        else:
            covariances = second / counts - means.square()
        if kind == "spherical":
            covariances = covariances.mean(dim=1, keepdim=True)
        covariances = covariances + REG_COVAR * unit
    return float(total) / n - d / 2 * np.log(2 * np.pi)
