"""How functions are compiled: lazily, without the GIL, and cached on disk.

- `@kernel` marks an entry point that Python calls. `parallel.parallel_kernel` marks one for all the cores.
- `@inline` and `@routine` mark functions that only compiled code calls. The first is pasted into its callers.
- The methods of a `NamedTuple` marked `@compiled` can be called from compiled code, and are inlined. That is how one
  loop serves many reductions at no cost: each class gets its own machine code.

Reference counting is off, because it would put atomic operations into inner loops. So compiled code cannot make
arrays or return new views: Python passes in outputs and scratch space.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import overload, overload_method, register_jitable

from gpuclust.backends.numpy.runtime import numba_internals
from gpuclust.backends.numpy.runtime.numba_internals import CALLEE_OPTIONS, KERNEL_OPTIONS
from gpuclust.backends.numpy.runtime.sources import source_digest
from gpuclust.backends.protocol import Array

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

_INLINE_OPTIONS = {**CALLEE_OPTIONS, "forceinline": True}

# A callee is compiled again for each type of integer that it is given, and a constant is a type of its own.
as_index: Any = np.int64


def read_only(array: Array) -> Array:
    """Return a read-only view. Numba would otherwise compile a kernel twice, for writable and read-only input."""
    if not array.flags.writeable:
        return array
    view = array.view()
    view.setflags(write=False)
    return view


def kernel(function: Function) -> Function:
    return entry_point(function, function)


def entry_point(entry: Function, function: Callable[..., Any]) -> Function:
    """Compile `entry`, and cache it as `function`, which it is or wraps."""
    if entry is not function:  # Numba names machine code by these, and finds it by that name alone.
        entry.__module__ = function.__module__
        entry.__qualname__ = f"{function.__qualname__}.entry"
    dispatcher = numba.njit(nogil=True, **KERNEL_OPTIONS)(entry)
    numba_internals.cache_on_disk(dispatcher, function)
    numba_internals.defer_interrupts(dispatcher)
    return dispatcher


def inline(function: Function) -> Function:
    source_digest(function.__module__)
    return register_jitable(**_INLINE_OPTIONS)(function)


def routine(function: Function) -> Function:
    source_digest(function.__module__)
    return register_jitable(**CALLEE_OPTIONS)(function)


def by_type(function: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorate a function that takes the types of `function`'s arguments, and returns the code to inline for them."""
    return overload(function, jit_options=_INLINE_OPTIONS, strict=False)


# Methods of named tuples. Numba gives a method to all named tuples or to none. So ours are registered under aliases
# that no program can spell, and only our own classes are led to those.

_classes: list[type] = []
_methods: dict[str, inspect.Signature] = {}


def compiled(cls: Class) -> Class:
    """Register the names of a class's methods. A subclass that only overrides methods needs no mark of its own."""
    source_digest(cls.__module__)
    _classes.append(cls)
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            _register_method(name, inspect.signature(member))
    return cls


def _register_method(name: str, signature: inspect.Signature) -> None:
    if name in _methods:
        if list(signature.parameters) != list(_methods[name].parameters):
            raise TypeError(f"Compiled methods named {name} must share the parameters {_methods[name]}.")
        return

    def look_up(self: Any, *args: Any) -> Any:
        return getattr(self.instance_class, name, None)

    _methods[name] = signature
    look_up.__signature__ = signature  # type: ignore[attr-defined]
    # Numba's strict check would compare annotations too, which classes need not share.
    overload_method(numba.types.BaseNamedTuple, f"gpuclust.{name}", jit_options=_INLINE_OPTIONS, strict=False)(look_up)


def _alias_of(kind: Any, name: str) -> str | None:
    cls = kind.instance_class
    is_ours = cls.__module__.startswith("gpuclust.") or issubclass(cls, tuple(_classes))
    return f"gpuclust.{name}" if is_ours and name in _methods and name not in kind.fields else None


numba_internals.redirect_attributes(_alias_of)
