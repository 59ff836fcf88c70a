"""MME (Fu et al. 2023): two yes-or-no questions about each image, in 14 tasks."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from foveate.benchmarks.base import ImportedReply, Judgement, Sample, Scorer, one_of, ratio, some
from foveate.benchmarks.formats.entries import Entry
from foveate.benchmarks.formats.mme_files import read_lines, text_files
from foveate.benchmarks.scoring.published_rules import mme_yes_no
from foveate.benchmarks.sources import question_set
from foveate.benchmarks.sources.question_set import Download, Layout, QuestionSet
from foveate.errors import InputError
from foveate.images import ImageFile

# Each task's number of questions.
HALLUCINATION = {"existence": 60, "count": 60, "position": 60, "color": 60}
RECOGNITION = {"posters": 294, "celebrity": 340, "scene": 400, "landmark": 400, "artwork": 400}
PERCEPTION = HALLUCINATION | RECOGNITION | {"OCR": 40}
COGNITION = {"commonsense_reasoning": 140, "numerical_calculation": 40, "text_translation": 40, "code_reasoning": 40}
TASKS = PERCEPTION | COGNITION
GROUPS = {"hallucination": HALLUCINATION, "perception": PERCEPTION, "cognition": COGNITION}
TASK_NAMED = {task.lower(): task for task in TASKS}

EVAL_TOOL = (
    "BradyFU/Awesome-Multimodal-Large-Language-Models/dd2950902889cd614d4edf606827240166d29381/tools/eval_tool.zip"
)
EVAL_TOOL_SHA256 = "b8125e2a7c3418e5761c12b3cfe4f1624b3c53ba44009e75b7d3f797d3d8acee"
IMAGE_ADVICE = "set dataset.images= to MME_Benchmark_release_version, or leave dataset.path out to use the hub"
INSTRUCTION = re.compile(r"\s*please answer yes or no\.?\s*$", re.IGNORECASE)  # the protocol adds its own

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Mme(QuestionSet):
    name = "mme"

    tasks: Sequence[str] | str | None = None

    def __post_init__(self) -> None:
        self._asked: set[str] = set()
        self._left_out: set[str] = set()  # the ids of questions that the score does without
        if self.tasks is None:
            return
        names = self.tasks if isinstance(self.tasks, list | tuple) else [self.tasks]
        for name in (str(each).lower() for each in names):
            one_of("tasks", name, [*GROUPS, *TASK_NAMED])
            self._asked.update(GROUPS.get(name) or [TASK_NAMED[name]])

    @cached_property
    def layout(self) -> Layout:
        if self.hub:
            return Layout("mme", sum(TASKS.values()), hub_files="data/test-*", image_advice=IMAGE_ADVICE)
        questions = Download(f"{question_set.GITHUB}/{EVAL_TOOL}", "eval_tool.zip", EVAL_TOOL_SHA256)
        return Layout("mme", sum(self._tasks.values()), downloads=(questions,), image_advice=IMAGE_ADVICE)

    def download(self, downloads: Iterable[Download]) -> Path:
        from foveate.download import unzip

        folder = super().download(downloads)
        unzip(folder / "eval_tool.zip", "Your_Results/*.txt")
        return folder / "eval_tool" / "Your_Results"

    def read(self, path: Path) -> Iterator[Entry]:
        """Either the release's folder for each task, or the scorer's file for each task."""
        if not path.is_dir():
            raise InputError(f"there is no folder {path} with MME's tasks, such as existence/ or existence.txt")
        # In reverse, so that a task's folder, which has the images, wins over its file.
        held = {TASK_NAMED.get(each.stem.lower(), ""): each for each in sorted(path.iterdir(), reverse=True)}
        by_task = {task: _read_task(held[task], task) for task in TASKS if task in held and task in self._tasks}
        self._check_counts({task: len(entries) for task, entries in by_task.items()}, path)
        for entries in by_task.values():
            yield from entries

    def from_hub(self, entries: list[Entry]) -> Iterator[Entry]:
        by_task = defaultdict(list)
        for entry in entries:
            entry.update(image_name=Path(entry.text("question_id")).name, label=entry["answer"])
            by_task[entry.text("category").lower()].append(entry)
        for task, count in TASKS.items():
            found = by_task[task.lower()]
            if len(found) != count:
                raise InputError(f"the hub's copy of MME has {len(found)} questions on {task}, not {count}")
            if task in self._tasks:
                yield from _in_pairs(found, task)

    def image_path(self, entry: Entry) -> str:
        task, name = entry["task"], entry["image_name"]
        return self._image_paths.get((task, Path(name).stem), f"{task}/{name}")

    def sample(self, entry: Entry, image: ImageFile) -> Sample:
        label = entry.text("label").partition("\t")[0].strip().lower()  # a reply may follow
        if label not in ("yes", "no"):
            raise entry.error(f"the label {label!r} is neither yes nor no")
        question = INSTRUCTION.sub("", entry.text("question")).strip()
        task = entry["task"]
        pair = f"{task}/{Path(entry['image_name']).stem}"
        return Sample(f"{pair}/{entry['number']}", image, question, "yes_no", (label,), split=task, bundle=pair)

    def splits_of(self, sample: Sample) -> tuple[str, ...]:
        return sample.split, *(group for group in self._whole_groups if sample.split in GROUPS[group])

    def official_reading(self, sample: Sample, prediction: str) -> str | None:
        return mme_yes_no(prediction)

    def judge(self, samples: Sequence[Sample], predictions: Sequence[str], scorer: Scorer) -> list[Judgement]:
        """Tasks earn points only if all questions are answered, since a sum over fewer would pass for MME's score."""
        judgements = super().judge(samples, predictions, scorer)
        all_answered = len(samples) + len(self._left_out) == sum(self._tasks.values())
        scores_of_pair = defaultdict(list)
        for sample, judgement in zip(samples, judgements, strict=True):
            scores_of_pair[sample.bundle].append(judgement.counts["correct"])
        paired = []
        for sample, judgement in zip(samples, judgements, strict=True):
            scores, correct = scores_of_pair[sample.bundle], judgement.counts["correct"]
            counts = {"questions": 1, "correct": correct}
            if len(scores) == 2:
                counts |= {"paired": 1, "both_correct": min(scores)}
            if all_answered:
                counts |= {f"{sample.split} questions": 1, f"{sample.split} points": correct + min(scores)}
            paired.append(replace(judgement, counts=counts))
        return paired

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """A task scores its percentage of right answers plus its percentage of images with both right. Tasks add up."""
        metrics = {}
        tasks = [task for task in TASKS if f"{task} questions" in totals]
        if tasks:
            scores = [100 * ratio(totals[f"{task} points"], totals[f"{task} questions"]) for task in tasks]
            metrics["score"] = np.sum(scores, axis=0)
        metrics["accuracy"] = 100 * ratio(totals.get("correct", 0), totals.get("questions", 0))
        if "paired" in totals:
            metrics["accuracy_plus"] = 100 * ratio(totals["both_correct"], totals["paired"])
        return metrics

    def samples(self) -> list[Sample]:
        return [sample for sample in super().samples() if sample.id not in self._left_out]

    def as_answered(self, answered: Collection[str]) -> tuple["Mme", str]:
        """Copies of MME differ by an image, and its script scores whichever images a folder of answers has."""
        unanswered = [sample for sample in self.samples() if sample.id not in answered]
        images = {sample.bundle for sample in unanswered}
        is_whole = len(self.samples()) == sum(self._tasks.values())
        if not is_whole or len(images) != 1 or len(unanswered) != 2:
            return self, ""
        narrowed = copy(self)
        narrowed._left_out = {sample.id for sample in unanswered}
        return (
            narrowed,
            f"the answers lack the image {images.pop()}, so it is left out, as MME's own script leaves it out",
        )

    def without_images(self) -> "Mme":
        return replace(self, hub=None) if self.on_hub and self.missing() else self

    def align(self, predictions: list[ImportedReply]) -> list[ImportedReply]:
        """Other tools give an image's two questions one id, such as `color/0001.jpg`, or number the questions."""
        aligned = []
        for prediction in predictions:
            folder, slash, image = prediction.id.partition("/")
            task = TASK_NAMED.get(folder.lower() if slash else prediction.split)
            if task is None:
                raise InputError(f"{prediction.where} does not say which of MME's tasks it answers")
            if task not in self._held_tasks:
                continue
            if "/" in image:  # foveate's own id
                aligned.append(prediction)
            else:
                aligned.append(replace(prediction, id="", split=task.lower(), image=image or prediction.image))
        return aligned

    def advice(self, predictions: Path) -> str:
        return "dataset.tasks=hallucination scores the first four tasks alone"

    def _check_counts(self, counts: dict[str, int], path: Path) -> None:
        """A copy is whole, or else an excerpt, in which every task is short. Anything between is damaged."""
        is_excerpt = all(count < TASKS[task] for task, count in counts.items())
        needed = self._tasks
        if is_excerpt and not self._asked:
            needed = next(group for group in (*GROUPS.values(), TASKS) if counts.keys() <= group.keys())
        absent = [task for task in needed if task not in counts]
        if absent:
            raise InputError(f"{path} lacks MME's tasks {some(absent)}: add them, or choose others with dataset.tasks=")
        wrong = [f"{task} has {count}, not {TASKS[task]}" for task, count in counts.items() if count != TASKS[task]]
        if is_excerpt:
            log.warning("%s is an excerpt of MME, so it gets accuracies but no score: %s", path, some(wrong))
        elif wrong:
            raise InputError(f"{path} has the wrong number of MME's questions: {some(wrong)}")

    @cached_property
    def _tasks(self) -> dict[str, int]:
        """The tasks to run, each with its number of questions."""
        return {task: count for task, count in TASKS.items() if task in self._asked or not self._asked}

    @cached_property
    def _held_tasks(self) -> set[str]:
        return {entry["task"] for entry in self.entries}

    @cached_property
    def _whole_groups(self) -> list[str]:
        return [group for group, tasks in GROUPS.items() if tasks.keys() <= self._held_tasks]

    @cached_property
    def _image_paths(self) -> dict[tuple[str, str], str]:
        """By task and stem. Five tasks keep their images in a subfolder, and the suffixes vary."""
        root, paths = self.image_folder.path, {}
        for file in (*root.glob("*/*"), *root.glob("*/images/*")):
            relative = file.relative_to(root)
            if file.suffix.lower() != ".txt":
                paths[TASK_NAMED.get(relative.parts[0].lower(), ""), file.stem] = relative.as_posix()
        return paths


