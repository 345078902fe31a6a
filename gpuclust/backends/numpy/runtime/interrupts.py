"""Ctrl-C while a kernel is compiled or loaded.

llvmlite hands a module over to LLVM in one call, and notes that in the next. An exception between the two has the
module freed twice, which ends the process. So the signal waits for the start of the compiler's next pass.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event


class _Deferral(event.Listener):
    def __init__(self, handler: Callable[..., Any]) -> None:
        self.handler = handler
        self.is_pending = False

    def note(self, number: int, frame: Any) -> None:
        self.is_pending = True

    def deliver(self) -> None:
        if self.is_pending and threading.current_thread() is threading.main_thread():
            self.is_pending = False
            self.handler(signal.SIGINT, None)

    def on_start(self, _: Any) -> None:
        self.deliver()

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def between_passes() -> Iterator[None]:
    """Let Ctrl-C be heard only between the compiler's passes, and at the end."""
    handler = signal.getsignal(signal.SIGINT)
    is_nested = isinstance(getattr(handler, "__self__", None), _Deferral)
    if threading.current_thread() is not threading.main_thread() or not callable(handler) or is_nested:
        yield
        return
    deferral = _Deferral(handler)
    signal.signal(signal.SIGINT, deferral.note)
    try:
        with event.install_listener("numba:run_pass", deferral):
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
        deferral.deliver()
