"""The disk cache never hands back the wrong code, and recovers from damage."""

import errno
import pickle
import runpy

import numba
import pytest
from numba.core import caching, codegen

from gpuclust.backends.numpy import jit


@pytest.fixture
def load(tmp_path, monkeypatch):
    """A function that returns the kernel `x + version`, as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def load(version):
        monkeypatch.setattr(jit, "_imports", lambda *_: ["source"])
        monkeypatch.setattr(jit, "_stamp", lambda _: version)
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
