"""The hardware report, over a pretended management library."""

from types import SimpleNamespace

import pynvml
import pytest

import gpuclust
from gpuclust.backends.cuda.runtime import hardware


def failing(code):
    def query(*arguments):
        raise pynvml.NVMLError(code)

    return query


@pytest.fixture
def nvml(monkeypatch):
    sessions = []
    answers = {
        "nvmlInit": lambda: sessions.append(None),
        "nvmlShutdown": sessions.pop,
        "nvmlSystemGetCudaDriverVersion": lambda: 12080,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetHandleByPciBusId": {"0000:3B:00.0": 1}.__getitem__,
        "nvmlDeviceGetName": lambda handle: f"Card {handle}",
        "nvmlDeviceGetCudaComputeCapability": lambda handle: (8, 9),
        "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(total=800, free=500),
        "nvmlDeviceGetPowerUsage": lambda handle: 70_500,
        "nvmlDeviceGetUtilizationRates": lambda handle: SimpleNamespace(gpu=12),
        "nvmlDeviceGetTotalEnergyConsumption": lambda handle: 2500 * handle,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    yield lambda name, answer: monkeypatch.setattr(pynvml, name, answer)
    assert sessions == []


def test_devices_are_described(nvml):
    assert gpuclust.devices()[1:] == [hardware.DeviceInfo(1, "Card 1", (8, 9), 800, 500, 70.5, 12, (12, 8))]
    assert hardware.energy_joules("0000:3B:00.0") == 2.5


def test_a_missing_reading_is_none(nvml):
    for name in ("nvmlDeviceGetPowerUsage", "nvmlDeviceGetTotalEnergyConsumption"):
        nvml(name, failing(pynvml.NVML_ERROR_NOT_SUPPORTED))
    assert [(device.power, device.utilization) for device in gpuclust.devices()] == [(None, 12)] * 2
    assert hardware.energy_joules("0000:3B:00.0") is None


def test_a_denied_gpu_does_not_hide_the_others(nvml):
    nvml("nvmlDeviceGetHandleByIndex", lambda index: index or failing(pynvml.NVML_ERROR_NO_PERMISSION)())
    assert [device.name for device in gpuclust.devices()] == ["Card 1"]


def test_no_driver_means_no_devices(nvml, monkeypatch):
    nvml("nvmlInit", failing(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    monkeypatch.setattr(hardware, "find_spec", lambda name: None)
    assert (gpuclust.devices(), hardware.install_hint(), hardware.driver_version()) == ([], None, None)


def test_the_hint_follows_the_driver(nvml, monkeypatch):
    monkeypatch.setattr(hardware, "find_spec", lambda name: None)
    assert hardware.install_hint().endswith('pip install ".[cuda12]"')
    monkeypatch.setattr(hardware, "find_spec", lambda name: object())
    assert hardware.install_hint() is None
