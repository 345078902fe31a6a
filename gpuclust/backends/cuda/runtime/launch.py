"""Compiling and launching kernels, with the checks that CuPy leaves out."""

from __future__ import annotations

import copy
import math
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gpuclust.backends.blocks import blocks
from gpuclust.backends.cuda import tuning
from gpuclust.backends.cuda.pairwise import tiles
from gpuclust.backends.cuda.runtime.arguments import marshal
from gpuclust.backends.cuda.runtime.errors import guarded
from gpuclust.backends.cuda.runtime.probes import ProbeData
from gpuclust.backends.protocol import BackendUnavailableError

OPTIONS = ("-std=c++17",)
MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_BLOCKS_PER_WAIT = 16  # Ctrl-C is heard between waits.

Step: TypeAlias = Callable[..., None]  # Device work that is ready to start, any number of times.


class Compiled(NamedTuple):
    function: Any
    shared_room: int  # The most dynamic shared memory that it can have, in bytes.


@dataclass(eq=False)
class Kernel:
    """An entry point in `kernels/`. Declare it at the top of a module in this package, where the tests find it.

    `variants` are the instantiations that exist: names of loops in `tiles.TILES`, or else template arguments.
    """

    file: str
    name: str
    variants: tuple[str, ...] = ("",)
    probe: Callable[[Probe], None] | None = None

    def probed_by(self, probe: Callable[[Probe], None]) -> Callable[[Probe], None]:
        """Decorate the small job that checks each variant against NumPy, at its first use on a device."""
        self.probe = probe
        return probe

    def expression(self, variant: str, architecture: int) -> str:
        if variant not in self.variants:
            raise ValueError(f"{self.name} is not compiled for {variant!r}, only for {self.variants}.")
        arguments = tiles.tile(variant, architecture) if variant in tiles.TILES else variant
        return f"{self.name}<{arguments}>"


def _kernels_folder() -> Traversable:
    """A wheel has `kernels/` inside the package, and a clone has it alongside."""
    installed = files("gpuclust") / "kernels"
    return installed if installed.is_dir() else Path(__file__).parents[4] / "kernels"


