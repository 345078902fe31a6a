"""How much more of the host's memory this process may take. Pages of mapped files do not count: they can be dropped."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil

_GROUPS, _OWN_GROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller (unnamed in version 2): the files with limits, and the statistic that counts against them.
# Past `memory.high` a process is not killed, but it is slowed almost to a stop.
_CONTROLLERS = {"": (("memory.max", "memory.high"), "anon"), "memory": (("memory.limit_in_bytes",), "total_rss")}


def free() -> int:
    """Return the least that the machine, `ulimit`, and a container or batch job leave."""
    return max(0, min([psutil.virtual_memory().available, *(limit - used for limit, used in _caps())]))


def can_spare(n_bytes: int) -> bool:
    """Tell whether there is ample room for something that only saves time."""
    return n_bytes < 2**25 or 3 * n_bytes < free()


def _caps() -> list[tuple[int, int]]:
    """Return each limit, with what counts against it."""
    return [*_ulimits(), *_group_limits()] if psutil.LINUX else []


def _ulimits() -> Iterator[tuple[int, int]]:
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken in ((psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_AS, used.vms)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit, taken


def _group_limits() -> Iterator[tuple[int, int]]:
    for line in _OWN_GROUP.read_text().splitlines() if _OWN_GROUP.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller in _CONTROLLERS:
            files, used = _CONTROLLERS[controller]
            group = Path(own.lstrip("/"))
            for part, file in product((group, *group.parents), files):
                folder = _GROUPS / controller / part
                with suppress(OSError, ValueError):  # A container hides the outer groups, and no limit reads "max".
                    limit = int((folder / file).read_text())
                    statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield limit, int(statistics[used])
