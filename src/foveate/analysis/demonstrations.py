"""What VTI is calibrated on: images, each with a truthful and a hallucinated caption."""

import random
from pathlib import Path
from typing import NamedTuple

from pydantic import NonNegativeInt, PositiveInt

from foveate.benchmarks.base import Sample
from foveate.benchmarks.formats.entries import read_entries
from foveate.benchmarks.sources.folders import ImageFolder
from foveate.config.settings import Folder, Settings, Share
from foveate.errors import InputError
from foveate.files import cache_dir
from foveate.images import ImageFile

# The authors' file has no licence, so it is downloaded and never passed on.
AUTHORS_URL = (
    "https://raw.githubusercontent.com/shengliu66/VTI/bb5dfee33a9e555f22af9faa7b3495c0ac3df69e/"
    "experiments/data/hallucination_vti_demos.jsonl"
)
AUTHORS_SHA256 = "5ce467817fc2a29735715fd6793b4927268cfff030e798f9f3a60a1fcb575d0d"
FIELDS = ("image", "question", "value", "h_value")


class Demonstration(NamedTuple):
    image: ImageFile
    question: str
    truthful: str
    hallucinated: str


class Demonstrations(Settings):
    path: Folder | None
    images: Folder | None
    count: PositiveInt
    trials: PositiveInt
    mask_ratio: Share
    seed: NonNegativeInt
    as_released: bool

    def read(self, data: Path | None) -> list[Demonstration]:
        """Downloads what is missing. `data` is the folder with local copies of the benchmarks."""
        path = self.path or _authors_file()
        entries = read_entries(path, FIELDS)
        if len(entries) > self.count:
            entries = random.Random(self.seed).sample(entries, self.count)
        if len(entries) < 2:
            raise InputError(f"a principal direction needs at least two demonstrations, not {len(entries)}")
        folder = self._folder(data)
        found = []
        for entry in entries:
            image, *texts = (entry.text(field).strip() for field in FIELDS)
            if not all(texts) or texts[1] == texts[2]:
                raise entry.error("a demonstration needs a `question`, and two captions that differ")
            found.append(Demonstration(folder.file(image), *texts))
        samples = [Sample(str(number), each.image, each.question) for number, each in enumerate(found)]
        if folder.url:
            try:
                folder.fetch(samples, "chair")
            except InputError as error:
                raise InputError(f"{error.__cause__}: set demonstrations.images= to COCO's train2014") from error
        folder.verify(samples)
        return found

    def _folder(self, data: Path | None) -> ImageFolder:
        advice = "set demonstrations.images="
        if self.images or self.path:
            return ImageFolder(self.images or Path(str(self.path)).parent, advice=advice)
        if data:
            return ImageFolder(data / "coco" / "train2014", advice=advice)
        coco = ImageFolder.coco("train2014")
        return ImageFolder(coco.path, coco.url, advice)


def _authors_file() -> Path:
    from foveate.download import fetch

    try:
        return fetch(AUTHORS_URL, cache_dir() / "vti" / "demonstrations.jsonl", AUTHORS_SHA256)
    except InputError as error:
        raise InputError(f"{error}: set demonstrations.path= to a copy, or to a file of your own") from error
