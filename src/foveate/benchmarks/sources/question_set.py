"""A published set of questions: from a local copy in its official layout, or else from the hub."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from foveate.benchmarks.base import Sample, arrange
from foveate.benchmarks.formats.entries import Entry, as_path, read_entries
from foveate.benchmarks.scoring.questions import Questions
from foveate.benchmarks.sources.folders import ImageFolder
from foveate.benchmarks.sources.hub import HubSplit
from foveate.errors import InputError
from foveate.images import ImageFile


@dataclass(kw_only=True)
class QuestionSet(Questions):
    name: ClassVar[str]
    count: ClassVar[int]
    hub_files: ClassVar[str]
    folder: ClassVar[str]  # under `root`
    file: ClassVar[str]
    coco_split: ClassVar[str] = ""  # holds the images, if they are COCO's
    image_folder: ClassVar[str] = ""  # otherwise they are here, beside `file`

    hub: Sequence[str] | str = ()
    path: str | Path | None = None
    images: str | Path | None = None
    root: str | Path | None = None

    @abstractmethod
    def sample(self, row: Entry, image: ImageFile) -> Sample:
        """From a record with the official file's fields."""

    @abstractmethod
    def image_name(self, row: Entry) -> str: ...

    def from_hub(self, row: Entry) -> Entry:
        """A hub row with the official file's fields."""
        return row

    def read(self, path: Path) -> Iterable[Entry]:
        return read_entries(path / self.file if path.is_dir() else path)

    def samples(self) -> list[Sample]:
        images = self._images
        samples = [
            self.sample(row, images.file(self.image_name(row) if self._local else row["image"])) for row in self.rows
        ]
        return arrange(samples, self._local or self._hub.index)

    def missing(self) -> list[str]:
        if self._local:
            return self._images.missing(self.samples())
        return [] if self._hub.index.is_file() else [f"{self.name} from the hub ({self._hub.repositories[0]})"]

    def prepare(self) -> None:
        samples = self.samples()
        self.fetch_images(samples)
        self._images.verify(samples)

    def fetch_images(self, samples: Sequence[Sample]) -> None:
        self._images.fetch(samples, self.name)

    @cached_property
    def rows(self) -> list[Entry]:
        return list(self.read(self._local) if self._local else map(self.from_hub, self._hub.rows()))

    @cached_property
    def _local(self) -> Path | None:
        if self.path is not None:
            return as_path(self.path)
        return None if self.root is None else as_path(self.root) / self.folder

    @property
    def _hub(self) -> HubSplit:
        if not self.hub:
            raise InputError(f"{self.name} needs dataset.path= or dataset.hub=")
        return HubSplit(self.name, [self.hub] if isinstance(self.hub, str) else self.hub, self.hub_files, self.count)

    @property
    def _images(self) -> ImageFolder:
        if not self._local:
            if self.images is not None:
                raise InputError("dataset.images needs dataset.path too: the hub's questions come with their images")
            return ImageFolder(self._hub.folder)
        if self.images is not None:
            return ImageFolder.given(self.images)
        if not self.coco_split:
            return ImageFolder((self._local if self._local.is_dir() else self._local.parent) / self.image_folder)
        if self.root is not None:
            return ImageFolder(as_path(self.root) / "coco" / self.coco_split)
        return ImageFolder.coco(self.coco_split)
