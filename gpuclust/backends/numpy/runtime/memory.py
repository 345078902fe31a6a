"""How much more of the host's memory this process may take. Pages of mapped files do not count: they can be dropped."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

import psutil

from gpuclust.backends.numpy import tuning

_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUP = Path("/proc/self/cgroup")
# By controller (unnamed in version 2): the files with limits, and the statistic that counts against them.
# Past `memory.high` a process is not killed, but it is slowed almost to a stop.
_CONTROLLERS = {"": (("memory.max", "memory.high"), "anon"), "memory": (("memory.limit_in_bytes",), "total_rss")}


class _Cap(NamedTuple):
    limit: int
    used: int


def free() -> int:
    """Return the least that the machine, `ulimit`, and a container or batch job leave."""
    rooms = [psutil.virtual_memory().available, *(cap.limit - cap.used for cap in _caps())]
    return max(0, min(rooms))


def can_spare(n_bytes: int) -> bool:
    """Tell whether there is ample room for something that only saves time."""
    return n_bytes < tuning.BYTES_ALWAYS_SPARED or 3 * n_bytes < free()


def _caps() -> list[_Cap]:
    return [*_ulimits(), *_group_limits()] if psutil.LINUX else []


def _ulimits() -> Iterator[_Cap]:
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken in ((psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_AS, used.vms)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield _Cap(limit, taken)


def _group_limits() -> Iterator[_Cap]:
    """Read the limits of this process's control groups, and of those that enclose them."""
    for line in _OWN_GROUP.read_text().splitlines() if _OWN_GROUP.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller in _CONTROLLERS:
            files, statistic = _CONTROLLERS[controller]
            group = Path(own.lstrip("/"))
            for enclosing, file in product((group, *group.parents), files):
                folder = _GROUPS / controller / enclosing
                with suppress(OSError, ValueError):  # A container hides the outer groups, and no limit reads "max".
                    limit = int((folder / file).read_text())
                    statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield _Cap(limit, int(statistics[statistic]))
