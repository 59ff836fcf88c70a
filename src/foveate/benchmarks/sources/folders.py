"""Where a benchmark's images are: a folder of the user's, or the cache, filled from COCO's site."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from foveate.benchmarks.base import Sample
from foveate.benchmarks.formats.entries import as_path
from foveate.errors import InputError
from foveate.files import cache_dir
from foveate.images import ImageFile

COCO_SITE = "http://images.cocodataset.org"
CONNECTIONS = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageFolder:
    path: Path
    url: str | None = None  # serves the files that `path` lacks
    advice: str = "set dataset.images="  # for when the images are not there

    @classmethod
    def given(cls, images: object) -> "ImageFolder":
        path = as_path(images)
        if not path.is_dir():
            raise InputError(f"dataset.images: {path} is not a folder")
        return cls(path)

    @classmethod
    def coco(cls, split: str) -> "ImageFolder":
        return cls(cache_dir() / "coco" / split, f"{COCO_SITE}/{split}")

    def file(self, name: str) -> ImageFile:
        return ImageFile(self.path / name)

    def missing(self, samples: Sequence[Sample]) -> list[str]:
        absent = _absent(samples) if self.url else []
        return [f"{len(absent):,} images from {self.url}"] if absent else []

    def fetch(self, samples: Sequence[Sample], dataset: str) -> None:
        """Make the samples' images readable. One that cannot be had is left to fail alone, when it is read."""
        if self.url:
            try:
                self._download(_absent(samples))
            except InputError as error:
                fix = f"run `foveate prepare dataset={dataset}` where there is a network, or set dataset.images="
                raise InputError(f"{error}: {fix}") from error
        elif not self.path.is_dir():
            raise InputError(f"there is no image folder {self.path}: {self.advice}")
        elif (paths := _paths(samples)) and not any(path.is_file() for path in paths):
            raise InputError(f"{self.path} has none of the images, such as {paths[0]}: {self.advice}")

    def verify(self, samples: Sequence[Sample]) -> None:
        absent = _absent(samples)
        if absent:
            problem = f"images missing from {self.path}: {len(absent):,}, such as {absent[0].name}"
            raise InputError(f"{problem}; {self.advice}")

    def _download(self, paths: list[Path]) -> None:
        from tqdm import tqdm

        from foveate.download import NotServed, fetch

        def get(path: Path) -> None:
            try:
                fetch(f"{self.url}/{path.name}", path)
            except NotServed as error:
                log.warning("%s", error)

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(tqdm(pool.map(get, paths), desc="images", total=len(paths), delay=2, leave=False))


def _paths(samples: Sequence[Sample]) -> list[Path]:
    names = dict.fromkeys(image.name for sample in samples for image in sample.images)
    return list(map(Path, names))


def _absent(samples: Sequence[Sample]) -> list[Path]:
    return [path for path in _paths(samples) if not path.is_file()]


def coco_id(row_id: str, where: object) -> int:
    if not (row_id.isascii() and row_id.isdigit() and len(row_id) <= 12):
        raise InputError(f"{where}: {row_id[:60]!r} is not a COCO image id")
    return int(row_id)
