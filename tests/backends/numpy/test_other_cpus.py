import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuclust.backends.numpy.simd.vector import REGISTER_BYTES
from tests.backends.numpy.cpus import CPUS

ROOT = Path(__file__).parents[3]
CORE = "many_rows_on_the_cpu and not 0] and not 3] and not 6] and not 9] or numpy-530 or numpy-135-257-float32"


@pytest.mark.parametrize("cpu", [cpu for cpu, (_, register_bytes) in CPUS.items() if register_bytes != REGISTER_BYTES])
def test_the_core_at_another_vector_width(cpu):
    variables = {"OTHER_CPU": cpu, "NUMBA_CACHE_DIR": str(ROOT / ".cache" / f"numba-{cpu}")}
    files = ["tests/backends/test_assignment.py", "tests/prototype/test_seeding.py", "tests/test_distances.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.backends.numpy.other_cpu", "-k", CORE, *files]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
