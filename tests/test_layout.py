"""Imports point one way, and each heavy library stays in its room."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "gpuclust"
ALGORITHMS = ("distances", "prototype", "density", "hierarchy", "quality", "decomposition", "neighbors", "linalg")
LAYERS = [
    ("__version__", "warn"),
    ("backends",),
    ("inputs", "execution", "sequential", "progress"),
    ("estimator",),
    ALGORITHMS,
    ("plot", "persistence"),
    ("tables",),
    ("cli",),
    ("__main__",),
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}
ROOMS = {
    "cupy": ("backends/cuda/",),
    "cupyx": ("backends/cuda/",),
    "pynvml": ("backends/cuda/",),
    "numba": ("backends/numpy/", "sequential/"),
    "llvmlite": ("backends/numpy/",),
}


@pytest.fixture(scope="module")
def imports():
    """Pairs of a file in the package and the parts of a dotted name that it imports."""
    found = []
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found += [(path.relative_to(PACKAGE).as_posix(), f"{prefix}{a.name}".split(".")) for a in node.names]
    assert len(found) > 100
    return found


def test_no_layer_imports_one_above_it(imports):
    def height(file):
        return HEIGHTS[file.split("/")[0].removesuffix(".py")]

    public = HEIGHTS["prototype"]  # What `from gpuclust import KMeans` reaches.
    ours = [(file, name[1]) for file, name in imports if name[0] == "gpuclust" and name[1:] and file != "__init__.py"]
    assert [(file, part) for file, part in ours if HEIGHTS.get(part, public) > height(file)] == []


def test_libraries_stay_in_their_rooms(imports):
    assert [(file, name) for file, name in imports if not file.startswith(ROOMS.get(name[0], ""))] == []


def test_algorithms_reach_primitives_only_through_the_protocol(imports):
    backends = (["gpuclust", "backends", "numpy"], ["gpuclust", "backends", "cuda"])
    assert [(file, name) for file, name in imports if file.startswith(ALGORITHMS) and name[:3] in backends] == []


def test_algorithms_read_the_backends_name_only_to_report_it():
    files = [path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).as_posix().startswith(ALGORITHMS)]
    lines = [line for path in files for line in path.read_text("utf-8").splitlines() if "backend.name" in line]
    assert lines
    assert [line for line in lines if ".backend_" not in line] == []


def test_no_algorithm_comes_from_scikit_learn(imports):
    borrowed = ("cluster", "mixture", "decomposition", "neighbors", "metrics")
    assert [(file, name) for file, name in imports if name[0] == "sklearn" and name[1] in borrowed] == []
