"""How functions are compiled: lazily, without the GIL, and cached on disk.

- `@kernel` marks an entry point that Python calls. `parallel.parallel_kernel` marks one for all the cores.
- `@inline` and `@routine` mark functions that only compiled code calls. The first is pasted into its callers.
- The methods of a `NamedTuple` marked `@compiled` can be called from compiled code, and are inlined. That is how one
  loop serves many reductions at no cost: each class gets its own machine code.

Reference counting is off, because it would put atomic operations into inner loops. So compiled code cannot make
arrays or return new views: Python passes in outputs and scratch space.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import codegen, compiler, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import overload_method, register_jitable

from gpuclust.backends.numpy.runtime.caching import Cache, sources_of
from gpuclust.backends.numpy.runtime.interrupts import between_passes

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# A callee is compiled again for each type of integer that it is given, and a constant is a type of its own.
as_index: Any = np.int64


class _Part(codegen.JITCodeLibrary):
    """Code that only ever runs as part of a kernel. Numba would optimise and assemble it at each level of nesting."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Sets a copy aside for the callers.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # Which needs no machine code.


class _PartCompiler(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _Part(target.codegen(), "part"), *rest)


_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_PART = {**_OPTIONS, "pipeline_class": _PartCompiler}


def kernel(function: Function) -> Function:
    return entry_point(function, function)


def entry_point(entry: Function, function: Callable[..., Any]) -> Function:
    """Compile `entry`, and cache it as `function`, which it is or wraps."""
    if entry is not function:  # Numba names machine code by these, and finds it by that name alone.
        entry.__module__, entry.__qualname__ = function.__module__, f"{function.__qualname__}.entry"
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(entry)
    with contextlib.suppress(RuntimeError, OSError, ValueError):  # There is no folder for it: compile in each process.
        dispatcher._cache = Cache(function)
    dispatcher.compile = between_passes()(dispatcher.compile)
    return dispatcher


def inline(function: Function) -> Function:
    sources_of(function.__module__)
    return register_jitable(forceinline=True, **_PART)(function)


def routine(function: Function) -> Function:
    sources_of(function.__module__)
    return register_jitable(**_PART)(function)


def compiled(cls: Class) -> Class:
    sources_of(cls.__module__)
    _classes.append(cls)
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            _register_method(name, inspect.signature(member))
    return cls


_classes: list[type] = []
_methods: dict[str, inspect.Signature] = {}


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
    options = {"jit_options": {"forceinline": True, **_PART}, "strict": False}
    overload_method(types.BaseNamedTuple, f"gpuclust.{name}", **options)(look_up)


@infer_getattr
class _Methods(AttributeTemplate):
    """Numba gives a method to all named tuples or to none. So ours have names that no program can spell, and only
    our own classes are led to them."""

    key = types.BaseNamedTuple

    def generic_resolve(self, kind: Any, name: str) -> Any:
        cls = kind.instance_class
        ours = cls.__module__.startswith("gpuclust.") or issubclass(cls, tuple(_classes))
        if ours and name in _methods and name not in kind.fields:
            return self.context.resolve_getattr(kind, f"gpuclust.{name}")
        return None
