"""What every family of CUDA primitives shares."""

from gpuclust.backends.cuda.launch import Device


class Family:
    def __init__(self, device: Device) -> None:
        self.device, self.xp = device, device.xp
