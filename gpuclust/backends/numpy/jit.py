"""How functions are compiled: lazily, without the GIL, and cached on disk.

- `@kernel` marks an entry point that Python calls.
- `@inline` and `@routine` mark functions that only compiled code calls. The first is pasted into its callers.
- The methods of a `NamedTuple` marked `@compiled` can be called from compiled code, and are inlined. That is how one
  loop serves many reductions at no cost: each class gets its own machine code.

Reference counting is off, because it would put atomic operations into inner loops. So compiled code cannot make
arrays or return new views: Python passes in outputs and scratch space.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import caching, codegen, compiler, types
from numba.extending import overload_method, register_jitable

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
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # No folder can be written: compile in each process.
        dispatcher._cache = _Cache(function)
    return dispatcher


def inline(function: Function) -> Function:
    return register_jitable(forceinline=True, **_PART)(function)


def routine(function: Function) -> Function:
    return register_jitable(**_PART)(function)


def compiled(cls: Class) -> Class:
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            _register_method(name, inspect.signature(member))
    return cls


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
    overload_method(types.BaseNamedTuple, name, jit_options={"forceinline": True, **_PART}, strict=False)(look_up)


class _LabelledFiles(caching.IndexDataCacheFile):
    """Each file of code says what it was compiled from, because the index can name the wrong one.

    Numba writes the index first, and reuses the files' names. A full disk then leaves an older version's code under
    the new index, and two processes that compile at once can leave each other's.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((self._version, self._source_stamp, key), data))

    def load(self, key: Any) -> Any:
        label, data = super().load(key) or (None, None)
        return data if label == (self._version, self._source_stamp, key) else None

    def _load_index(self) -> dict[Any, str]:
        with contextlib.suppress(Exception):  # It may be damaged, or name a class that has since moved.
            return super()._load_index()
        return {}


class _Cache(caching.FunctionCache):
    """Numba's cache, which also notices edits to the modules that a kernel imports, and survives a full disk."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = sorted(_stamp(module) for module in _imports(function.__module__, set()))
        self._cache_file = _LabelledFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class first sets up the whole compiler, which takes longer than all else at start-up.
        with contextlib.suppress(Exception):  # A damaged or outdated pickle can raise anything. Compile again.
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            with contextlib.suppress(OSError):
                super().save_overload(sig, data)
        except RuntimeError as error:
            # LLVM hands over its code in a callback. Ctrl-C lands there after a long wait, and ctypes drops it.
            if str(error).startswith("no compiled object yet"):
                raise KeyboardInterrupt from None
            raise


def _imports(module: str, found: set[str]) -> set[str]:
    """Add a module of this package to `found`, with all those that it takes names from."""
    if module.startswith("gpuclust.") and module not in found:
        found.add(module)
        for value in list(vars(sys.modules[module]).values()):
            _imports(value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or "", found)
    return found


@cache
def _stamp(module: str) -> tuple[int, int]:
    status = Path(inspect.getfile(sys.modules[module])).stat()
    return status.st_mtime_ns, status.st_size
