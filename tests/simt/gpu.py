"""The state of the pretended GPU: its model, memory, streams and the traffic on its bus."""

import itertools
import threading
import weakref
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field

import numpy as np

SHARED_MEMORY_KIB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 120: 99}  # The most that one block can opt in to.
_clock = itertools.count(1)
_thread = threading.local()


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class StreamRace(Exception):
    """An array was used on one stream while another might still be working on it."""


class Stream:
    """Work runs at once. A stream only remembers how far it has been waited for, and how far it waits for others."""

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else id(self)
        self._non_blocking = non_blocking
        self._finished = 0
        self._follows = weakref.WeakKeyDictionary()
        self._copies = []  # When each unfinished one began, its host array, and the bytes that this held.
        self._downloads = []  # When each unfinished one began, its values, and where they are going.

    def synchronize(self):
        self.record().synchronize()

    def record(self):
        return Event(self, next(_clock))

    def wait_event(self, event):
        self._follows[event.stream] = event.time

    def _finish(self, time):
        self._finished = max(self._finished, time)
        while self._downloads and self._downloads[0][0] < time:
            _, data, out = self._downloads.pop(0)
            np.copyto(out, data, "no")
        while self._copies and self._copies[0][0] < time:
            _, source, held = self._copies.pop(0)
            if source.tobytes() != held:
                raise StreamRace("a host array was written while a copy from it might still be running")

    def __enter__(self):
        self._outer = get_current_stream()
        _thread.stream = self
        return self

    def __exit__(self, *exception):
        _thread.stream = self._outer


Stream.null = Stream(null=True)


@dataclass
class Event:
    stream: Stream
    time: int

    def synchronize(self):
        GPU.waits += 1
        self.stream._finish(self.time)


class PinnedMemory(bytearray):
    pass


def _check_pinned(owner):
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if not isinstance(owner, PinnedMemory):
        raise ValueError("an asynchronous copy needs pinned memory")


def note_download(data, out, stream):
    """Start a download that does not block the host. Until it is waited for, `out` reads as NaN or -1."""
    _check_pinned(out)
    out.view(np.uint8).fill(0xFF)
    stream._downloads.append((next(_clock), data, out))
    GPU.downloads.append(data.nbytes)
    return out


def note_copy(source, stream):
    """Count an upload that does not block the host. It overlaps with other work only if its source is pinned."""
    _check_pinned(source)
    stream._copies.append((next(_clock), source, source.tobytes()))
    GPU.uploads.append(source.nbytes)


def get_current_stream():
    return getattr(_thread, "stream", Stream.null)


@dataclass
class Allocation:
    size: int
    stream: Stream
    used_at: int = 0

    def use(self, ordered=False):
        """Note a use on the current stream. The null stream and blocking streams wait for one another."""
        last, now = self.stream, get_current_stream()
        implied = Stream.null in (last, now) and not (last._non_blocking or now._non_blocking)
        waited = max(last._finished, now._follows.get(last, 0)) > self.used_at
        if not (ordered or last is now or implied or waited):
            raise StreamRace("an array is used on a second stream with no wait for the first")
        self.stream = now
        self.used_at = next(_clock)


_allocations = {}


def allocation_of(data):
    """Return the record of the buffer under a NumPy array, charging a new buffer to the GPU's memory."""
    while isinstance(data.base, np.ndarray):
        data = data.base
    if id(data) not in _allocations:
        if GPU.used + data.nbytes > GPU.memory:
            raise OutOfMemoryError(f"Out of memory allocating {data.nbytes:,} bytes")
        _allocations[id(data)] = Allocation(data.nbytes, get_current_stream())
        weakref.finalize(data, _release, id(data))
        GPU.used += data.nbytes
        GPU.peak = max(GPU.peak, GPU.used)
    return _allocations[id(data)]


def _release(key):
    GPU.used -= _allocations.pop(key).size


@dataclass
class Gpu:
    """Tests set the first three fields and read the rest."""

    compute_capability: int = 90
    memory: int = 2**33
    present: bool = True
    used: int = 0
    peak: int = 0
    waits: int = 0  # Explicit waits for a stream. Each download waits too.
    uploads: list[int] = field(default_factory=list)  # The bytes of each copy.
    downloads: list[int] = field(default_factory=list)
    launches: list[str] = field(default_factory=list)

    def forget_traffic(self):
        self.peak = self.used
        self.waits = 0
        self.uploads, self.downloads, self.launches = [], [], []

    @contextmanager
    def unrecorded(self):
        """Leave the enclosed work out of the traffic, the peak and the limit on memory."""
        names = "memory", "peak", "waits", "uploads", "downloads", "launches"
        before = {name: copy(getattr(self, name)) for name in names}
        self.memory += 2**30
        try:
            yield
        finally:
            vars(self).update(before)

    def reset(self):
        self.__init__(used=self.used, peak=self.used)


GPU = Gpu()
