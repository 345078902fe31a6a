"""The disk cache never hands back the wrong code, and recovers from damage."""

import errno
import os
import pickle
import runpy
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import llvmlite.binding
import numba
import pytest
from numba.core import caching, codegen

from gpuclust.backends.numpy.runtime import jit

PACKAGE = Path(__file__).parents[3] / "gpuclust"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """A function that returns the kernel `x + version`, as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def load(version):
        (tmp_path / "source.py").write_text(f"def add(x):\n    return x + {version}\n")
        return jit.kernel(runpy.run_path(str(tmp_path / "source.py"))["add"])

    return load


def test_an_upgrade_on_a_full_disk_leaves_no_old_code_in_use(load, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert load(1)(0) == 1
    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_data", full)  # The small index still fits.
    assert [load(2)(0), load(2)(0)] == [2, 2]


def test_an_index_that_names_a_lost_class_is_written_again(load, tmp_path):
    load(1)(0)
    (file,) = tmp_path.rglob("*.nbi")
    file.write_bytes(pickle.dumps(numba.__version__) + b"cgpuclust.moved_away\nLoop\n.")
    assert load(1)(0) == 1


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_an_emptied_file_is_written_again(load, tmp_path, pattern):
    load(1)(0)
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(b"")
    assert load(1)(0) == 1
    again = load(1)
    assert again(0) == 1
    assert again.stats.cache_hits


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_damage_anywhere_in_a_file_is_never_run(load, tmp_path, pattern):
    load(1)(0)
    (file,) = tmp_path.rglob(pattern)
    whole = file.read_bytes()
    name = whole.index(b"add")  # In the index, that of the file of code.
    for at in [name, *range(len(whole) // 6, len(whole) - 100, len(whole) // 6)]:
        file.write_bytes(whole[:at] + bytes(2) + b"\xff" + whole[at + 3 :])
        add = load(1)
        assert add(0) == 1
        assert pattern == "*.nbi" or not add.stats.cache_hits
    again = load(1)
    assert again(0) == 1
    assert again.stats.cache_hits


def run(script, path, folder):
    variables = {"PYTHONPATH": str(path), "XDG_CACHE_HOME": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    words = [sys.executable, "-c", script]
    done = subprocess.run(words, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


SOURCES = {
    "constant": "OFFSET = 100\n",
    "step": """
from typing import NamedTuple
from gpuclust.backends.numpy.runtime.jit import compiled

@compiled
class Step(NamedTuple):
    size: int

    def apply(self, x):
        return x + 10 * self.size
""",
    "entry": """
from gpuclust.backends.numpy.runtime.jit import kernel
from gpuclust.constant import OFFSET

@kernel
def entry(steps):
    return steps[0].apply(OFFSET)
""",
}


def test_an_edit_to_anything_that_a_kernel_is_made_of_is_noticed(tmp_path):
    """The edits keep each file's size and time, as some ways of installing do."""
    package = shutil.copytree(PACKAGE, tmp_path / "gpuclust", ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in SOURCES.items():
        (package / f"{name}.py").write_text(source)

    def answer(name, old, new):
        file = package / f"{name}.py"
        before = file.stat()
        file.write_text(file.read_text().replace(old, new))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        script = "from gpuclust.entry import entry; from gpuclust.step import Step"
        return run(f"{script}; print(entry((Step(1), 0)), len(entry.stats.cache_hits))", tmp_path, tmp_path)

    assert answer("step", "10", "10") == ["110", "0"]
    assert answer("step", "10", "20") == ["120", "0"]
    assert answer("constant", "100", "300") == ["320", "0"]
    assert answer("distances", "Return", "RETURN") == ["320", "1"]  # The kernel takes nothing from there.


@pytest.mark.parametrize("name", ["library.zip", "library.pyz"])
def test_the_package_runs_from_an_archive(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        for file in PACKAGE.rglob("*.py"):
            archive.write(file, file.relative_to(PACKAGE.parent))
    script = "import gpuclust; print(*gpuclust.cut([[0.0, 1, 1, 2], [2, 3, 5, 3]], n_clusters=2), gpuclust.__file__)"
    assert run(script, tmp_path / name, tmp_path) == ["0", "0", "1", str(tmp_path / name / "gpuclust" / "__init__.py")]


@pytest.mark.parametrize("is_cached", [False, True])
def test_ctrl_c_waits_until_llvm_has_taken_a_module(load, monkeypatch, is_cached):
    if is_cached:
        load(1)(0)
    add_module, steps = llvmlite.binding.ExecutionEngine.add_module, []

    def interrupted(engine, module):
        if not steps:
            steps.append("signal")
            signal.raise_signal(signal.SIGINT)
        add_module(engine, module)
        steps.append("added")

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        monkeypatch.setattr(llvmlite.binding.ExecutionEngine, "add_module", interrupted)
        with pytest.raises(KeyboardInterrupt):
            (add := load(1))(0)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert steps[:2] == ["signal", "added"]
    assert add(0) == 1


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_while_llvm_hands_over_its_code(load, monkeypatch):
    def interrupted(library, done):
        if done and library.name == "add":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(codegen.JITCodeLibrary, "_compiled", property(lambda _: False, interrupted), raising=False)
        with pytest.raises(KeyboardInterrupt):
            (add := load(1))(0)
    assert add(0) == 1
