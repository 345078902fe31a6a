"""What all estimators share."""

from __future__ import annotations

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from gpuclust.data.fitted import portable


class Estimator(BaseEstimator):
    """A scikit-learn estimator that pickles with host arrays, and so opens on a machine with no GPU or cluster."""

    def __getstate__(self) -> dict[str, Any]:
        return portable(super().__getstate__())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
