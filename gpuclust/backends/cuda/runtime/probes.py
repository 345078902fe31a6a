"""Checking a kernel's answers before its first use. No one can test every card and every compiler."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuclust.backends.protocol import Array, BackendUnavailableError
from gpuclust.backends.protocol.metric import SQEUCLIDEAN, Core


class ProbeData:
    """The inputs and checks of a `launch.Probe`. Its dtype, metric and features suit the variant, going by its name."""

    def __init__(self, xp: Any, variant: str) -> None:
        self.xp = xp
        self.variant = variant
        self.dtype: type = np.float64 if "double" in variant else np.float32
        self.metric = SQEUCLIDEAN._replace(core=Core.ABSOLUTE) if variant.startswith("general") else SQEUCLIDEAN
        if variant.startswith("narrow4") or variant.endswith("true>"):
            self.features = 3
        elif variant.startswith("narrow16") or variant.endswith("false>"):
            self.features = 9
        else:
            self.features = 70

    def rows(self, n: int, d: int | None = None) -> NDArray[Any]:
        """Return host rows of small integers. Their sums are exact in any order, and often tie."""
        d = d or self.features
        return np.random.default_rng([n, d]).integers(-3, 4, (n, d)).astype(self.dtype)

    def sums(self, x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.float64]:
        """Return the metric's sum for each pair."""
        gaps = abs(x[:, None].astype(np.float64) - y)
        return (gaps**2 if self.metric == SQEUCLIDEAN else gaps).sum(axis=2)

    def upload(self, values: Any, dtype: Any = None) -> Array:
        return self.xp.asarray(np.asarray(values, dtype, order="C"))

    def expect(self, what: str, found: Any, wanted: Any, tolerance: float = 0) -> None:
        found = self.xp.asnumpy(found)
        if found.shape != np.shape(wanted) or not np.allclose(found, wanted, rtol=tolerance, atol=0):
            raise BackendUnavailableError(f"It failed a self-test: its {what} differ from the CPU's.")
