"""Take the GPU peers to a machine with no network.

On a Linux machine with PyTorch, `python -m bench.gpu.bundle` downloads them into `build/bundle`, and unpacks the wheels
into `build/site`. Both folders travel with the tree. Two peers come as source: `python -m bench.gpu` builds them.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.gpu import SITE

FOLDER = SITE.with_name("bundle")
# With what they need beyond PyTorch, and the two small packages that gpuclust needs beyond scikit-learn and Numba.
WHEELS = ("flashlib", "flash-kmeans", "tqdm", "nvidia-ml-py", "psutil")
SOURCES = ("cuhc", "dbscan-torch")
BUILD_TOOLS = ("scikit-build-core", "pathspec", "packaging", "wheel")


def download() -> None:
    _pip("download", "-d", FOLDER, *WHEELS, *BUILD_TOOLS)
    unpack(*FOLDER.glob("*.whl"))  # pip reads a source package by its build tool, and with PyTorch as it is here.
    _pip("download", "--no-build-isolation", "-d", FOLDER, *SOURCES)


def unpack(*packages: Path) -> None:
    _pip("install", "--no-index", "--no-build-isolation", "--upgrade", "--target", SITE, *packages)


def build() -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(unpack, FOLDER.glob("*.tar.gz")))


def _pip(*words: str | Path) -> None:
    command = [sys.executable, "-m", "pip", "--quiet", *words, "--no-deps"]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": str(SITE)}, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench.gpu.bundle", description=__doc__)
    parser.add_argument("action", nargs="?", choices=["download", "build"], default="download")
    download() if parser.parse_args().action == "download" else build()
