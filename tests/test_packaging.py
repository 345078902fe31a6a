"""What a user gets from a wheel, away from the checkout."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parent.parent
SHIPPED = {"gpuclust": "gpuclust", "kernels": "gpuclust/kernels"}


def files_under(folder):
    return {
        path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    }


def test_the_wheel_ships_every_file_and_runs_the_demo(tmp_path):
    # Building leaves files behind, and picks up those of an earlier build, so it works on a copy.
    source, target = tmp_path / "source", tmp_path / "target"
    for folder in SHIPPED:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    expected = {home / path for folder, home in SHIPPED.items() for path in files_under(source / folder)}

    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "-w", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--no-compile", "--target", target, wheel], check=True)
    shutil.rmtree(source)

    assert {"gpuclust" / path for path in files_under(target / "gpuclust")} == expected
    assert {path.suffix for path in expected} >= {".py", ".cu", ".cuh", ".typed"}
    assert {path.name for path in target.iterdir() if path.suffix != ".dist-info"} == {"bin", "gpuclust"}

    # -S leaves out the hook of an editable install, which would fill any gap from the checkout.
    paths = os.pathsep.join([str(target), *site.getsitepackages(), site.getusersitepackages()])
    printed = subprocess.check_output(
        [sys.executable, "-S", target / "bin" / "gpuclust", "demo"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": paths},
        text=True,
    )
    script = (
        "from gpuclust.backends.cuda.runtime.launch import source; assert 'struct Rows' in source('pairwise/argmin.cu')"
    )
    subprocess.run([sys.executable, "-S", "-c", script], cwd=tmp_path, env={"PYTHONPATH": paths}, check=True)
    assert "273,280 pixels" in printed
    assert "Backend: numpy" in printed
    with Image.open(tmp_path / "gpuclust-demo.png") as picture:
        assert (picture.size, len(picture.getcolors())) == ((640, 427), 64)


def test_a_plain_clone_finds_its_kernels(tmp_path):
    for folder in SHIPPED:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "kernels" / "marker.cu").write_text("from the clone")
    script = "from gpuclust.backends.cuda.runtime.launch import source; print(source('marker.cu'))"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(site.getsitepackages())}
    assert b"from the clone" in subprocess.check_output(
        [sys.executable, "-S", "-c", script], cwd=tmp_path, env=environment
    )
