"""The manual keeps up with the kernels."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]


def test_the_manual_names_every_kernel_file():
    named = set(re.findall(r"`(?:kernels/)?(?:\w+/)?(\w+\.cuh?)`", (ROOT / "docs/cuda.md").read_text("utf-8")))
    assert named == {path.name for path in (ROOT / "kernels").glob("*/*.cu*")}
