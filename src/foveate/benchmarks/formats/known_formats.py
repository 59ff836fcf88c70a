"""Where each tool keeps the id, the question and the reply in its files of predictions."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from foveate.benchmarks.base import ImportedReply, Task, some
from foveate.benchmarks.formats.entries import Entry, field_name, read_entries
from foveate.benchmarks.formats.mme_files import read_answer_folder
from foveate.errors import InputError

# The obvious names of fields.
IDS = ("id", "question_id", "index")
QUESTIONS = ("question", "query", "prompt", "text", "input", "instruction")
IMAGES = ("image", "image_path", "image_name", "image_file", "image_source", "image_id", "file_name", "filename", "img")
SPLITS = ("category", "split")
REPLIES = ("prediction", "response", "pred", "predict", "output", "model_answer", "model_output", "ans", "caption")
LONE_REPLIES = ("answer", "text")  # beside other fields, these may be the right answer and the question
BOOKKEEPING = ("", *IDS, "image_id", *SPLITS, "answer_id", "model_id", "metadata")  # pandas' row numbers have no name

# lmms-eval logs a row's id only among the details of some metrics.
LMMS_EVAL_METRICS = ("pope_accuracy", "mme_perception_score", "mme_cognition_score", "mme_realworld_score", "average")
LMMS_EVAL_IDS = [f"{part}.question_id" for part in ("doc", "submission", *LMMS_EVAL_METRICS)]
OPTION_COLUMNS = "abcdefgh"
OPTION_LINE = re.compile(r"^\(?[A-H][.):] (.*)", re.MULTILINE | re.IGNORECASE)


def _zoomeye_rows(entry: Entry) -> list[Entry]:
    """On HR-Bench a record has a letter for each order of the options. On V* it has the number of a sentence."""
    options, outputs = entry.texts("options"), entry.texts("output")
    if len(outputs) == len(options) and entry.optional("index").isdecimal():
        rows = enumerate(zip(options, outputs, strict=True), int(entry["index"]))
        changes = [
            {"index": str(row), "question": f"{entry['question']}\n{listed}", "output": letter, "input_image": ""}
            for row, (listed, letter) in rows
        ]
        return [Entry(entry | change, entry.where) for change in changes]
    sentences = {str(number): re.findall(r"[^\s.]+", option) for number, option in enumerate(options)}
    if entry.text("output") not in sentences:
        raise entry.error("`output` must be the number of one of the `options`, counted from 0")
    for end in (0, -1):  # what all the sentences share says nothing, and may hold another option's word
        while min(map(len, sentences.values())) > 1 and len({words[end] for words in sentences.values()}) == 1:
            for words in sentences.values():
                del words[end]
    return [Entry(entry | {"output": " ".join(sentences[entry["output"]])}, entry.where)]


class Format(NamedTuple):
    """A file is of this format if it has all the `marks` and the `reply`. Of other fields, the first filled counts."""

    name: str
    marks: tuple[str, ...] = ()
    reply: str = ""  # if empty, the field with an obvious name
    ids: tuple[str, ...] = ()
    question: tuple[str, ...] = QUESTIONS
    image: tuple[str, ...] = IMAGES
    split: tuple[str, ...] = SPLITS
    task: Task | None = None  # for a file that holds one reply for each task
    unpack: Callable[[Entry], list[Entry]] = lambda entry: [entry]


FORMATS = (
    Format("foveate", ("id", "token_ids"), "prediction", ids=("id",)),
    Format("LLaVA or VCD", ("question_id", "prompt"), "text", ids=("question_id",), question=("prompt",)),
    Format("PAI", ("query", "file_path"), "ans", question=("query",)),
    Format("COCO results, as OPERA and PAI write them", ("image_id",), "caption", ids=("image_id",)),
    Format("VLMEvalKit", ("index", "question"), "prediction", ids=("index",), image=("image_path",)),
    Format("A-OKVQA", ("id",), "multiple_choice", ids=("id",), task="choice"),
    Format("A-OKVQA", ("id",), "direct_answer", ids=("id",), task="open"),
    Format("MMHal-Bench", ("image_id", "image_src"), "model_answer", ("image_id",), image=("image_src",)),
    Format("MME", ("mme_task",), "reply", split=("mme_task",)),
    Format("ZoomEye", ("answer_type", "options"), "output", ("index",), image=("input_image",), unpack=_zoomeye_rows),
    Format("Hugging Face's POPE", ("id", "question_id", "image_source"), ids=("question_id",)),
    Format(
        "lmms-eval",
        marks=("doc_id",),
        reply="filtered_resps",
        ids=(*LMMS_EVAL_IDS, "doc.index", "doc.id", "mmmu_acc.id", "gpt_eval_score.index"),
        question=("doc.question", "doc.text", "doc.query", "input"),
        image=("doc.image_source", "doc.image_id"),
        split=("doc.category",),
    ),
)
PLAIN = Format("plain records")


class Fields(NamedTuple):
    """The user's choice, for a file that can be read in more than one way."""

    id: str | None = None
    reply: str | None = None


