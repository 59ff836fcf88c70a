"""Benchmarks whose images are downloaded apart from their questions, and only for a run."""

import shutil
import tarfile
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, ClassVar
from zipfile import BadZipFile, ZipFile

from foveate.benchmarks.base import Sample
from foveate.benchmarks.sources.question_set import QuestionSet
from foveate.errors import InputError
from foveate.files import cache_dir, replacing


class SetWithFetchedImages(QuestionSet):
    image_source: ClassVar[str]  # in words

    @abstractmethod
    def download_images(self, samples: Sequence[Sample]) -> None:
        """Put at least these samples' images into the image folder."""

    @property
    def home(self) -> Path:
        """The folder of the benchmark's files."""
        if self.local:
            return self.local.parent if self.local.is_file() else self.local
        return cache_dir() / "datasets" / self.layout.folder

    def missing(self) -> list[str]:
        if self.local:
            return []
        lacking = [each.url for each in self.layout.downloads if not (self.home / each.name).is_file()]
        if self.images is None and (lacking or _without_image(self.samples())):
            lacking.append(f"{self.name}'s images, from {self.image_source}")
        return lacking

    def fetch_images(self, samples: Sequence[Sample]) -> None:
        if not self.local and self.images is None and _without_image(samples):
            self.download_images(_without_image(samples))
        super().fetch_images(samples)


def extract_images(url: str, folder: Path, samples: Sequence[Sample]) -> None:
    """Download a zip or tar archive, and keep the samples' images, wherever in it they lie."""
    from filelock import FileLock

    from foveate.download import fetch

    archive = folder.parent / url.rpartition("/")[2]
    with FileLock(f"{archive}.lock"):
        wanted = {path.name for path in map(_image_file, _without_image(samples))}
        if not wanted:  # another process has done it
            return
        try:
            fetch(url, archive)
        except InputError as error:
            raise InputError(
                f"{error}: run `foveate prepare` where there is a network, or set dataset.images="
            ) from error
        try:
            for name, source in _members(archive, wanted):
                with replacing(folder / name) as scratch, scratch.open("wb") as file:
                    shutil.copyfileobj(source, file)
        except (BadZipFile, tarfile.TarError, EOFError, zlib.error) as error:
            archive.unlink()
            raise InputError(f"{archive} arrived damaged and was removed: try again") from error
        if lacking := _without_image(samples):
            raise InputError(f"{archive} lacks {_image_file(lacking[0]).name}: set dataset.images=")
        archive.unlink()


def _members(archive: Path, names: set[str]) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix == ".zip":
        with ZipFile(archive) as zipped:
            for path in zipped.namelist():
                if Path(path).name in names:
                    yield Path(path).name, zipped.open(path)
        return
    with tarfile.open(archive, "r|*") as tar:
        for member in tar:
            source = tar.extractfile(member) if member.isfile() and Path(member.name).name in names else None
            if source:
                yield Path(member.name).name, source


def _image_file(sample: Sample) -> Path:
    return Path(sample.images[0].name)


def _without_image(samples: Sequence[Sample]) -> list[Sample]:
    return [sample for sample in samples if not _image_file(sample).is_file()]
