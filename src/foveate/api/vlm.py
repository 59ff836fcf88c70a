"""A loaded model, and what can be asked of it."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from omegaconf import OmegaConf

from foveate.api.asking import NOT_FOR_QUESTIONS, Picture, Query, answer_all
from foveate.api.presets import Presets
from foveate.api.reply import Reply
from foveate.cells import Config
from foveate.config.labels import labelled
from foveate.config.overrides import key_of, refuse_ineffective
from foveate.config.search_path import CONF
from foveate.config.searches import with_fair_searches
from foveate.config.settings import CellSpec, Run, run_settings
from foveate.errors import InputError
from foveate.methods.base import Method
from foveate.models.checkpoint.description import Checkpoint
from foveate.models.checkpoint.thinking import check_thinking
from foveate.plan.planner import Planner
from foveate.report.write import table_frame, write_report
from foveate.runs.execute import Loaded, execute, explain, load_checked

if TYPE_CHECKING:
    from pandas import DataFrame

    from foveate.models.base import Model

NOT_FROM_PYTHON = ("workers", "hydra", "dry_run", "resume")  # one model, in this process
LOADING = ("dtype", "device", "gpus_per_worker")
ASK_FOR_FILES = ("output", "name", "pictures")


def load(model: str = "smolvlm-256m", *overrides: str, config_dir: Path | str | None = None) -> Vlm:
    """Load a model by its name in `conf/model`. `overrides`, such as "model.path=DIR", hold for every later call."""
    refuse_ineffective(overrides, NOT_FROM_PYTHON, "in Python")
    presets = Presets((f"model={model}", *overrides), config_dir)
    loaded, _ = load_checked(Run.of([presets.config()]))
    return Vlm(loaded, presets, from_checkpoint=True)


def wrap(network: Any, processor: Any, *overrides: str, config_dir: Path | str | None = None) -> Vlm:
    """Use a transformers model that you hold, of a family that foveate supports. Between calls it is as you left it.

    Method defaults are those of the family's preset of the nearest depth, unless `overrides` name a "model=".
    """
    from foveate.models.checkpoint.loading import adapt

    refuse_ineffective(overrides, (*NOT_FROM_PYTHON, *LOADING, "model.path", "model.family"), "on `wrap`")
    model = adapt(network, processor)
    shape = model.shape
    known = [OmegaConf.load(path) for path in sorted((CONF / "model").glob("*.yaml"))]
    nearest = min(known, key=lambda preset: (preset.type != shape.model_type, abs(preset.depth - shape.layers)))
    as_held = [
        "model.path=wrapped",
        f"model.tiles={model.tiles}",
        f"dtype={str(model.dtype).removeprefix('torch.')}",
        f"device={model.device.type}",
    ]
    presets = Presets((f"model={nearest.name}", *as_held, *overrides), config_dir)
    tiles = CellSpec.of(presets.config()).model.tiles
    check_thinking(str(processor.chat_template or ""), CellSpec.of(presets.config()).protocol.style)
    if tiles != model.tiles:
        model = adapt(network, processor, tiles=tiles)
    return Vlm(Loaded(model, Checkpoint(Path(), uuid.uuid4().hex, shape)), presets, from_checkpoint=False)


class Vlm:
    """A model, ready for any method. Made by `load` or `wrap`."""

    def __init__(self, loaded: Loaded, presets: Presets, from_checkpoint: bool) -> None:
        from foveate.models.runtime.snapshot import Snapshot  # imports torch

        self.model: Model = loaded.model
        self._checkpoint = loaded.checkpoint
        self._presets = presets
        self._loaded_as = _how_loaded(presets.config())
        self._snapshot = Snapshot(self.model.network, whole_of=self.model) if from_checkpoint else None

    @overload
    def ask(
        self, images: Picture | None, question: str, method: str | Method = ..., *overrides: str, **settings: Any
    ) -> Reply: ...
    @overload
    def ask(
        self,
        images: Sequence[Picture | Sequence[Picture] | None],
        question: str | Sequence[str],
        method: str | Method = ...,
        *overrides: str,
        **settings: Any,
    ) -> list[Reply]: ...
    def ask(
        self, images: Any, question: Any, method: str | Method = "baseline", *overrides: str, **settings: Any
    ) -> Any:
        """Answer a question about one image, or about each of a list (one question, or one for each).

        A list within the list holds the images of one question, as in [[first, second]]. None is no image.
        `settings` are the method's, such as p=0.4. `overrides` are as on the command line, such as "steer=pai".
        """
        pairs = _paired(images, question)
        refuse_ineffective(overrides, (*NOT_FOR_QUESTIONS, *ASK_FOR_FILES), "on single questions")
        run = self._run([method], overrides, settings)
        cell = Planner(run.settings, self._checkpoint).plan_method(run.cells[0])
        replies = answer_all(self.model, [Query(*pair, cell) for pair in pairs], run.settings)
        return replies if _is_list(images) else replies[0]

    def caption(self, images: Any, method: str | Method = "baseline", *overrides: str, **settings: Any) -> Any:
        """Describe one image, or each of a list, with the protocol's prompt."""
        return self.ask(images, "", method, "task=caption", *overrides, **settings)

    def check(self) -> list[str]:
        """How this model differs, run by foveate, from transformers' `generate`. The list is empty if it does not."""
        from foveate.api.adapter_check import check_adapter

        return check_adapter(self.model)

    def evaluate(
        self,
        dataset: str,
        methods: Sequence[str | Method] = ("baseline",),
        *overrides: str,
        store: Path | str | None = None,
    ) -> DataFrame:
        """Score methods on a benchmark, into the rows of `table.csv`. A `store` keeps foveate's own methods' answers.

        The report's files are written only if "output=", "name=", "pictures=" or "logger=wandb" asks for them.
        """
        refuse_ineffective(overrides, ["task"], "on a benchmark, whose samples have their own")
        given = set(map(key_of, (*self._presets.overrides, *overrides)))
        uses_store = store is not None or "store" in given
        if uses_store:
            self._check_as_loaded()
        elif "reuse" in given:
            raise InputError("reuse= has no effect without a store")
        methods = [methods] if isinstance(methods, str | Method) else methods
        with tempfile.TemporaryDirectory() as scratch:
            place = store if uses_store else scratch
            run = self._run(methods, (f"dataset={dataset}", *overrides), {}, store=place)
            writes_files = run.settings.logs_to_wandb or not given.isdisjoint(ASK_FOR_FILES)
            if run.settings.logs_to_wandb:
                from foveate.report.wandb.runs import check_logger

                check_logger(run.settings.logger)
            with execute(run, Loaded(self.model, self._checkpoint), save=writes_files) as stored:
                assert stored is not None
                sweep = stored.in_memory()
                if writes_files:
                    write_report(sweep, run.settings.output)
                explain(sweep)
                return table_frame(sweep)

    def _run(
        self,
        methods: Sequence[str | Method],
        overrides: Sequence[str],
        settings: dict[str, Any],
        store: Path | str | None = None,
    ) -> Run:
        refuse_ineffective(overrides, NOT_FROM_PYTHON, "in Python")
        configs = [self._presets.with_method(method, overrides, settings) for method in methods]
        for key, value in _how_loaded(configs[0]).items():
            if value != self._loaded_as[key]:
                raise InputError(f"{key}={value}: the model is loaded already, so pass this to foveate.load")
        if store is not None:
            configs = [config | {"store": str(store)} for config in configs]
        of_methods = {f"method.{key}" for config in configs for key in config["method"]}
        configs = labelled(with_fair_searches(configs), {"decoding", *of_methods})
        cells = [
            CellSpec.of(config, method_object=method if isinstance(method, Method) else None)
            for config, method in zip_longest(configs, methods)  # OPERA may have added a baseline
        ]
        return Run(run_settings(configs), cells, "foveate.Vlm.evaluate")

    def _check_as_loaded(self) -> None:
        """A store knows a model by its checkpoint, so only the checkpoint's own answers may enter it."""
        if self._snapshot is None:
            raise InputError("a wrapped model may change between calls, so it cannot use a store")
        change = self._snapshot.first_change()
        if change:
            raise InputError(
                f"{change} changed after foveate.load, so this model cannot use a store: "
                "leave out store=, or save the model and load that checkpoint"
            )


def _how_loaded(config: Config) -> Config:
    spec = CellSpec.of(config)
    model = {"name": spec.model.name, "path": spec.model.path, "type": spec.model.type} | spec.model.options
    return {f"model.{key}": value for key, value in model.items()} | {key: config[key] for key in LOADING}


def _paired(images: Any, question: Any) -> list[tuple[tuple[Picture, ...], str]]:
    pictures = list(map(_of_one_question, images if _is_list(images) else [images]))
    questions = list(question) if _is_list(question) else [question] * len(pictures)
    if not all(isinstance(text, str) for text in questions):
        raise InputError("a question must be a text")
    if len(questions) != len(pictures):
        raise InputError(f"got {len(questions)} questions for {len(pictures)} images")
    return list(zip(pictures, questions, strict=True))


def _of_one_question(images: Any) -> tuple[Picture, ...]:
    if images is None:
        return ()
    pictures = tuple(images) if isinstance(images, list | tuple) else (images,)
    if not all(isinstance(picture, Picture) for picture in pictures):
        raise InputError("an image must be a path or a PIL image; PIL.Image.fromarray makes one of an array")
    return pictures


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)
