"""The machine's limits, measured: bytes a second for memory, and operations a second for arithmetic.

Every machine has `read` and `write`. The rest are named by `Machine.arithmetic`.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backends.cuda.runtime.launch import OPTIONS, source


def of_cpu(threads: int) -> dict[str, float]:
    size = max(2**28, threads * 2**25) // threads  # Bytes for each thread; together, well past the caches.
    sources, targets = ([np.ones(size, "uint8") for _ in range(threads)] for _ in range(2))
    with ThreadPoolExecutor(threads) as pool:

        def rate(task: Callable[[int], object]) -> float:
            return size * threads / _best(lambda: list(pool.map(task, range(threads))))

        rates = {
            "read": rate(lambda i: sources[i].max()),
            "copy": 2 * rate(lambda i: np.copyto(targets[i], sources[i])),
            # A result goes to fresh pages, which the system must first map and clear.
            "write": rate(lambda _: np.empty(size, "uint8").fill(1)),
        }
    side = 256 * round(4 * threads ** (1 / 3))
    for dtype in ("float32", "float64"):
        a, b, out = np.ones((3, side, side), dtype)
        rates[f"{dtype} GEMM"] = 2 * side**3 / _best(partial(np.matmul, a, b, out=out))
    return rates


def of_gpu(cupy: Any, scale: float) -> dict[str, float]:
    device = cupy.cuda.Device()
    ones = cupy.ones(min(math.ceil(2**31 * scale), device.mem_info[0] // 4), "uint8")
    # A copy moves every byte twice, and reads and writes share the one bus.
    bandwidth = 2 * ones.nbytes / _best(partial(cupy.copyto, cupy.empty_like(ones), ones), device.synchronize)

    launch, done = mma_load(cupy, iterations=math.ceil(4096 * scale))
    seconds = _best(launch, device.synchronize)
    products = 2 * float(done.sum(dtype="float64")) / seconds

    target = ones[: 2**28]
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(target.size), "uint8", target.size)
    bus = target.size / _best(partial(target.set, pinned, cupy.cuda.get_current_stream()), device.synchronize)
    return {"read": bandwidth, "write": bandwidth, "mma.sync": products, "host to device": bus}


def mma_load(cupy: Any, iterations: int) -> tuple[Callable[[], None], Any]:
    """Return a launch that keeps every tensor core busy, and the array where it counts its multiply-adds."""
    module = cupy.RawModule(code=source("core/mma_rate.cu"), options=OPTIONS, name_expressions=["mma_rate"])
    blocks = 8 * cupy.cuda.Device().attributes["MultiProcessorCount"]
    threads = 256
    done = cupy.empty(blocks * threads, "float32")
    return partial(module.get_function("mma_rate"), (blocks,), (threads,), (np.int32(iterations), done)), done


def share(work: dict[str, float], rates: dict[str, float], seconds: float) -> tuple[float, str]:
    """Return the share that a run reached of the ceiling that binds its work, and that ceiling's name."""
    least, name = max((amount / rates[name], name) for name, amount in work.items())
    return least / seconds, name


def _best(run: Callable[[], object], wait: Callable[[], object] = lambda: None) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        run()
        wait()
        times.append(time.perf_counter() - start)
    return min(times)