def _read_task(path: Path, task: str) -> list[Entry]:
    entries = _read_task_folder(path) if path.is_dir() else _read_task_file(path, task)
    if not entries:
        raise InputError(f"{path} holds no questions")
    return _in_pairs(entries, task)


def _read_task_file(path: Path, task: str) -> list[Entry]:
    entries = read_lines(path, ("image_name", "question", "label"))
    if len(entries) != TASKS[task]:
        raise InputError(f"{path} has {len(entries)} questions, not {TASKS[task]}")
    return entries


def _read_task_folder(folder: Path) -> list[Entry]:
    """A text file for each image, beside the images or in a subfolder."""
    subfolder = folder / "questions_answers_YN"
    files = text_files(subfolder if subfolder.is_dir() else folder)
    return [entry for file in files for entry in read_lines(file, ("question", "label"), image_name=f"{file.stem}.jpg")]


def _in_pairs(entries: list[Entry], task: str) -> list[Entry]:
    """The task's entries by image, each with its task and its number within the image's two."""
    seen: Counter[str] = Counter()
    for entry in entries:
        seen[entry["image_name"]] += 1
        entry.update(task=task, number=seen[entry["image_name"]])
    for entry in entries:
        if seen[entry["image_name"]] != 2:
            raise entry.error(f"MME asks 2 questions about each image, not {seen[entry['image_name']]}")
    return sorted(entries, key=lambda entry: Path(entry["image_name"]).stem)
