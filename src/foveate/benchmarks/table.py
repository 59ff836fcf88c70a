"""A benchmark that a YAML file describes. `conf/dataset/table.yaml` explains each setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any

from foveate.benchmarks.base import ImportedReply, Sample, arrange, one_of
from foveate.benchmarks.formats.cells import filled, is_template, text_in, texts_in
from foveate.benchmarks.formats.entries import Entry, as_path, field_name
from foveate.benchmarks.formats.question_files import checked_answers, inline_options, without_letters
from foveate.benchmarks.scoring.described import Described
from foveate.benchmarks.sources.hub import HubSplit, LocalTable
from foveate.benchmarks.sources.own_images import with_images
from foveate.errors import InputError, check_flags
from foveate.images import ImageFile

Columns = Sequence[str] | str | None


@dataclass(kw_only=True)
class Table(Described):
    file: str  # the dataset's name, which is also that of its copy under `root`
    hub: Columns = None
    config: str | None = None
    split: str = "test"
    rows: int | None = None
    path: str | Path | None = None
    root: str | Path | None = None
    images: str | Path | None = None
    image_table: Mapping[str, str] | None = None

    id: str | None = None
    image: Columns = "image"
    named_images_only: bool = False
    question: str = "question"
    hint: str | None = None
    options: Columns = None
    letters: str | None = None
    answer: str = "answer"
    blank: str | None = None
    task: str | None = None
    prompt: str | None = None
    max_new_tokens: int | None = None  # the protocol reads it
    report_by: Columns = None
    unions: Mapping[str, Sequence[str]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flags(self, "named_images_only")
        if self.task is not None:
            one_of("task", self.task, ("open", "yes_no", "choice"))
        if self.images is not None and not self.image_table:
            raise InputError(f"dataset.images has no use here: the table of {self.file} holds its images")
        if self.image_table and set(self.image_table) != {"config", "id", "image"}:
            raise InputError("dataset.image_table needs its `config`, and the names of its `id` and `image` columns")
        if self.prompt and not is_template(str(self.prompt)):
            raise InputError("dataset.prompt would be the same for every row: name a column in it, as {{ question }}")
        if self.letters and not self.prompt:
            raise InputError("dataset.letters needs a dataset.prompt, or the protocol would list the options again")
        self._splits: dict[str, tuple[str, ...]] = {}
        self._split_columns: dict[str, str] = {}
        self._ids: list[str] = []  # by row

    def samples(self) -> list[Sample]:
        return list(self._samples)

    def splits_of(self, sample: Sample) -> tuple[str, ...]:
        return self._splits.get(sample.id, ())

    def image_name(self, sample: Sample) -> str:
        return ""

    def align(self, predictions: list[ImportedReply]) -> list[ImportedReply]:
        """lmms-eval's logs may know a question only by its row."""
        rows = range(len(self._samples))
        return [
            replace(each, id=self._ids[each.row]) if not each.id and each.row is not None and each.row in rows else each
            for each in predictions
        ]

    def missing(self) -> list[str]:
        on_hub = [table for table in (self._questions, self._image_table) if isinstance(table, HubSplit)]
        lacking = any(not table.unpacked.index.is_file() for table in on_hub)
        return [f"{self.file} from the hub ({_listed(self.hub)[0]})"] if lacking else []

    def prepare(self) -> None:
        self.samples()

    @cached_property
    def _questions(self) -> HubSplit | LocalTable:
        columns = () if self.image_table else _listed(self.image)
        return self._table(self.path, self.file, self.config, columns, self.rows)

    @cached_property
    def _image_table(self) -> HubSplit | LocalTable | None:
        if not self.image_table:
            return None
        path = self.images or (self.path if self.path and as_path(self.path).is_dir() else None)
        return self._table(path, f"{self.file}_images", self.image_table["config"], (self.image_table["image"],))

    def _table(
        self, path: object, stem: str, config: str | None, images: tuple[str, ...], rows: int | None = None
    ) -> HubSplit | LocalTable:
        if path is None and self.root is not None:
            clone = as_path(self.root) / self.file
            path = clone if clone.is_dir() else as_path(self.root) / f"{stem}.parquet"
        if path is not None:
            return LocalTable(as_path(path), images, config, self.split)
        if not self.hub:
            raise InputError(f"{self.file} needs dataset.hub= or dataset.path=")
        return HubSplit(self.file, _listed(self.hub), count=rows, images=images, config=config, split=self.split)

    @cached_property
    def _samples(self) -> list[Sample]:
        self._files = self._joined_images()
        self._folder = self._questions.unpacked.folder
        samples = []
        for number, entry in enumerate(self._questions.entries()):
            if self.blank is not None:
                entry.update({column: "" for column, value in entry.items() if value == self.blank})
            key = text_in(entry, self.id, required=True) if self.id else str(number)
            self._ids.append(key)
            self.note_groups(key, entry)
            samples.append(self._sample(key, entry))
        return self.bundled(arrange(samples, f"dataset {self.file}"))

    def _joined_images(self) -> dict[str, ImageFile]:
        """The images of `image_table`, by their ids."""
        if not self._image_table or not self.image_table:
            return {}
        folder, key, image = self._image_table.unpacked.folder, self.image_table["id"], self.image_table["image"]
        entries = self._image_table.entries()
        return {text_in(entry, key): ImageFile(folder / text_in(entry, image, required=True)) for entry in entries}

    def _sample(self, key: str, entry: Entry) -> Sample:
        question = text_in(entry, self.question, required=True)
        hint = text_in(entry, self.hint) if self.hint else ""
        options = self._options(entry, question)
        task: Any = self.task or ("choice" if options else "open")
        answers = self._answers(entry, task, options)
        prompt = ""
        if self.prompt:
            lettered = "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))
            prompt = filled(self.prompt, entry, question=question, hint=hint, lettered_options=lettered)
        splits = self._splits[key] = self._splits_in(entry)
        sample = Sample(key, None, f"{hint}\n{question}".strip(), task, answers, options, "".join(splits[:1]))
        names = [name for column in _listed(self.image) for name in texts_in(entry, column) or [""]]
        images = [self._image(name, entry) for name in names]
        return with_images(replace(sample, prompt=prompt), images, entry, self.named_images_only)

    def _image(self, name: str, entry: Entry) -> ImageFile | None:
        if name and name not in self._files:
            if self.image_table:
                raise entry.error(f"the table of images has no `{self.image_table['id']}` {name}")
            self._files[name] = ImageFile(self._folder / name)
        return self._files.get(name)

    def _options(self, entry: Entry, question: str) -> tuple[str, ...]:
        if self.letters:
            answer = text_in(entry, self.answer)
            if answer not in tuple(self.letters):
                return ()
            listed = tuple(option.removesuffix(",") for option in inline_options(question)[1])
            return listed if answer in LETTERS[: len(listed)] else tuple(self.letters)
        if not isinstance(self.options, str):
            cells = [text_in(entry, column) for column in _listed(self.options)]
            return tuple(cells[: max((number for number, cell in enumerate(cells, 1) if cell), default=0)])
        options = texts_in(entry, self.options)
        if len(options) == 1:
            options = inline_options(f"\n{options[0]}")[1]
            if not options:
                raise entry.error(f"`{self.options}` holds neither a list nor a text such as '(a) red (b) blue'")
        return without_letters(options)

    def _answers(self, entry: Entry, task: str, options: tuple[str, ...]) -> tuple[str, ...]:
        if task == "choice" and len(options) < 2:
            raise entry.error(f"there are no options in `{self.options or self.question}` for its `{self.answer}`")
        index = entry.get(field_name(self.answer))
        if task == "choice" and type(index) is int:
            if not 0 <= index < len(options):
                raise entry.error(f"`{self.answer}` is {index}, which is not the index from 0 of an option")
            return (LETTERS[index],)
        answers = tuple(filter(None, (answer.strip() for answer in texts_in(entry, self.answer))))
        if not answers:
            raise entry.error(f"there is no right answer in the column `{self.answer}`, as in a hidden test set")
        try:
            return checked_answers(answers, task, options, self.match, entry)
        except InputError as error:
            raise InputError(f"{error} (column `{self.answer}`)") from error

    def _splits_in(self, entry: Entry) -> tuple[str, ...]:
        own = {column: text for column in _listed(self.report_by) if (text := text_in(entry, column).strip())}
        for column, split in own.items():
            first = self._split_columns.setdefault(split, column)
            if first != column:
                fix = "tell them apart in dataset.report_by with a template, such as 'level {{ level }}'"
                raise entry.error(f"`{first}` and `{column}` both have the value {split!r}: {fix}")
        wider = [str(name) for name, parts in (self.unions or {}).items() if set(own.values()) & set(_listed(parts))]
        return tuple(dict.fromkeys([*own.values(), *wider]))


def _listed(setting: Columns) -> tuple[str, ...]:
    if setting is None:
        return ()
    return tuple(map(str, setting)) if isinstance(setting, list | tuple) else (str(setting),)
