"""Replacing a file in one step."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a draft that takes the place of `path`, and its permissions, if the block ends well."""
    target = Path(os.path.realpath(path))  # Write through a link, and leave the link.
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not an ordinary file, and cannot be replaced.")
    draft = target.with_name(f".gpuclust-{os.urandom(8).hex()}.tmp")
    try:
        file = draft.open("xb")
    except OSError as error:
        error.filename = str(path)  # The user has never heard of the draft.
        raise
    try:
        with file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
