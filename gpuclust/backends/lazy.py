"""Attributes that are worked out at their first use."""

import functools
from contextlib import nullcontext
from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's has one lock for all instances. Fits would queue for it, and a fork could leave it held."""

        lock = property(lambda self: nullcontext(), lambda self, lock: None)
