import sys
from dataclasses import replace

import pytest

from gpuclust.backends.cuda.runtime import hardware

CARD = hardware.DeviceInfo(0, "Card [x]", (9, 0), 80 * 10**9, 60 * 10**9, 71.4, 3, (12, 4))


@pytest.fixture
def cards(monkeypatch):
    cards = [CARD]
    monkeypatch.setattr(hardware, "devices", lambda: cards)
    monkeypatch.setattr(hardware, "driver_version", lambda: CARD.cuda_version)
    return cards


def test_with_no_gpu(run, cards):
    cards.clear()
    outcome = run("info")
    assert outcome.status == 0
    assert "GPU: none found" in outcome.out
    assert outcome.out.endswith("Backends: numpy\n")


def test_with_gpus(run, cards, gpu):
    cards.append(replace(CARD, index=1, total_memory=None, free_memory=None, power=None, utilization=None))
    assert run("info").out.splitlines()[2:] == [
        "GPU 0: Card [x], compute capability 9.0, driver for CUDA 12.4, 60.0 of 80.0 GB free, 3% busy, 71 W",
        "GPU 1: Card [x], compute capability 9.0, driver for CUDA 12.4",
        "Backends: cuda, numpy",
    ]


def test_a_gpu_without_cupy_gets_the_install_command(run, cards, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    last = run("info").out.splitlines()[-1]
    assert last.startswith("Backends: numpy. ")
    assert "pip install" in last
    assert "[cuda12]" in last
