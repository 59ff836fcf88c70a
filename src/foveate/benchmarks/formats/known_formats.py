"""Where each tool keeps the id, the question and the reply in its files of predictions."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from foveate.benchmarks.base import ImportedReply, Task, some
from foveate.benchmarks.formats.entries import (
    JSON_SUFFIXES,
    LIST_NAMES,
    Entry,
    field_name,
    json_entries,
    read_entries,
    read_json,
)
from foveate.benchmarks.formats.mme_files import read_answer_folder
from foveate.errors import InputError


class Format(NamedTuple):
    """A file is of this format if it has all the `marks` and the `reply`. Of other fields, the first present counts."""

    name: str
    marks: tuple[str, ...]
    reply: str
    ids: tuple[str, ...] = ()
    question: tuple[str, ...] = ()
    image: tuple[str, ...] = ()
    split: tuple[str, ...] = ()
    task: Task | None = None  # for a file that holds one reply for each task


FORMATS = (
    Format(
        "foveate", marks=("id", "token_ids"), reply="prediction", ids=("id",), question=("question",), image=("image",)
    ),
    Format(
        "LLaVA",
        marks=("question_id", "prompt", "answer_id"),
        reply="text",
        ids=("question_id",),
        question=("prompt",),
        image=("image",),
    ),
    Format(
        "VCD",
        marks=("question_id", "prompt", "model_id"),
        reply="text",
        ids=("question_id",),
        question=("prompt",),
        image=("image",),
    ),
    Format("PAI", marks=("query", "file_path"), reply="ans", question=("query",)),
    Format(
        "COCO results, as OPERA and PAI write them",
        marks=("image_id",),
        reply="caption",
        ids=("image_id",),
        image=("image_id",),
    ),
    Format(
        "VLMEvalKit",
        marks=("index", "question"),
        reply="prediction",
        ids=("index",),
        question=("question",),
        image=("image_path",),
        split=("category",),
    ),
    Format("A-OKVQA", marks=("id",), reply="multiple_choice", ids=("id",), task="choice"),
    Format("A-OKVQA", marks=("id",), reply="direct_answer", ids=("id",), task="open"),
    Format("MME", marks=("mme_task",), reply="reply", question=("question",), image=("image",), split=("mme_task",)),
    Format(
        "lmms-eval",
        marks=("doc_id",),
        reply="filtered_resps",
        ids=("doc.question_id", "doc.index", "doc.id", "pope_accuracy.question_id", "submission.question_id"),
        question=("doc.question", "doc.text", "doc.query", "input"),
        image=("doc.image_source", "doc.image_id"),
        split=("doc.category",),
    ),
)

# Any other file is read by the usual names of its fields.
IDS = ("id", "question_id", "index", "image_id")
QUESTIONS = ("question", "query", "prompt", "text", "input", "instruction")
IMAGES = ("image", "image_path", "image_name", "image_file", "image_source", "image_id", "file_name", "filename", "img")
SPLITS = ("category", "split")
REPLIES = ("prediction", "response", "pred", "predict", "output", "model_answer", "model_output", "ans", "caption")
DOUBTFUL_REPLIES = ("answer", "text")  # other files keep the reference and the question under these names
REFERENCES = ("label", "answers", "gt", "gt_answer", "gt_caption", "ground_truth")
ABOUT_THE_QUESTION = ("", *IDS, *QUESTIONS, *IMAGES, *SPLITS, *REFERENCES)  # pandas gives its row numbers no name
ABOUT_THE_RUN = ("model", "model_id", "metadata")

OPTION_COLUMNS = "abcdefgh"
OPTION_LINE = re.compile(r"^\(?[A-H][.):] (.*)", re.MULTILINE | re.IGNORECASE)


class Fields(NamedTuple):
    """The user's choice, for a file that can be read in more than one way."""

    id: str | None = None
    reply: str | None = None


class IdChoice(NamedTuple):
    """The file's predictions, if this field is their id."""

    id_field: str  # empty if the file has none
    predictions: list[ImportedReply]


class PredictionFile(NamedTuple):
    format_name: str
    reply_field: str
    guessed: bool  # neither a known format nor the user named the reply's field
    other_fields: list[str]  # those that change from entry to entry, and whose meaning is unknown
    id_choices: list[IdChoice]


