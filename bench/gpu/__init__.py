"""All GPU work in one command: `python -m bench.gpu`. Each module here is one of its steps, and runs by itself too.

    kernels   compile and probe every kernel        rehearse  check gpuclust's answers, on few rows
    timing    the benchmarks, prepared in parallel  tiles     time other tile shapes
    auto      the CPU on 1 to 16 cores beside the GPU, and the constants of `backend="auto"`

`bundle` is run beforehand, on a machine with a network.
"""

import sys
from pathlib import Path

SITE = Path(__file__).parents[2] / "build" / "site"  # Where `bundle` puts its packages.
sys.path.append(str(SITE))
