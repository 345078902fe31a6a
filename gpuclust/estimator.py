"""What all estimators share."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from gpuclust.execution.portable_state import portable
from gpuclust.execution.selection import falls_back


class Estimator(BaseEstimator):
    """A scikit-learn estimator whose public methods fall back to the CPU, and whose failed fits change nothing.

    It pickles with host arrays, and so opens on a machine with no GPU or cluster.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and not name.startswith("_"):
                setattr(cls, name, falls_back(_all_or_nothing(method) if "fit" in name.split("_") else method))
        super().__init_subclass__(**options)

    def __getstate__(self) -> dict[str, Any]:
        return portable(super().__getstate__())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _all_or_nothing(fit: Callable[..., Any]) -> Callable[..., Any]:
    """Put the attributes back if `fit` fails. So a fit may replace them as it goes, but never write into one."""

    @wraps(fit)
    def guarded(self: Estimator, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return guarded
