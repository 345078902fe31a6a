"""Data that is hard on a filter, and the reference sum to check it against."""

import numpy as np
import pytest

on_cuda = pytest.mark.parametrize("backend", ["emulator", "device"], indirect=True)
KINDS = ["normal", "shifted", "outlier", "tight groups", "ties", "mixed scales"]


def rows(kind, n, d, dtype=np.float32):
    rng = np.random.default_rng([n, d])
    x = rng.normal(size=(n, d))
    if kind == "shifted":
        x += 1e5
    elif kind == "outlier":
        x[-1] *= 1e9
    elif kind == "tight groups":
        x = x * 1e-2 + 1e3 * (np.arange(n) % 3)[:, None]
    elif kind == "ties":
        x = x.round() * 0.1
    elif kind == "mixed scales":
        x *= 10.0 ** rng.integers(-9, 9, (n, 1))
    return x.astype(dtype)


def reference(x, y):
    sums = np.zeros((len(x), len(y)))
    for a, b in zip(x.T.astype(np.float64), y.T.astype(np.float64), strict=True):
        sums += (a[:, None] - b) ** 2
    return sums
