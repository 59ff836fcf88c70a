"""Datasets as release 0.1.0 read them. Its stored answers belong to these samples, so its runs are opened with them."""

from pathlib import Path

from foveate.benchmarks.custom import Custom
from foveate.benchmarks.demo import FOLDER, Demo
from foveate.benchmarks.formats.entries import Entry

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif")


class OldCustom(Custom):
    """Asks questions exactly as written, reads no `target`, and takes fewer of a folder's photos."""

    def __post_init__(self) -> None:
        self.verbatim = True
        super().__post_init__()

    def entries(self, path: Path) -> list[Entry]:
        entries = super().entries(path)
        if path.is_dir():
            return [entry for entry in entries if _was_listed(path, Path(entry.text("image")))]
        for entry in entries:
            entry.pop("target", None)
        return entries


class OldDemo(Demo):
    scenes = FOLDER / "release_0_1"


def _was_listed(folder: Path, photo: Path) -> bool:
    in_linked_folder = any((folder / parent).is_symlink() for parent in photo.parents[:-1])
    return photo.suffix.lower() in IMAGE_SUFFIXES and not in_linked_folder
