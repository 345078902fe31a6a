"""Compile kernels for real GPUs. NVRTC needs no driver."""

import hashlib
import os
import re
import threading
from importlib import import_module
from pkgutil import walk_packages
from typing import NamedTuple

from gpuclust.backends import cuda
from gpuclust.backends.cuda.launch import OPTIONS, Kernel, source
from tests.simt.emulator import CACHE, CompileError


class Report(NamedTuple):
    """What the assembler says of one kernel. Sizes are in bytes."""

    registers: int
    spilled: int
    stack: int
    shared: int


def declared_kernels():
    """Return every `Kernel` that a module of the CUDA backend declares."""
    modules = [import_module(module.name) for module in walk_packages(cuda.__path__, f"{cuda.__name__}.")]
    kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Kernel)}
    return sorted(kernels, key=lambda kernel: (kernel.file, kernel.name))


def report(kernel, variant, architecture):
    log = compile_log(source(kernel.file), kernel.expression(variant, architecture), architecture)
    # Kernels that are not templates are compiled along with the one asked for.
    (part,) = (
        p for p in log.split("Compiling entry function")[1:] if re.match(rf" '\w*{len(kernel.name)}{kernel.name}", p)
    )

    def largest(pattern):
        return max(map(int, re.findall(pattern, part)), default=0)

    sizes = (largest(rf"(\d+) bytes {what}") for what in ("spill", "stack frame", "smem"))
    return Report(largest(r"Used (\d+) registers"), *sizes)


def compile_log(code, expression, architecture):
    """Compile with CuPy's options, and return the log. It is cached on disk."""
    from cuda.bindings import nvrtc

    options = [*OPTIONS, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v", "--no-cache"]
    key = hashlib.sha256(repr((code, expression, options, nvrtc.nvrtcVersion())).encode()).hexdigest()
    path = CACHE / "nvrtc" / f"{key[:24]}.log"
    if not path.exists():
        _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernel.cu", 0, [], [])
        nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
        nvrtc.nvrtcGetProgramLog(program, log)
        nvrtc.nvrtcDestroyProgram(program)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(log.decode()[:6000])
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        partial.write_bytes(log.rstrip(b"\0"))
        partial.replace(path)
    return path.read_text()


if __name__ == "__main__":
    import sys

    for kernel in declared_kernels():
        if len(sys.argv) <= 2 or kernel.name in sys.argv[2:]:
            for variant in kernel.variants:
                print(kernel.name, variant, report(kernel, variant, int(sys.argv[1])), flush=True)