def read_file(path: Path, task: Task, chosen: Fields | None = None) -> PredictionFile:
    chosen = chosen or Fields()
    entries = _entries(path, chosen)
    if not entries:
        raise InputError(f"{path} holds no predictions")
    present = list(dict.fromkeys(field for entry in entries for field in entry))
    known = next((each for each in FORMATS if _fits(each, present, task)), None)
    reply = _chosen(chosen.reply, "reply_field", entries) or _reply_field(known, present, entries, path)
    form = known or Format("plain records", (), reply, IDS, QUESTIONS, IMAGES, SPLITS)

    def held(fields: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(field for field in fields if field != reply and _is_held(field, entries))

    form = form._replace(reply=reply, question=held(form.question), image=held(form.image), split=held(form.split))
    id_fields = held(form.ids)[:1] if known else held(form.ids)
    if chosen.id is not None:
        id_fields = (_chosen(chosen.id, "id_field", entries),)
    id_choices = []
    for field in id_fields or [""]:
        id_choices.append(IdChoice(field, [_prediction(entry, form, field) for entry in entries]))
    guessed = not known and not chosen.reply
    unexplained = [field for field in present if field not in ABOUT_THE_QUESTION and _differ(field, reply, entries)]
    other_fields = [field for field in unexplained if _varies(field, entries)]
    return PredictionFile(form.name, reply, guessed, other_fields, id_choices)


def _entries(path: Path, chosen: Fields) -> list[Entry]:
    if path.is_dir():
        return read_answer_folder(path)
    usual = [*IDS, *REPLIES, *DOUBTFUL_REPLIES, *(field_name(str(field)) for field in chosen if field)]
    if path.suffix.lower() not in JSON_SUFFIXES:
        return read_entries(path, usual)
    values = read_json(path)
    match values:
        case [(_, dict(whole))] if _is_keyed(whole, usual):
            return [_keyed_entry(key, value, path) for key, value in whole.items()]
    return json_entries(values, path)


def _is_keyed(whole: dict[str, Any], usual: list[str]) -> bool:
    """Whether a file's only object maps ids to replies, rather than being its only entry."""
    return not any(field_name(key) in (*usual, *LIST_NAMES, "doc_id") for key in whole)


def _keyed_entry(key: str, value: Any, path: Path) -> Entry:
    fields = value if isinstance(value, dict) else {"prediction": value}
    return Entry(fields | {"id": key}, f"{path}, key {key[:60]}")


def _fits(form: Format, present: list[str], task: Task) -> bool:
    return form.task in (None, task) and all(field in present for field in (*form.marks, form.reply))


def _chosen(field: object, key: str, entries: list[Entry]) -> str:
    if field is None:
        return ""
    name = field_name(str(field))
    if not _is_held(name, entries):
        raise entries[0].error(f"{key}={field} is not among its fields ({some(entries[0], 20)})")
    return name


def _reply_field(known: Format | None, present: list[str], entries: list[Entry], path: Path) -> str:
    candidates = _possible_replies(known, present)
    if not candidates:
        raise InputError(f"{path}: none of its fields ({some(present, 20)}) is known as a reply: set reply_field=")
    first = candidates[0]
    differing = [field for field in candidates if _differ(field, first, entries)]
    if differing:
        raise ambiguous_reply([first, *differing], path)
    return first


def _possible_replies(known: Format | None, present: list[str]) -> list[str]:
    named = [field for field in present if field in REPLIES or (known and field == known.reply)]
    unexplained = [field for field in present if field not in (*ABOUT_THE_QUESTION, *ABOUT_THE_RUN, *named)]
    if not named:
        # `answer` and `text` are the reply only if no field of unknown meaning could be.
        candidates = [field for field in present if field == "text" or field in unexplained]
        return candidates if set(candidates).intersection(DOUBTFUL_REPLIES) else []
    # Beside `generated_caption`, `caption` may be the reference.
    variants = [field for field in unexplained if field.rpartition("_")[2] in named]
    text_is_not_the_question = "text" in present and any(field in present for field in QUESTIONS if field != "text")
    if not known and text_is_not_the_question:
        return [*named, *variants, "text"]
    return [*named, *variants]


def ambiguous_reply(fields: list[str], path: Path) -> InputError:
    names = " and ".join(f"`{field}`" for field in fields)
    return InputError(f"{path}: {names} could each be the reply: choose one with reply_field=")


def _differ(field: str, other: str, entries: list[Entry]) -> bool:
    return any(entry.get(field) != entry.get(other) for entry in entries)


def _varies(field: str, entries: list[Entry]) -> bool:
    return any(entry.get(field) != entries[0].get(field) for entry in entries)


def _is_held(field: str, entries: list[Entry]) -> bool:
    return any(_value(entry, field) is not None for entry in entries)


def _value(entry: Entry, field: str) -> Any:
    """A field, or with a dot in its name a field of a nested object. None if there is none."""
    outer, dot, inner = field.partition(".")
    if dot and isinstance(entry.get(outer), dict):
        return Entry(entry[outer], entry.where).get(inner)
    return entry.get(field)


def _prediction(entry: Entry, form: Format, id_field: str) -> ImportedReply:
    reply = _value(entry, form.reply) if "." in form.reply else entry[form.reply]
    while isinstance(reply, list) and len(reply) == 1:  # lmms-eval keeps a list, in case of several attempts
        reply = reply[0]
    if reply is not None and not isinstance(reply, str):
        reply = Entry({form.reply: reply}, entry.where).text(form.reply)
    key = _text(entry, (id_field,)) if id_field else ""
    if id_field and not key:
        raise entry.error(f"`{id_field}` is empty")
    split, question, image = (_text(entry, fields) for fields in (form.split, form.question, form.image))
    return ImportedReply(reply, entry.where, key, split.lower(), question, image, _options(entry, question))


def _options(entry: Entry, question: str) -> tuple[str, ...]:
    """From the columns A, B, ..., or else from the prompt's lettered lines."""
    if "a" in entry:
        return tuple(_text(entry, (column,)) for column in OPTION_COLUMNS)
    return tuple(OPTION_LINE.findall(question))


def _text(entry: Entry, fields: tuple[str, ...]) -> str:
    value = _value(entry, fields[0]) if fields else None
    return value.strip() if isinstance(value, str) else ""
