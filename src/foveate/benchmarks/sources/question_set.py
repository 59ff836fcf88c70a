"""A published set of questions: from a local copy in its official layout, from the hub, or from its authors' files."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

from foveate.benchmarks.base import Sample, arrange
from foveate.benchmarks.formats.entries import Entry, as_path, read_entries
from foveate.benchmarks.scoring.questions import Questions
from foveate.benchmarks.sources.folders import ImageFolder
from foveate.benchmarks.sources.hub import HubSplit
from foveate.errors import InputError
from foveate.files import cache_dir
from foveate.images import ImageFile

GITHUB = "https://raw.githubusercontent.com"


class Download(NamedTuple):
    """One of the authors' files."""

    url: str
    name: str  # within the benchmark's folder in the cache
    sha256: str | None = None


class Layout(NamedTuple):
    folder: str  # under `root`, and in the cache
    questions: int  # a local copy may have fewer
    file: str = ""  # holds the questions
    hub_files: str = ""  # the pattern of the hub's parquet files, if the hub is a source
    downloads: tuple[Download, ...] = ()
    coco_split: str = ""  # holds the images, if they are COCO's
    image_folder: str = ""  # otherwise they are here, beside `file`
    image_advice: str = "set dataset.images="  # for when they are not there


@dataclass(kw_only=True)
class QuestionSet(Questions):
    name: ClassVar[str]

    hub: Sequence[str] | str | None = None
    path: str | Path | None = None
    images: str | Path | None = None
    root: str | Path | None = None

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def sample(self, entry: Entry, image: ImageFile) -> Sample:
        """From an entry with the official file's fields."""

    @abstractmethod
    def image_path(self, entry: Entry) -> str:
        """Where an entry's image is within the image folder."""

    def read(self, path: Path) -> Iterable[Entry]:
        """The entries of a copy in the official layout."""
        return read_entries(path / self.layout.file if path.is_dir() else path)

    def from_hub(self, entries: list[Entry]) -> Iterable[Entry]:
        """The hub's rows with the official file's fields, and with the image's official name in `image_name`."""
        return entries

    def samples(self) -> list[Sample]:
        return list(self._samples)

    def image_name(self, sample: Sample) -> str:
        return self._hub_image_names[sample.id] if self.on_hub else super().image_name(sample)

    def missing(self) -> list[str]:
        lacking = []
        if self.on_hub and not self.hub_split.unpacked.index.is_file():
            lacking.append(f"{self.name} from the hub ({self.hub_split.repositories[0]})")
        if not self.local:
            lacking += [each.url for each in self.layout.downloads if not (self._cache / each.name).is_file()]
        if not self.image_folder.url:
            if not (self.local or self.on_hub or self.image_folder.path.is_dir()):
                lacking.append(f"{self.name}'s images, which you must fetch yourself: {self.image_folder.advice}")
            return lacking
        if lacking:  # which images are needed is not known yet
            return [*lacking, f"images from {self.image_folder.url}"]
        return self.image_folder.missing(self._samples)

    def prepare(self) -> None:
        self.fetch_images(self._samples)
        self.image_folder.verify(self._samples)

    def fetch_images(self, samples: Sequence[Sample]) -> None:
        self.image_folder.fetch(samples, self.name)

    def download(self, downloads: Iterable[Download]) -> Path:
        """The folder in the cache that then holds these files."""
        from foveate.download import fetch

        try:
            for each in downloads:
                fetch(each.url, self._cache / each.name, each.sha256)
        except InputError as error:
            fix = f"run `foveate prepare dataset={self.name}` where there is a network, or set dataset.path="
            raise InputError(f"{error}: {fix}") from error
        return self._cache

    @cached_property
    def entries(self) -> list[Entry]:
        if self.local and not self.local.exists():
            raise InputError(f"{self.name} is not at {self.local}: set data= or dataset.path= to where it is")
        if self.local:
            return list(self.read(self.local))
        if self.on_hub:
            return list(self.from_hub(list(self.hub_split.entries())))
        if not self.layout.downloads:
            raise InputError(f"{self.name} needs dataset.path= or dataset.hub=")
        entries = list(self.read(self.download(self.layout.downloads)))
        if len(entries) != self.layout.questions:
            raise InputError(f"{self._cache} has {len(entries):,} questions, not {self.layout.questions:,}: delete it")
        return entries

    @cached_property
    def local(self) -> Path | None:
        if self.path is not None:
            return as_path(self.path)
        return None if self.root is None else as_path(self.root) / self.layout.folder

    @property
    def on_hub(self) -> bool:
        return bool(not self.local and self.hub and self.layout.hub_files)

    @property
    def hub_split(self) -> HubSplit:
        repositories = [self.hub] if isinstance(self.hub, str) else self.hub or []
        return HubSplit(self.name, repositories, self.layout.hub_files, self.layout.questions)

    @cached_property
    def image_folder(self) -> ImageFolder:
        layout = self.layout
        if self.on_hub:
            if self.images is not None:
                raise InputError("dataset.images needs dataset.path too: the hub's questions come with their images")
            return ImageFolder(self.hub_split.unpacked.folder)
        if self.images is not None:
            return ImageFolder(ImageFolder.given(self.images).path, advice=layout.image_advice)
        home = self.local or self._cache
        if home.is_file():
            home = home.parent
        if not layout.coco_split:
            return ImageFolder(home / layout.image_folder, advice=layout.image_advice)
        if (home / layout.coco_split).is_dir():
            return ImageFolder(home / layout.coco_split)
        if self.root is not None:
            return ImageFolder(as_path(self.root) / "coco" / layout.coco_split)
        return ImageFolder.coco(layout.coco_split)

    @property
    def _cache(self) -> Path:
        return cache_dir() / "datasets" / self.layout.folder

    @cached_property
    def _in_file_order(self) -> list[Sample]:
        folder = self.image_folder
        paths = [entry.text("image") if self.on_hub else self.image_path(entry) for entry in self.entries]
        images = {path: folder.file(path) for path in set(paths)}
        return [self.sample(entry, images[path]) for entry, path in zip(self.entries, paths, strict=True)]

    @cached_property
    def _samples(self) -> list[Sample]:
        return arrange(self._in_file_order, self.local or self.name)

    @cached_property
    def _hub_image_names(self) -> dict[str, str]:
        pairs = zip(self._in_file_order, self.entries, strict=True)
        return {sample.id: entry.optional("image_name") for sample, entry in pairs}
