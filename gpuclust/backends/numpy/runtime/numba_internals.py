"""Every use of Numba's private parts. Check each before raising the cap on its version in `pyproject.toml`.

- `caching.FunctionCache`, `caching.IndexDataCacheFile`, `serialize` and a dispatcher's `_cache`: `cache=True` looks
  only at the kernel's own file, trusts what it reads, fails on a full disk, and sets up the compiler to load code.
- A dispatcher's `compile`: no public hook surrounds both compiling and loading, where Ctrl-C must wait.
- `codegen.JITCodeLibrary` and `compiler.Compiler`: Numba would optimise and assemble a callee again at each level of
  nesting, which multiplies the time to compile.
- The options `_nrt` and `no_cfunc_wrapper`: reference counting puts atomic operations into inner loops, and nothing
  calls the C wrapper.
- `templates.AttributeTemplate`: `overload_method` alone would give our methods to the user's named tuples too.
- `parallel._get_num_threads`: `numba.get_num_threads` starts Numba's own threads, and takes a lock that forks share.
- `_getvalue` and `call_conv`: for an array on the stack, and for calling a kernel again from inside itself.

The other files keep to `numba.extending`, `numba.types`, `numba.config`, the event API, llvmlite, and the `cgutils` and
context calls with which intrinsics are written. `tests/backends/numpy/test_numba_internals.py` checks that.
"""

from __future__ import annotations

import math
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import types
from numba.core import caching, codegen, compiler, serialize
from numba.core.typing import templates

from gpuclust.backends.blas import can_map
from gpuclust.backends.numpy.runtime.interrupts import between_passes
from gpuclust.backends.numpy.runtime.sources import argument_digests, source_digest

_BYTES_TO_LOAD = 2**23
_BYTES_TO_COMPILE = 2**25


# Compiling


class _CalleeLibrary(codegen.JITCodeLibrary):
    """Code that only ever runs as part of a kernel, and so needs no machine code of its own."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Sets a copy aside for the callers.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _CalleeCompiler(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _CalleeLibrary(target.codegen(), "callee"), *rest)


KERNEL_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
CALLEE_OPTIONS = {**KERNEL_OPTIONS, "pipeline_class": _CalleeCompiler}


def defer_interrupts(dispatcher: Any) -> None:
    dispatcher.compile = between_passes()(dispatcher.compile)


def redirect_attributes(alias_of: Callable[[Any, str], str | None]) -> None:
    """Have compiled code look up a named tuple's attribute as `alias_of(tuple_type, name)`, where that is not None."""

    @templates.infer_getattr
    class Redirection(templates.AttributeTemplate):
        key = types.BaseNamedTuple

        def generic_resolve(self, kind: Any, name: str) -> Any:
            alias = alias_of(kind, name)
            return alias and self.context.resolve_getattr(kind, alias)


# The disk cache


def cache_on_disk(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Keep the dispatcher's machine code under the name of `function`."""
    with suppress(RuntimeError, OSError, ValueError):  # There is no folder for it: compile in each process.
        dispatcher._cache = Cache(function)


class Cache(caching.FunctionCache):
    """Machine code is used only if it is whole, and was compiled from the source that is loaded."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp(), source_digest(function.__module__)
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the code, or None for Numba to compile it."""
        _require_memory(_BYTES_TO_LOAD)
        # The base class first sets up the whole compiler, which takes longer than all else at start-up.
        with suppress(Exception):  # A damaged or outdated pickle can raise anything. Compile again.
            if (code := self._load_overload(sig, target_context)) is not None:
                return code
        _require_memory(_BYTES_TO_COMPILE)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            with suppress(OSError):
                super().save_overload(sig, data)
        except RuntimeError as error:
            # LLVM hands over its code in a callback. Ctrl-C lands there after a long wait, and ctypes drops it.
            if str(error).startswith("no compiled object yet"):
                raise KeyboardInterrupt from None
            raise


def _require_memory(n_bytes: int) -> None:
    """LLVM ends the process if it is refused memory."""
    if not can_map(n_bytes):
        raise MemoryError(f"Preparing a kernel needs {n_bytes / 1e6:.0f} MB, which is not free. Raise the limit.")


class _CheckedFiles(caching.IndexDataCacheFile):
    """Each file of code has a checksum, and says what it was compiled from, because the index can name the wrong one.

    Numba writes the index first, and reuses the files' names. A full disk then leaves an older version's code under
    the new index, and two processes that compile at once can leave each other's.
    """

    def save(self, key: Any, data: Any) -> None:
        content = serialize.dumps((self._provenance(key), data))
        super().save(key, (sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        checksum, content = super().load(key) or (None, b"")
        if checksum != sha256(content).digest():
            return None
        provenance, data = pickle.loads(content)
        return data if provenance == self._provenance(key) else None

    def _provenance(self, key: Any) -> tuple[Any, ...]:
        return self._version, self._source_stamp, key, argument_digests(signature=key[0])

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):  # It may be damaged, or name a class that has since moved.
            return {key: name for key, name in super()._load_index().items() if Path(self._data_path(name)).is_file()}
        return {}


# Threads


def thread_limit() -> float:
    """Return what the user gave to `numba.set_num_threads`, or infinity."""
    parallel: Any = sys.modules.get("numba.np.ufunc.parallel")
    threads = parallel._get_num_threads() if hasattr(parallel, "_get_num_threads") else 0
    return threads if threads and threads < parallel.NUM_THREADS else math.inf


# For intrinsics


def array_over(context: Any, builder: Any, kind: Any, data: Any, size: int) -> Any:
    """Return a flat array of the type `kind`, over memory that it does not own."""
    array = context.make_array(kind)(context, builder)
    length = context.get_constant(types.intp, size)
    itemsize = context.get_constant(types.intp, kind.dtype.bitwidth // 8)
    context.populate_array(array, data=data, shape=[length], strides=[itemsize], itemsize=itemsize, meminfo=None)
    return array._getvalue()


def n_hidden_arguments(context: Any, function: Any) -> int:
    """Return how many arguments of its own Numba puts before those that an LLVM function has in Python."""
    return len(function.args) - len(context.call_conv.get_arguments(function))