@cache
def source(file: str) -> str:
    """Return a file of `kernels/` with its headers written in, so that CuPy's cache sees a change to any of them."""
    included = set()

    def expand(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        lines = [f'#line 1 "{name}"']
        for number, line in enumerate((_kernels_folder() / name).read_text("utf-8").splitlines(), 1):
            if header := re.match(r'#include "(.+)"', line):
                line = f'{expand(header[1])}\n#line {number + 1} "{name}"'
            lines.append("" if line == "#pragma once" else line)
        return "\n".join(lines)

    # Comments hold Greek letters, which CuPy would write to disk in the locale's encoding.
    return expand(file).encode("ascii", "replace").decode() + "\n"


class Device:
    """CuPy's current GPU, and the kernels loaded on it. Work goes to the caller's current stream."""

    def __init__(self, cupy: Any, architecture: int) -> None:
        self.xp = cupy
        self.architecture = architecture
        self._handle = cupy.cuda.Device()
        attributes = self._handle.attributes
        self.shared_limit: int = attributes["MaxSharedMemoryPerBlockOptin"]
        self.multiprocessors: int = attributes["MultiProcessorCount"]
        self.fast_doubles: bool = attributes["SingleToDoublePrecisionPerfRatio"] <= 2
        self.full_grid = self.multiprocessors * tuning.BLOCKS_PER_MULTIPROCESSOR
        self.probed_variant: str | None = None  # Set in the copy that a probe runs on. Plans then choose this loop.
        self._compiled: dict[str, Compiled] = {}  # By expression, as are the next two.
        self._trusted: dict[str, Compiled] = {}  # Those that have passed their probes.
        self._failures: dict[str, str] = {}

    def launch(
        self, kernel: Kernel, grid: int | tuple[int, ...], threads: int, *args: Any, variant: str = "", shared: int = 0
    ) -> None:
        """Start a kernel, compiling it if need be. `shared` is in bytes; `arguments.marshal` describes `args`."""
        self.prepare(kernel, grid, threads, *args, variant=variant, shared=shared)()

    def prepare(
        self, kernel: Kernel, grid: int | tuple[int, ...], threads: int, *args: Any, variant: str = "", shared: int = 0
    ) -> Step:
        """Do all of `launch` but the start. The step takes any last arguments, and checks only those."""
        shape = (grid,) if isinstance(grid, int) else grid
        if not all(0 <= count <= most for count, most in zip(shape, MOST_BLOCKS, strict=False)):
            raise ValueError(f"{kernel.name} cannot run on a grid of {shape} blocks.")
        if 0 in shape:  # CuPy would run one block.
            return lambda *last: None
        function, room = self.load(kernel, variant)
        if shared > room:
            raise ValueError(f"{kernel.name} needs {shared} bytes of dynamic shared memory, and this GPU has {room}.")
        first = tuple(map(marshal, args))

        def start(*last: Any, _alive: Any = args) -> None:  # A marshalled struct holds only its arrays' addresses.
            function(shape, (threads,), (*first, *map(marshal, last)), shared_mem=shared)

        return start

    def load(self, kernel: Kernel, variant: str) -> Compiled:
        """Compile and probe an instantiation, once. A failure is remembered, so that later calls fall back at once."""
        key = f"{kernel.expression(variant, self.architecture)} in {kernel.file}"
        if key in self._trusted:
            return self._trusted[key]
        if key in self._failures:
            raise BackendUnavailableError(self._failures[key])
        try:
            if key not in self._compiled:
                self._compiled[key] = self._compile(kernel.file, kernel.expression(variant, self.architecture))
            if self.probed_variant is None:
                self._probe(kernel, variant)
                self._trusted[key] = self._compiled[key]
        except BackendUnavailableError as error:
            self._failures[key] = f"The kernel {key} cannot run here. {error}"
            raise BackendUnavailableError(self._failures[key]) from error
        return self._compiled[key]

    def paced(self, n: int, first: int, wave: int, launch: Callable[[int, int], None]) -> None:
        """Call `launch(begin, end)` on blocks of `range(n)`: `first` items, then as many as the time taken allows.

        This is for work whose cost depends on the data. Blocks are whole multiples of `wave`.
        """
        begin = 0
        size = first
        while begin + size < n:
            started = time.perf_counter()
            launch(begin, begin + size)
            self.wait()
            growth = min(tuning.MOST_LAUNCH_GROWTH, tuning.SECONDS_PER_LAUNCH / (time.perf_counter() - started))
            begin += size
            size = max(1, int(size * growth / wave)) * wave
        launch(begin, n)

    def paced_blocks(self, n: int, size: int) -> Iterator[slice]:
        """Cut `range(n)` into blocks of one size, for work whose cost is known, and wait now and then."""
        for number, block in enumerate(blocks(n, size), 1):
            yield block
            if number % _BLOCKS_PER_WAIT == 0:
                self.wait()

    def blocks(self, items: int, per_block: int) -> int:
        """Return the grid for a kernel whose blocks stride over the items."""
        return min(math.ceil(items / per_block), self.full_grid)

    def whole_waves(self, n_blocks: int, resident: int) -> int:
        """Round down to a multiple of the blocks that run together, but not to none. Part of a wave takes as long."""
        wave = resident * self.multiprocessors
        return max(1, n_blocks // wave) * wave

    def wait(self) -> None:
        """Wait for the launches so far. Python hears Ctrl-C between waits."""
        self.xp.cuda.get_current_stream().synchronize()

    def free_memory(self) -> int:
        return self._handle.mem_info[0] + self.xp.get_default_memory_pool().free_bytes()

    def _probe(self, kernel: Kernel, variant: str) -> None:
        if kernel.probe is not None:
            device = copy.copy(self)  # It shares the compiled kernels.
            device.probed_variant = variant
            kernel.probe(Probe(device, variant))

    def _compile(self, file: str, expression: str) -> Compiled:
        def load() -> Any:
            module = self.xp.RawModule(code=source(file), options=OPTIONS, name_expressions=[expression])
            return module.get_function(expression)

        function = guarded(load)
        room = self.shared_limit - function.shared_size_bytes
        function.max_dynamic_shared_size_bytes = room  # More than 48 KiB is an opt-in.
        return Compiled(function, room)


class Probe(ProbeData):
    """A small job for one variant of a kernel, and the device to run it on.

    It should launch nothing that a real job would not.
    """

    def __init__(self, device: Device, variant: str) -> None:
        super().__init__(device.xp, variant)
        self.device = device
