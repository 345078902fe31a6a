"""The loops' bounds and every group of primitives, at the vector widths that this CPU does not have."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuclust.backends.numpy.simd.vector import REGISTER_BYTES
from tests.backends.numpy.cpus import CPUS

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


@pytest.mark.parametrize("cpu", [name for name, cpu in CPUS.items() if cpu.register_bytes != REGISTER_BYTES])
def test_another_vector_width(cpu):
    variables = {"OTHER_CPU": cpu, "NUMBA_CACHE_DIR": str(ROOT / ".cache" / f"numba-{cpu}")}
    files = HERE / "test_error_bounds.py", HERE / "test_every_group.py"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.backends.numpy.other_cpu", *files]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