def read_file(path: Path, task: Task, chosen: Fields | None = None) -> tuple[Format, list[ImportedReply]]:
    """The file's format, with the fields that were really read, and its predictions."""
    chosen = Fields(*(field and field_name(str(field)) for field in chosen or ()))
    usual = [*IDS, "image_id", "doc_id", *REPLIES, *LONE_REPLIES, *filter(None, chosen)]
    entries = read_answer_folder(path) if path.is_dir() else read_entries(path, usual)
    if not entries:
        raise InputError(f"{path} holds no predictions")
    present = list(dict.fromkeys(field for entry in entries for field in entry))
    fitting = (each for each in FORMATS if {*each.marks, each.reply} <= {*present, ""} and each.task in (None, task))
    form = next(fitting, PLAIN)
    entries = [_flattened(each) for entry in entries for each in form.unpack(entry)]
    reply = _one_field("reply", chosen.reply, _reply_names(form, present), entries)
    if not reply:
        raise InputError(f"{path}: none of its fields ({some(present, 20)}) is known as a reply: set reply_field=")

    def held(fields: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(field for field in fields if field != reply and _is_held(field, entries))

    ids = held(form.ids)
    if chosen.id or form is PLAIN:
        ids = held((_one_field("id", chosen.id, held(IDS) or held(("image_id",)), entries),))
    form = Format(form.name, form.marks, reply, ids, held(form.question), held(form.image), held(form.split))
    return form, [_prediction(entry, form) for entry in entries]


def _reply_names(form: Format, present: list[str]) -> tuple[str, ...]:
    named = [field for field in present if field and field in (*REPLIES, form.reply)]
    others = [field for field in present if field not in (*BOOKKEEPING, *named)]
    if not named and len(others) == 1 and others[0] in LONE_REPLIES:
        return (others[0],)
    # Beside `generated_caption`, `caption` may be the right answer.
    return (*named, *(field for field in others if field.rpartition("_")[2] in named and not field.startswith("gt_")))


def _one_field(role: str, chosen: str | None, names: tuple[str, ...], entries: list[Entry]) -> str:
    """The field that the user chose, or else the one with an obvious name. Empty if there is none."""
    if chosen and not _is_held(chosen, entries):
        raise entries[0].error(f"{role}_field={chosen} is not among its fields ({some(entries[0], 20)})")
    differing = [name for name in names if any(entry.get(name) != entry.get(names[0]) for entry in entries)]
    if differing and not chosen:
        rivals = " and ".join(f"`{name}`" for name in (names[0], *differing))
        raise entries[0].error(f"{rivals} could each be the {role}: choose one with {role}_field=")
    return chosen or next(iter(names), "")


def _is_held(field: str, entries: list[Entry]) -> bool:
    return bool(field) and any(entry.get(field) is not None for entry in entries)


def _flattened(entry: Entry) -> Entry:
    """With the fields of its nested objects, under names such as `doc.question`."""
    for outer, nested in list(entry.items()):
        if isinstance(nested, dict):
            entry.update((f"{outer}.{field_name(inner)}", value) for inner, value in nested.items())
    return entry


def _prediction(entry: Entry, form: Format) -> ImportedReply:
    reply = entry[form.reply]
    while isinstance(reply, list) and len(reply) == 1:  # lmms-eval keeps a list, in case of several attempts
        reply = reply[0]
    reply = None if reply is None else entry.as_text(form.reply, reply)
    key, split, question, image = (_text(entry, names) for names in (form.ids, form.split, form.question, form.image))
    if form.ids and not key:
        raise entry.error(f"`{form.ids[0]}` is empty")
    options = [_text(entry, (column,)) for column in OPTION_COLUMNS] if "a" in entry else OPTION_LINE.findall(question)
    row = int(entry["doc_id"]) if "doc_id" in form.marks and entry.text("doc_id").isdecimal() else None
    return ImportedReply(reply, entry.where, key, split.lower(), question, image, tuple(options), row=row)


def _text(entry: Entry, fields: tuple[str, ...]) -> str:
    for field in fields:
        value = entry.get(field)
        if value is not None and not isinstance(value, list | dict):
            return entry.as_text(field, value).strip()
    return ""
