"""`gpuclust info`."""

import platform

import gpuclust
from gpuclust.cli import terminal


def info() -> None:
    """Describe this machine, and the backends that run on it."""
    import joblib
    import psutil

    from gpuclust.backends import cuda_backend
    from gpuclust.backends.cuda.runtime import hardware
    from gpuclust.backends.protocol import BackendUnavailableError

    terminal.say(f"gpuclust {gpuclust.__version__} on Python {platform.python_version()}")
    memory = psutil.virtual_memory()
    terminal.say(f"CPU: {platform.machine()}, {joblib.cpu_count()} cores, {_memory(memory.available, memory.total)}")
    devices = hardware.devices()
    for device in devices:
        facts = [
            device.name,
            "compute capability {}.{}".format(*device.compute_capability),
            "driver for CUDA {}.{}".format(*device.cuda_version),
        ]
        if device.free_memory is not None and device.total_memory is not None:
            facts.append(_memory(device.free_memory, device.total_memory))
        if device.utilization is not None:
            facts.append(f"{device.utilization}% busy")
        if device.power is not None:
            facts.append(f"{device.power:.0f} W")
        terminal.say(f"GPU {device.index}: {', '.join(facts)}")

    if not devices:
        terminal.say("GPU: none found (the cuda backend needs an NVIDIA GPU and its driver)")
        terminal.say("Backends: numpy")
        return
    try:
        cuda_backend()
    except BackendUnavailableError as error:
        terminal.say(f"Backends: numpy. {hardware.install_hint() or error}")
    else:
        terminal.say("Backends: cuda, numpy")


def _memory(free: int, total: int) -> str:
    return f"{free / 1e9:,.1f} of {total / 1e9:,.1f} GB free"
