"""Predictions made by any tool, matched to samples."""

from collections.abc import Collection, Sequence
from pathlib import Path

from foveate.benchmarks.base import Sample, refuse_repeats, some
from foveate.benchmarks.formats.entries import Entry, read_entries
from foveate.errors import InputError

IDS = ("id", "question_id", "image_id")
TEXTS = ("prediction", "caption")
LOOSE_TEXTS = ("answer", "text")  # other files use these for the reference and the question


def read_predictions(path: Path, samples: Sequence[Sample]) -> dict[str, str]:
    """Sample id to text. A sample that the file lacks, or holds as null, is left out for the caller to name."""
    rows = read_entries(path, IDS)
    if not rows:
        raise InputError(f"{path} holds no predictions")
    known = {sample.id for sample in samples}
    splits = {sample.split for sample in samples}
    ids = [_id(row, known, splits) for row in rows]
    refuse_repeats(ids, path)
    if unknown := [key for key in ids if key not in known]:
        example = f" (its ids look like {samples[0].id})" if samples else ""
        raise InputError(f"{path} has ids that the dataset lacks{example}: {some(unknown)}")
    fields = map(_text_field, rows)
    return {key: row.text(field) for key, row, field in zip(ids, rows, fields, strict=True) if row[field] is not None}


def _id(row: Entry, known: Collection[str], splits: Collection[str]) -> str:
    # In COCO's caption format, `id` numbers the caption.
    fields = ("image_id", *IDS) if "caption" in row else IDS
    key = row.text(_first(row, fields)).strip()
    if key in known:
        return key
    # POPE numbers each split's questions from 1.
    split = row.get("split") or row.get("category") or (next(iter(splits)) if len(splits) == 1 else "")
    return f"{split}/{key}" if f"{split}/{key}" in known else key


def _text_field(row: Entry) -> str:
    field = _first(row, TEXTS + LOOSE_TEXTS)
    if field in LOOSE_TEXTS and all(name in row for name in LOOSE_TEXTS):
        raise row.error("both `answer` and `text` could be the prediction: rename the right one to `prediction`")
    return field


def _first(row: Entry, fields: Sequence[str]) -> str:
    for field in fields:
        if field in row:
            return field
    raise row.error(f"needs one of {some(dict.fromkeys(fields))}, but has {some(row)}")
