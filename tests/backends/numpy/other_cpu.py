"""A pytest plugin that gives the CPU backend the vector width of another CPU: avx512, avx2 or neon.

    OTHER_CPU=neon python -m pytest -p tests.backends.numpy.other_cpu -k "not emulator"

LLVM still compiles for this one, and splits or joins the vectors. So it tests the logic of lanes and tiles, not the
other CPU's instructions. Processes that a test starts have this CPU's own width.
"""

import os
from unittest import mock

import numba

from gpuclust.backends.numpy.runtime.numba_internals import Cache
from tests.backends.numpy.cpus import CPUS

features, register_bytes = CPUS[os.environ["OTHER_CPU"]]
own_key = Cache._index_key
Cache._index_key = lambda *arguments: (*own_key(*arguments), features)  # Each width has its own machine code.

with mock.patch.object(numba.config, "CPU_FEATURES", features):
    from gpuclust.backends.numpy.simd import vector

assert register_bytes == vector.REGISTER_BYTES
