"""Where downloads are kept, and how files are replaced."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "foveate")
    return Path(os.environ.get("FOVEATE_CACHE") or default).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path that takes the place of `path` on success, so that no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
