"""A real GPU, with the readings and the memory limit that tests use on the pretended one."""

from contextlib import contextmanager

import cupy

from gpuclust.backends.cuda.runtime.launch import Device
from tests.simt.gpu import Gpu


@contextmanager
def watched(monkeypatch):
    """Yield a `Gpu` that follows the device. Its memory is counted to the byte, as the stand-in's is."""
    gpu, pool, held = Gpu(int(cupy.cuda.Device().compute_capability)), cupy.get_default_memory_pool(), {}

    def allocate(size, device_id):
        if gpu.used + size > gpu.memory:
            raise cupy.cuda.memory.OutOfMemoryError(size, gpu.used, gpu.memory)
        pointer = pool.malloc(size)
        held[pointer.ptr] = pointer, size
        gpu.used += size
        gpu.peak = max(gpu.peak, gpu.used)
        return pointer.ptr

    def free(address, device_id):
        gpu.used -= held.pop(address)[1]

    def spy(owner, name, note):
        method = getattr(owner, name)

        def spied(*args, **options):
            result = method(*args, **options)
            note(result, *args)
            return result

        monkeypatch.setattr(owner, name, spied)

    def load(device, kernel, variant, load=Device.load):
        compiled = load(device, kernel, variant)

        def function(*args, **options):
            gpu.launches.append(kernel.expression(variant, device.architecture))
            compiled.function(*args, **options)

        return compiled._replace(function=function)

    def uploaded(array, source, *_):
        if not isinstance(source, cupy.ndarray):
            gpu.uploads.append(array.nbytes)

    spy(cupy, "asarray", uploaded)
    spy(cupy.ndarray, "set", lambda _, array, *rest: gpu.uploads.append(array.nbytes))
    spy(cupy.ndarray, "get", lambda _, array, *rest: gpu.downloads.append(array.nbytes))
    spy(Device, "wait", lambda *_: setattr(gpu, "waits", gpu.waits + 1))
    monkeypatch.setattr(Device, "load", load)
    monkeypatch.setattr(Device, "free_memory", lambda device: gpu.memory - gpu.used)
    cupy.cuda.set_allocator(cupy.cuda.PythonFunctionAllocator(allocate, free).malloc)
    yield gpu
    cupy.cuda.set_allocator(pool.malloc)
