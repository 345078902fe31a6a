"""SciPy's optimal leaf ordering (Bar-Joseph, Gifford and Jaakkola, 2001).

It takes up to cubic time in one call, which holds the GIL and ignores Ctrl-C. So a long one runs in a child process.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
from contextlib import suppress

from gpuclust.backends.protocol import Array

_MOST_ROWS_IN_PROCESS = 1300  # About a second.
_PROGRAM = """
import pickle, sys
sys.path[:], matrix, distances = pickle.load(sys.stdin.buffer)
from scipy.cluster.hierarchy import optimal_leaf_ordering
pickle.dump(optimal_leaf_ordering(matrix, distances), sys.stdout.buffer)
"""


def optimally_ordered(matrix: Array, distances: Array) -> Array:
    """Turn the branches of a linkage matrix, given the condensed distances."""
    from scipy.cluster.hierarchy import optimal_leaf_ordering

    can_start_python = sys.executable and not getattr(sys, "frozen", False)
    if len(matrix) >= _MOST_ROWS_IN_PROCESS and can_start_python:
        with suppress(OSError, subprocess.CalledProcessError):  # The call below then answers, or raises the cause.
            return _ordered_in_child_process(matrix, distances)
    return optimal_leaf_ordering(matrix, distances)


def _ordered_in_child_process(matrix: Array, distances: Array) -> Array:
    request = pickle.dumps((sys.path, matrix, distances), protocol=5)
    child = subprocess.run([sys.executable, "-I", "-c", _PROGRAM], input=request, capture_output=True, check=True)
    return pickle.loads(child.stdout)
