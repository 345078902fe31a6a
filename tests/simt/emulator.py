"""Compile CUDA source with g++ and launch it on the CPU. Each thread is a fiber, run in a seeded random order."""

import ctypes
import functools
import hashlib
import math
import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache"
FLAGS = ["-std=c++20", "-fPIC", "-mfma", "-mf16c", "-fvisibility=hidden", "-fno-gnu-unique", "-fno-strict-aliasing",
         "-fno-exceptions", "-fno-extern-tls-init", f"-I{HERE / 'include'}"]  # fmt: skip
KERNEL_FLAGS = ["-O1", "-gdwarf-4", "-g1"]
CHECKS = ["-fsanitize=thread,alignment,bounds,signed-integer-overflow,integer-divide-by-zero",
          "--param=tsan-instrument-func-entry-exit=0", "--param=tsan-distinguish-volatile=1"]  # fmt: skip
GRID_LIMITS, BLOCK_LIMITS = (2**31 - 1, 65535, 65535), (1024, 1024, 64)


class KernelFault(Exception):
    """The kernel did something that is undefined on a GPU."""


class CompileError(Exception):
    """The compiler refused the source."""


def missing():
    """Say what the emulator needs and this machine lacks, or return None."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the emulator needs Linux on x86-64"
    if not all(shutil.which(tool) for tool in ("g++", "readelf", "addr2line")):
        return "the emulator needs g++ and binutils"
    if int(_compiler_version().split(".")[0]) < 12:
        return "the emulator needs g++ 12 or later"
    return None


def _run(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode:
        raise CompileError(f"{command[0]} failed:\n{done.stderr[:6000]}")
    return done.stdout


@functools.cache
def _compiler_version():
    return _run("g++", "-dumpfullversion")


def _cached(key, suffix, build):
    """Return the file that `build(path)` makes. It appears whole, so concurrent processes can share the cache."""
    target = CACHE / "simt" / (hashlib.sha256(repr((key, _compiler_version())).encode()).hexdigest()[:24] + suffix)
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            build(Path(scratch) / "built")
            os.replace(Path(scratch) / "built", target)  # noqa: PTH105
    return target


@functools.cache
def _runtime():
    source = HERE / "runtime.cpp"
    key = [FLAGS, *(path.read_text() for path in (source, *sorted((HERE / "include").iterdir())))]
    return _cached(key, ".o", lambda path: _run("g++", *FLAGS, "-O2", "-c", source, "-o", path))


def _library(source, flags):
    """Build a shared library, keyed by the preprocessed text so that header edits are seen."""
    text = _run("g++", *flags, "-E", "-xc++", "-", stdin=source)

    def build(path):
        kernels = path.with_suffix(".o")
        _run("g++", *flags, "-c", "-xc++-cpp-output", "-", "-o", kernels, stdin=text)
        # Undefined thread-local symbols are the `extern __shared__` arrays; all alias one buffer.
        dynamic = re.findall(r"TLS .* UND (\S+)", _run("readelf", "-sW", kernels))
        aliases = [f"-Wl,--defsym={name}=simt_dynamic" for name in dynamic]
        _run("g++", "-shared", "-Wl,-z,defs", kernels, _runtime(), *aliases, "-o", path)

    return _cached((text, flags, _runtime().name), ".so", build)


class Module:
    """The kernels `names` (plain names or template expressions) of one CUDA source."""

    def __init__(self, code, names, options=(), checks=True, arch=90):
        self.names = list(names)
        self._code = code
        source = f'#include "simt.h"\n#line 1 "kernel.cu"\n{code}\n#pragma GCC visibility push(default)\n'
        for i, name in enumerate(names):
            source += f'extern "C" void body{i}(void** a) {{ simt::invoke(&{name}, a); }}\n'
            source += f'extern "C" void signature{i}(int* s) {{ simt::signature(&{name}, s); }}\n'
        passed = [f"-D__CUDA_ARCH__={arch}0", *(option for option in options if option.startswith(("-D", "-I")))]
        self.path = _library(source, [*FLAGS, *KERNEL_FLAGS, *passed, *(CHECKS if checks else [])])
        self.library = ctypes.PyDLL(str(self.path))  # Holds the GIL: the runtime is not reentrant.
        self.library.simt_launch.restype = ctypes.c_char_p

    def is_bounded(self, name):
        """Tell whether a kernel's declaration limits its registers to what its block can have."""
        return bool(re.search(rf"(__launch_bounds__\([^;{{]*\)|TILE_KERNEL)\s+{name.split('<')[0]}\(", self._code))

    def get_function(self, name):
        return Kernel(self, name)


class Kernel:
    """One kernel. Arguments must match its C++ parameter types exactly; a struct is one structured element."""

    def __init__(self, module, name):
        self.module = module
        self.name = name
        self.index = module.names.index(name)
        self.max_dynamic_shared_size_bytes = 48 * 1024
        described = np.zeros((64, 3), np.int32)
        module.library[f"signature{self.index}"](described.ctypes)
        self.parameters = [(chr(mode), f"{chr(kind)}{size}") for mode, kind, size in described if mode]

    def _pack(self, position, value):
        mode, dtype = self.parameters[position]
        if mode == "=" and isinstance(value, np.generic) and value.dtype.str[1:] == dtype:
            return np.array(value)
        if mode == "*" and isinstance(value, np.uintp) and value == 0:
            return np.zeros(1, np.uintp)
        if mode == "*" and isinstance(value, np.ndarray) and (dtype[0] == "V" or value.dtype.str[1:] == dtype):
            if not value.flags.c_contiguous:
                raise TypeError(f"{self.name}: argument {position} is not C-contiguous")
            return np.array(value.ctypes.data, np.uintp)
        got = f"{type(value).__name__} {getattr(value, 'dtype', np.dtype(object)).str}"
        raise TypeError(f"{self.name}: argument {position} must be {mode}{dtype}, got {got}")

    def __call__(self, grid, block, args, *, shared_mem=0, seed=0, reachable=()):
        """Launch. The kernel may touch the arrays in `args` and `reachable`, and no other global memory."""
        shape = (*grid, 1, 1)[:3] + (*block, 1, 1)[:3]
        limits = GRID_LIMITS + BLOCK_LIMITS
        if math.prod(block) > 1024 or not all(0 < n <= top for n, top in zip(shape, limits, strict=True)):
            raise ValueError(f"{self.name}: invalid launch shape {grid}, {block}")
        if not 0 <= shared_mem <= min(self.max_dynamic_shared_size_bytes, 227 * 1024):
            raise ValueError(f"{self.name}: shared_mem={shared_mem} is over max_dynamic_shared_size_bytes")
        if len(args) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, got {len(args)}")
        packed = [self._pack(i, value) for i, value in enumerate(args)]
        pointers = np.array([value.ctypes.data for value in packed], np.uintp)
        arrays = [a for a in (*reachable, *args) if isinstance(a, np.ndarray)]
        ranges = np.array([(a.ctypes.data, a.nbytes) for a in arrays], np.uintp)
        library = self.module.library
        offset = ctypes.c_size_t()  # Of the faulting instruction in the library.
        error = library.simt_launch(library[f"body{self.index}"], pointers.ctypes, (ctypes.c_uint * 6)(*shape),
                                    ctypes.c_size_t(shared_mem), ranges.ctypes, len(ranges), seed,
                                    ctypes.byref(offset))  # fmt: skip
        if error:
            where = _run("addr2line", "-sie", self.module.path, hex(offset.value)) if offset.value else ""
            raise KernelFault(f"{self.name}: {error.decode()}, seed {seed} {' '.join(where.split())}")
