"""Compile kernels for real GPUs. NVRTC needs no driver."""

import ctypes
import functools
import hashlib
import os
import re
import threading
from importlib import metadata
from typing import NamedTuple

from bench.gpu.kernels import declared_kernels
from gpuclust.backends.cuda.runtime.launch import OPTIONS, source
from tests.simt.emulator import CACHE, CompileError

PACKAGES = {12: "nvidia-cuda-nvrtc-cu12", 13: "nvidia-cuda-nvrtc"}


class Report(NamedTuple):
    """What the assembler says of one kernel. Sizes are in bytes."""

    registers: int
    spilled: int
    stack: int
    shared: int


def report(kernel, variant, architecture, major=13):
    log = compile_log(source(kernel.file), kernel.expression(variant, architecture), architecture, major)
    _, part = log.split("Compiling entry function")  # No other kernel of the file is compiled along with it.

    def largest(pattern):
        return max(map(int, re.findall(pattern, part)), default=0)

    sizes = (largest(rf"(\d+) bytes {what}") for what in ("spill", "stack frame", "smem"))
    return Report(largest(r"Used (\d+) registers"), *sizes)


def installed(major):
    """Return the version of the package with this major version of NVRTC, or None."""
    try:
        return metadata.version(PACKAGES[major])
    except metadata.PackageNotFoundError:
        return None


@functools.cache
def _library(major):
    paths = {file.name: str(file.locate()) for file in metadata.files(PACKAGES[major])}
    ctypes.CDLL(next(path for name, path in paths.items() if name.startswith("libnvrtc-builtins.so")))
    return ctypes.CDLL(paths[f"libnvrtc.so.{major}"])


def compile_log(code, expression, architecture, major):
    """Compile with CuPy's options, and return the log. It is cached on disk."""
    options = [*OPTIONS, "-ftz=true", "--device-as-default-execution-space", f"-arch=sm_{architecture}"]
    options += ["--ptxas-options=-v", "--no-cache"]
    key = hashlib.sha256(repr((code, expression, options, installed(major))).encode()).hexdigest()
    path = CACHE / "nvrtc" / f"{key[:24]}.log"
    if not path.exists():
        nvrtc = _library(major)
        program = ctypes.c_void_p()
        size = ctypes.c_size_t()
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), code.encode(), b"kernel.cu", 0, None, None)
        nvrtc.nvrtcAddNameExpression(program, expression.encode())
        words = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
        failed = nvrtc.nvrtcCompileProgram(program, len(options), words)
        nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
        log = ctypes.create_string_buffer(size.value)
        nvrtc.nvrtcGetProgramLog(program, log)
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
        if failed:
            raise CompileError(log.value.decode()[:6000])
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        partial.write_bytes(log.value)
        partial.replace(path)
    return path.read_text()


if __name__ == "__main__":
    import sys

    for kernel in declared_kernels():
        if len(sys.argv) <= 2 or kernel.name in sys.argv[2:]:
            for variant in kernel.variants:
                print(kernel.name, variant, report(kernel, variant, int(sys.argv[1])), flush=True)
