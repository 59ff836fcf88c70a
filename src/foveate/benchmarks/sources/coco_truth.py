"""Which objects are in each COCO image: read from a file, or built from COCO's annotations."""

import hashlib
import io
import json
from collections.abc import Callable, Collection
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import orjson

from foveate.benchmarks.formats.entries import Entry, read_json
from foveate.benchmarks.scoring.captions import Vocabulary
from foveate.benchmarks.sources import folders
from foveate.errors import InputError
from foveate.files import cache_dir, replacing

Truth = dict[int, tuple[str, ...]]
ARCHIVE = "annotations_trainval2014.zip"


def read_truth(path: Path) -> Truth:
    match read_json(path):
        case [(_, dict(images))] if all(isinstance(objects, list) for objects in images.values()):
            row = Entry(images, str(path))
            return {folders.coco_id(key, path): row.texts(key) for key in row}
    raise InputError(f'{path} must map image ids to lists of objects, as in {{"42": ["dog"]}}')


def annotation_files(folder: Path, split: str) -> list[Path]:
    return [folder / f"{kind}_{split}.json" for kind in ("instances", "captions")]


def download_annotations(split: str) -> None:
    from foveate.download import fetch, unzip

    archive = fetch(f"{folders.COCO_SITE}/annotations/{ARCHIVE}", cache_dir() / "coco" / ARCHIVE)
    for file in annotation_files(Path(), split):
        unzip(archive, file.name)


def build_truth(
    files: list[Path], vocabulary: Vocabulary, choose: Callable[[Collection[int]], list[int]], choice: object
) -> Truth:
    """Instance labels plus the objects that the human captions name. `choice` is all that `choose` depends on."""
    try:
        stamps = [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}; or set dataset.truth=") from error
    key = hashlib.sha256(repr((stamps, vocabulary.digest, choice)).encode()).hexdigest()[:24]
    cached = cache_dir() / "chair" / f"truth-{key}.json"
    if cached.is_file():
        return read_truth(cached)
    instances, captions = files
    try:
        objects = _labels(_open(instances, "images", "annotations", "categories"), choose)
        described = _open(captions, "annotations").imgToAnns
        for image, names in objects.items():
            names += [named.category for note in described[image] for named in vocabulary.mentions(note["caption"])]
    except KeyError as error:
        raise InputError(f"{instances} and {captions.name} are not in COCO's format: no {error}") from error
    truth = {image: vocabulary.truth(names, instances) for image, names in objects.items()}
    with suppress(OSError), replacing(cached) as scratch:  # a read-only cache only costs time
        scratch.write_bytes(orjson.dumps(truth, option=orjson.OPT_NON_STR_KEYS))
    return truth


def _labels(coco: Any, choose: Callable[[Collection[int]], list[int]]) -> dict[int, list[str]]:
    return {
        image: [coco.cats[label["category_id"]]["name"] for label in coco.imgToAnns[image]]
        for image in choose(coco.imgs.keys())
    }


def _open(path: Path, *parts: str) -> Any:
    """Only `parts` are indexed: pycocotools fails on a captions file that also lists categories."""
    from pycocotools.coco import COCO

    coco = COCO()
    try:
        with path.open(encoding="utf-8-sig") as file:
            whole = json.load(file, object_hook=_without_outline)
        coco.dataset = {part: whole[part] for part in parts}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {path} as COCO annotations: {error}") from error
    with redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco


def _without_outline(record: dict[str, Any]) -> dict[str, Any]:
    """Outlines would take most of the memory."""
    record.pop("segmentation", None)
    return record
