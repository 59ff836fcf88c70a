"""A user's own images: the photos in a folder, and images that a table holds as base64 text."""

import base64
import binascii
import logging
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from foveate import outputs
from foveate.benchmarks.base import some
from foveate.errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".tga"),
)
# How JPEG, PNG, GIF, WebP, TIFF and BMP files begin in base64.
BASE64_IMAGE = re.compile(r"(?:data:image/[\w+.-]+;base64,)?((?:/9j/|iVBOR|R0lGOD|UklGR|SUkq|TU0A|Qk)[\w+/=\s]{40,})")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class EmbeddedImage:
    encoded: str = field(repr=False)
    name: str = field(compare=False)  # where it first stands

    def read(self) -> bytes:
        try:
            return base64.b64decode(self.encoded)
        except binascii.Error as error:
            raise InputError(f"cannot decode image {self.name}: its base64 text is cut short or damaged") from error


def embedded_image(cell: str, where: str) -> EmbeddedImage | None:
    found = BASE64_IMAGE.fullmatch(cell)
    return EmbeddedImage(found[1], where) if found else None


def photos_in(folder: Path) -> list[str]:
    """The images in a folder and its subfolders, linked ones included, but not the pictures that foveate drew."""
    photos: list[str] = []
    others: list[str] = []
    visited = set()
    for parent, subfolders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        here = Path(parent)
        if here.resolve() in visited or _is_early_output(here):
            subfolders.clear()
            continue
        visited.add(here.resolve())
        # Real folders come first, so that a link to one of them is what gets skipped.
        visible = (name for name in subfolders if not name.startswith("."))
        subfolders[:] = sorted(visible, key=lambda name: ((here / name).is_symlink(), name))
        own = set(outputs.own_files(here))
        for name in names:
            path = here / name
            if name.startswith(".") or path in own:
                continue
            found = photos if path.suffix.lower() in IMAGE_SUFFIXES else others
            found.append(path.relative_to(folder).as_posix())
    if others:
        log.warning("%s: %d files are not named as images, and are left out: %s", folder, len(others), some(others, 3))
    return sorted(photos)


def _is_early_output(folder: Path) -> bool:
    """The pictures of a run by release 0.1.0, which kept no list of its files."""
    return folder.name == "pictures" and (folder.parent / "run.json").is_file()


def _refuse(error: OSError) -> None:
    raise InputError(f"cannot read the folder {error.filename}: {error.strerror}") from error
