"""Machine code on disk. It is used only if it is whole, and was compiled from the source that is now loaded."""

from __future__ import annotations

import pickle
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba.core import caching, serialize, types

from gpuclust.backends.blas import can_map

_ROOM_TO_LOAD, _ROOM_TO_COMPILE = 2**23, 2**25
_IMPORT = re.compile(r"^from (gpuclust[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class Cache(caching.FunctionCache):
    """Numba's cache, which looks only at the kernel's own file, trusts what it reads, and fails on a full disk."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp(), sources_of(function.__module__)
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the code, or None for Numba to compile it."""
        _require(_ROOM_TO_LOAD)
        # The base class first sets up the whole compiler, which takes longer than all else at start-up.
        with suppress(Exception):  # A damaged or outdated pickle can raise anything. Compile again.
            if (code := self._load_overload(sig, target_context)) is not None:
                return code
        _require(_ROOM_TO_COMPILE)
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


def _require(n_bytes: int) -> None:
    """LLVM ends the process if it is refused memory."""
    if not can_map(n_bytes):
        raise MemoryError(f"Preparing a kernel needs {n_bytes / 1e6:.0f} MB, which is not free. Raise the limit.")


class _CheckedFiles(caching.IndexDataCacheFile):
    """Each file of code has a checksum, and says what it was compiled from, because the index can name the wrong one.

    Numba writes the index first, and reuses the files' names. A full disk then leaves an older version's code under
    the new index, and two processes that compile at once can leave each other's.
    """

    def save(self, key: Any, data: Any) -> None:
        content = serialize.dumps((self._label(key), data))
        super().save(key, (sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        checksum, content = super().load(key) or (None, b"")
        if checksum != sha256(content).digest():
            return None
        label, data = pickle.loads(content)
        return data if label == self._label(key) else None

    def _label(self, key: Any) -> tuple[Any, ...]:
        """The arguments bring code of their own, from modules that the kernel's need not import."""
        signature = key[0]
        modules = sorted({cls.__module__ for cls in _classes_in(signature)})
        return self._version, self._source_stamp, key, [sources_of(module) for module in modules]

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):  # It may be damaged, or name a class that has since moved.
            return {key: name for key, name in super()._load_index().items() if Path(self._data_path(name)).is_file()}
        return {}


@cache
def sources_of(module: str) -> bytes:
    """Return a digest of a module's source, and that of all the package's modules which it rests on.

    Call it while the module is imported. By the first compilation, its file may have been edited.
    """
    found, waiting = {}, [module]
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name], imports = _read(name)
            waiting += imports
    return sha256(b"".join(sorted(found.values()))).digest()


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """Return a digest of the source, and the modules of the package that it imports."""
    source, loaded = b"", sys.modules.get(module)
    with suppress(AttributeError, OSError):  # It was typed in, and has no file.
        source = loaded.__loader__.get_data(loaded.__file__)  # type: ignore[union-attr]
    imports = []
    for origin, names in _IMPORT.findall(source.decode(errors="ignore")):
        for name in re.findall(r"\w+", names):
            imports.append(f"{origin}.{name}" if f"{origin}.{name}" in sys.modules else origin)
    return sha256(source).digest(), imports


def _classes_in(kinds: Iterable[Any]) -> Iterator[type]:
    for kind in kinds:
        if isinstance(kind, types.BaseNamedTuple):
            yield from (cls for cls in kind.instance_class.__mro__ if hasattr(cls, "_fields"))
        if isinstance(kind, types.BaseTuple):
            yield from _classes_in(kind.types)
