"""A user's own images: the photos in a folder, images that a table holds as base64 text, and a row's several."""

import base64
import binascii
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from foveate import outputs
from foveate.benchmarks.base import Sample, some
from foveate.benchmarks.formats.entries import Entry
from foveate.benchmarks.formats.question_files import values_in
from foveate.benchmarks.sources.folders import ImageFolder
from foveate.errors import InputError
from foveate.images import ImageSource
from foveate.models.marks import MARK, numbers_named

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".tga"),
)
# How JPEG, PNG, GIF, WebP, TIFF and BMP files begin in base64.
BASE64_IMAGE = re.compile(r"(?:data:image/[\w+.-]+;base64,)?((?:/9j/|iVBOR|R0lGOD|UklGR|SUkq|TU0A|Qk)[\w+/=\s]{40,})")
IMAGE_COLUMNS = ("image", "images", "image_path")  # the first that a row fills counts
IMAGE_HEADERS = (*IMAGE_COLUMNS, "image_1", "image1")
NUMBERED_IMAGE = re.compile(r"image_?([0-9]{1,2})")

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


def images_of_rows(entries: list[Entry], ids: list[str], folder: ImageFolder) -> list[list[ImageSource | None]]:
    """Each row's images by their numbers, with None for an empty cell."""
    if entries and not any(name in entry for entry in entries for name in IMAGE_HEADERS):
        advice = "if no question has an image, add the column and leave it empty"
        raise entries[0].error(f"no `image` among its fields ({some(entries[0])}); {advice}")
    rows = list(map(_image_cells, entries))
    sources: dict[str, ImageSource | None] = {"": None}
    embedded_by_id = {}
    for entry, key, cells in zip(entries, ids, rows, strict=True):
        for cell in cells:
            if "://" in cell:
                raise entry.error(f"`image` must be a file, not the URL {cell[:80]}")
            if cell not in sources:
                sources[cell] = embedded_image(cell, entry.where) or folder.file(cell.replace("\\", "/"))
        if len(cells) == 1 and isinstance(sources[cells[0]], EmbeddedImage):
            embedded_by_id[key] = sources[cells[0]]
    # VLMEvalKit writes a repeated image as the id of the entry that holds it.
    return [[embedded_by_id.get(cell) or sources[cell] for cell in cells] for cells in rows]


def _image_cells(entry: Entry) -> list[str]:
    given = {name: cells for name in IMAGE_COLUMNS if name in entry and any(cells := values_in(entry, name))}
    if "image" in given and "images" in given:
        raise entry.error("`image` clashes with `images`: give a row's images in one of them")
    cells = next(iter(given.values()), [])
    numbered = {int(found[1]): name for name in entry if (found := NUMBERED_IMAGE.fullmatch(name))}
    for number, name in sorted(numbered.items()):
        cell = entry.optional(name)
        cells += [""] * (number - len(cells))
        if cell and (number == 0 or cells[number - 1]):
            raise entry.error(f"`{name}` clashes with another column: number a row's images once each, from 1")
        if cell:
            cells[number - 1] = cell
    return cells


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


def with_images(sample: Sample, images: Sequence[ImageSource | None], entry: Entry, named_only: bool = False) -> Sample:
    """The sample with a row's images, None being an empty cell. The marks in its text are numbered to match."""
    if len(images) == 1 and images[0] is not None and not named_only:
        return replace(sample, image=images[0])
    named = numbers_named(" ".join([sample.question, *sample.options, sample.prompt]))
    given = {number: image for number, image in enumerate(images, 1) if image is not None}
    if lacking := named - given.keys():
        raise entry.error(f"the text names <image {min(lacking)}>, but the row has no such image")
    numbers = sorted(named if named_only else given)

    def renumbered(text: str) -> str:
        return MARK.sub(lambda mark: f"<image {numbers.index(int(mark[1])) + 1}>", text)

    return replace(
        sample,
        image=given[numbers[0]] if numbers else None,
        more_images=tuple(given[number] for number in numbers[1:]),
        question=renumbered(sample.question),
        options=tuple(map(renumbered, sample.options)),
        prompt=renumbered(sample.prompt),
    )
