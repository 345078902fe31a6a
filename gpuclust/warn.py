"""Warnings that point at the user's own line."""

import inspect
import traceback
import warnings

_INNER_PACKAGES = ("gpuclust", "sklearn")  # scikit-learn's mixins stand between the user and `fit`.


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    level = 1
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _INNER_PACKAGES:
            break
        level += 1
    warnings.warn(message, category, stacklevel=level)
