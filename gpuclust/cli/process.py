"""Settings for a process that is the command's own. On a small file nearly all of its time goes in importing."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader

_YOUNG_OBJECTS = 300_000  # Imports make about a million, and free none. Python's default searches them over and over.
_TURN = 2e-4  # Seconds for which the thread that imports may keep the one that reads waiting.
_ABSENT = ("pandas", "pyarrow")  # scikit-learn and DuckDB load them if they are installed, and do as well without.
_DEFERRED = ("scipy.stats",)  # Most of the time of importing scikit-learn, whose base classes call nothing there.


class _Sparing:
    """An import hook that spares the command half a second of libraries that it never uses."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name in _ABSENT:
            raise ModuleNotFoundError(f"The gpuclust command does not load {name}.", name=name)
        spec = PathFinder.find_spec(name, path) if name in _DEFERRED else None
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


def set_up(words: Sequence[str]) -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # Or the exit would search them all again.
    sys.setswitchinterval(_TURN)
    if not any(word.startswith("--scheduler") for word in words):  # Dask compares its packages with the workers'.
        sys.meta_path.insert(0, _Sparing())
    # Being told to end, like Ctrl-C, must remove the drafts and the copy of the input. `nohup` keeps its say.
    for number in signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
