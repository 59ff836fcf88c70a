"""CHAIR (Rohrbach et al. 2018): objects that a caption of a COCO 2014 image names, but that are not there."""

import hashlib
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from numpy.typing import NDArray

from foveate.benchmarks.base import Benchmark, Judgement, Sample, Scorer, draw, one_of, refuse_repeats, some
from foveate.benchmarks.formats.entries import as_path, read_text
from foveate.benchmarks.formats.known_formats import read_file
from foveate.benchmarks.formats.predictions import image_key
from foveate.benchmarks.scoring import chair_words, english
from foveate.benchmarks.scoring.captions import Named, caption_metrics, judge_caption
from foveate.benchmarks.sources import coco_truth
from foveate.benchmarks.sources.folders import ImageFolder, coco_id
from foveate.errors import InputError
from foveate.files import cache_dir

VOCABULARY_URL = "https://raw.githubusercontent.com/LisaAnne/Hallucination/6e4d33c4bedf6dfcd24c61bf527f40714717be47/data/synonyms.txt"
VOCABULARY_SHA256 = "b685537b36fe21b791c87151b96a991ceb582edff19f3da204dcc7a7905502f2"
DEFAULT_COUNT = 500
ADAIAT_IDS_DIGEST = "899b211cdc536b66"  # of the 500 lowest ids of val2014
LISTED = re.compile(r"""[^\s,;"'\[\]()]+""")

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Chair(Benchmark):
    split: str = "val2014"
    ids: str | Path | int | Sequence[int | str] | None = None
    count: int | None = None
    seed: int | None = None
    path: str | Path | None = None
    images: str | Path | None = None
    truth: str | Path | None = None
    vocabulary: str | Path | None = None
    root: str | Path | None = None

    def __post_init__(self) -> None:
        one_of("split", self.split, ("val2014", "train2014"))
        if self.count is not None and (type(self.count) is not int or self.count < 1):
            raise InputError(f"dataset.count={self.count} is not a positive whole number")
        if self.ids is not None and (self.count, self.seed) != (None, None):
            raise InputError("dataset.ids names the images, so it goes with neither dataset.count nor dataset.seed")

    def samples(self) -> list[Sample]:
        folder = self._images
        return [
            Sample(str(image), folder.file(self._file_name(image)), "", "caption", objects)
            for image, objects in self._truth.items()
        ]

    def judge(self, samples: Sequence[Sample], predictions: Sequence[str], scorer: Scorer) -> list[Judgement]:
        pairs = zip(samples, predictions, strict=True)
        return [judge_caption(sample, caption, scorer, self._vocabulary) for sample, caption in pairs]

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        return caption_metrics(totals)

    def mentions(self, caption: str) -> list[Named]:
        return self._vocabulary.mentions(caption)

    @property
    def vocabulary_digest(self) -> str:
        return self._vocabulary.digest

    def missing(self) -> list[str]:
        needs = {
            "CHAIR's vocabulary": self.vocabulary is None and not self._vocabulary_file.is_file(),
            "NLTK's data": not english.has_nltk_data(),
            "COCO's 2014 annotations": self._lacks_annotations(),
        }
        lacking = [what for what, needed in needs.items() if needed]
        if not self._images.url:
            return lacking
        if lacking:  # which images are needed is not known yet
            return [*lacking, f"images from {self._images.url}"]
        return self._images.missing(self.samples())

    def prepare(self) -> None:
        from foveate.download import fetch

        if self.vocabulary is None:
            fetch(VOCABULARY_URL, self._vocabulary_file, VOCABULARY_SHA256)
        english.download_nltk_data()
        self.check()
        samples = self.samples()
        self.fetch_images(samples)
        self._images.verify(samples)

    def check(self) -> None:
        self.mentions("")

    def fetch_images(self, samples: Sequence[Sample]) -> None:
        self._images.fetch(samples, "chair")

    def advice(self, predictions: Path) -> str:
        return f"to score the images that the file has, set dataset.ids={predictions}"

    @property
    def _vocabulary_file(self) -> Path:
        return cache_dir() / "chair" / "synonyms.txt" if self.vocabulary is None else as_path(self.vocabulary)

    @cached_property
    def _vocabulary(self) -> chair_words.ChairVocabulary:
        if self.vocabulary is None and not self._vocabulary_file.is_file():
            raise InputError(
                "CHAIR needs its vocabulary: run `foveate prepare dataset=chair` or set dataset.vocabulary="
            )
        return chair_words.ChairVocabulary(self._vocabulary_file)

    @property
    def _local(self) -> Path | None:
        """COCO's folder, which holds annotations/ and val2014/."""
        if self.path is None:
            return None if self.root is None else as_path(self.root) / "coco"
        path = as_path(self.path)
        return path.parent if path.name == "annotations" else path

    @property
    def _images(self) -> ImageFolder:
        if self.images is not None:
            return ImageFolder.given(self.images)
        if self._local and (self.root is not None or (self._local / self.split).is_dir()):
            return ImageFolder(self._local / self.split)
        return ImageFolder.coco(self.split)

    @property
    def _annotations(self) -> list[Path]:
        return coco_truth.annotation_files((self._local or cache_dir() / "coco") / "annotations", self.split)

    @property
    def _truth_file(self) -> Path | None:
        if self.truth is not None:
            return as_path(self.truth)
        if self._local is None or self._annotations[0].exists():
            return None
        file = self._local / "ground_truth.json"
        return file if file.exists() else None

    def _lacks_annotations(self) -> bool:
        return not (self._truth_file or self._local or all(file.is_file() for file in self._annotations))

    def _file_name(self, image: int) -> str:
        return f"COCO_{self.split}_{image:012d}.jpg"

    @cached_property
    def _truth(self) -> coco_truth.Truth:
        source = self._truth_file or self._annotations[0]
        truth = self._truth_from_file(source) if self._truth_file else self._truth_from_annotations()
        by_default = (self.ids, self.count, self.seed) == (None, None, None)
        if by_default and hashlib.sha256(repr(list(truth)).encode()).hexdigest()[:16] != ADAIAT_IDS_DIGEST:
            problem = f"these {len(truth)} {self.split} images, chosen from {source}, are not AdaIAT's 500"
            if not (self._truth_file or self._local) and self.split == "val2014":
                raise InputError(f"{problem}: delete {source.parent} and run `foveate prepare dataset=chair`")
            log.warning("CHAIR: %s", problem)
        return truth

    def _truth_from_file(self, path: Path) -> coco_truth.Truth:
        truth, folder = coco_truth.read_truth(path), self._images
        pool = list(truth)
        # The file does not say which split an id is of; a local folder does.
        if self.ids is None and not folder.url and folder.path.is_dir():
            pool = [image for image in truth if folder.file(self._file_name(image)).path.exists()]
            if not pool:
                raise InputError(f"{folder.path} holds no COCO_{self.split}_*.jpg that {path} lists; see dataset.split")
            if len(pool) < len(truth):
                log.warning("CHAIR: %s holds %d of the %d images in %s", folder.path, len(pool), len(truth), path)
        return {image: self._vocabulary.truth(truth[image], path) for image in self._choose(pool)}

    def _truth_from_annotations(self) -> coco_truth.Truth:
        vocabulary = self._vocabulary
        if self._lacks_annotations():
            try:
                coco_truth.download_annotations(self.split)
            except InputError as error:
                fix = "run `foveate prepare dataset=chair` where there is a network, or set dataset.path="
                raise InputError(f"{error}: {fix}") from error
        choice = (self._listed, self.count, self.seed)
        return coco_truth.build_truth(self._annotations, vocabulary, self._choose, choice)

    def _choose(self, pool: Collection[int]) -> list[int]:
        if self._listed is not None:
            unknown = sorted(set(self._listed).difference(pool))
            if unknown:
                raise InputError(f"dataset.ids lists images that the {self.split} ground truth lacks: {some(unknown)}")
            return self._listed
        if len(pool) < (self.count or 1):
            raise InputError(
                f"only {len(pool):,} images have ground truth, too few for dataset.count={self.count or 1}"
            )
        count = self.count or DEFAULT_COUNT
        if self.seed is None:
            return sorted(pool)[:count]
        drawn = draw(map(str, pool), count, self.seed)
        return sorted(map(int, drawn))

    @cached_property
    def _listed(self) -> list[int] | None:
        """Ids or file names, given directly, in a file that lists them, or in a file of captions."""
        if self.ids is None:
            return None
        where: object = "dataset.ids"
        names = LISTED.findall(str(self.ids))
        if isinstance(self.ids, Path) or (isinstance(self.ids, str) and not self.ids.isdigit()):
            where = as_path(self.ids)
            names = _names_in(where)
        ids = [coco_id(image_key(name), where) for name in names]
        if not ids:
            raise InputError(f"{where} lists no image ids")
        refuse_repeats(map(str, ids), where)
        return ids


def _names_in(path: Path) -> list[str]:
    """The images that a file lists, or that it has captions for."""
    if path.suffix.lower() != ".xlsx":
        names = LISTED.findall(read_text(path))
        if path.suffix.lower() == ".txt" or all(image_key(name).isdecimal() for name in names):
            return names
    _, predictions = read_file(path, "caption")
    return [prediction.image or prediction.id for prediction in predictions]
