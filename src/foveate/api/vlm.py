"""A loaded model, and what can be asked of it."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from omegaconf import OmegaConf
from PIL.Image import Image

from foveate.api.job import Job
from foveate.api.presets import Presets
from foveate.api.reply import Reply
from foveate.errors import InputError
from foveate.images import ImageFile, load_image, to_rgb
from foveate.methods.base import Method
from foveate.models.checkpoint import Checkpoint, Shape, locate
from foveate.report.write import table_frame
from foveate.sweep import execute
from foveate.sweep.compose import CONF
from foveate.sweep.labels import label
from foveate.sweep.plan import check_family
from foveate.sweep.settings import Config

if TYPE_CHECKING:
    from pandas import DataFrame

    from foveate.models.base import Model

Picture = Image | Path | str


def load(model: str = "smolvlm-256m", *overrides: str, config_dir: Path | str | None = None) -> Vlm:
    """Load a model by its name in `conf/model`. `overrides`, such as "model.path=DIR", hold for every later call."""
    presets = Presets((f"model={model}", *overrides), config_dir)
    return Vlm.from_config(presets.config(()), presets)


def wrap(network: Any, processor: Any, *overrides: str, config_dir: Path | str | None = None) -> Vlm:
    """Use a transformers model that you hold. Between calls it is as you left it.

    Method defaults are those of the family's preset of the nearest depth, unless `overrides` name a "model=".
    """
    from foveate.models.loading import adapt

    model = adapt(network, processor)
    known = [OmegaConf.load(path) for path in sorted((CONF / "model").glob("*.yaml"))]
    nearest = min(known, key=lambda c: (c.type != model.shape.model_type, abs(c.depth - model.shape.layers)))
    hardware = (f"dtype={str(model.dtype).removeprefix('torch.')}", f"device={model.device.type}")
    presets = Presets((f"model={nearest.name}", "model.path=wrapped", *overrides, *hardware), config_dir)
    return Vlm(model, presets, None)


class Vlm:
    """A model, ready for any method. Made by `load` or `wrap`."""

    def __init__(self, model: Model, presets: Presets, checkpoint: Checkpoint | None) -> None:
        self.model, self._presets, self._checkpoint = model, presets, checkpoint

    @classmethod
    def from_config(cls, config: Config, presets: Presets | None = None) -> Vlm:
        checkpoint = locate(str(config["model"]["path"]), download=True)
        assert checkpoint is not None
        check_family(config["model"], checkpoint.shape)
        Job.of(config, checkpoint.shape)  # a bad setting is refused before the model loads
        from foveate.sweep.worker import load_model  # imports torch

        return cls(load_model(config, checkpoint, config["device"]), presets or Presets((), None), checkpoint)

    @overload
    def ask(
        self, images: Picture, question: str, method: str | Method = ..., *overrides: str, **settings: Any
    ) -> Reply: ...
    @overload
    def ask(
        self,
        images: list[Picture],
        question: str | Sequence[str],
        method: str | Method = ...,
        *overrides: str,
        **settings: Any,
    ) -> list[Reply]: ...
    def ask(
        self, images: Any, question: Any, method: str | Method = "baseline", *overrides: str, **settings: Any
    ) -> Any:
        """Answer a question about one image, or about each of a list (one question, or one for each).

        `settings` are the method's, such as p=0.4. `overrides` are as on the command line, such as "steer=pai".
        """
        many = isinstance(images, Iterable) and not isinstance(images, str)
        images = list(images) if many else [images]
        questions = (
            list(question)
            if isinstance(question, Iterable) and not isinstance(question, str)
            else [question] * len(images)
        )
        if not all(isinstance(image, Picture) for image in images):
            raise InputError("an image must be a path or a PIL image; PIL.Image.fromarray makes one of an array")
        if not all(isinstance(text, str) for text in questions):
            raise InputError("a question must be a text")
        if len(questions) != len(images):
            raise InputError(f"got {len(questions)} questions for {len(images)} images")
        job = Job.of(self._presets.with_method(method, overrides, settings), self._shape, method)
        replies = self._run([(image, text, job) for image, text in zip(images, questions, strict=True)])
        return replies if many else replies[0]

    def caption(self, images: Any, method: str | Method = "baseline", *overrides: str, **settings: Any) -> Any:
        """Describe one image, or each of a list, with the protocol's prompt."""
        return self.ask(images, "", method, "task=caption", *overrides, **settings)

    def compare(self, image: Picture, question: str, configs: Sequence[Config]) -> list[Reply]:
        """One question under several configs, sharing their work. This is `foveate ask`."""
        return self._run([(image, question, Job.of(config, self._shape)) for config in configs])

    def evaluate(
        self,
        dataset: str,
        methods: Sequence[str | Method] = ("baseline",),
        *overrides: str,
        store: Path | str | None = None,
    ) -> DataFrame:
        """Score methods on a benchmark, into the rows of `table.csv`. With a `store`, nothing is generated twice."""
        if store and not self._checkpoint:
            raise InputError("a wrapped model may change between calls, so it cannot use a store")
        checkpoint = self._checkpoint or Checkpoint(Path(), uuid.uuid4().hex, self.model.shape)
        methods = [methods] if isinstance(methods, str | Method) else methods
        with tempfile.TemporaryDirectory() as scratch:
            configs = [self._presets.with_method(method, (f"dataset={dataset}", *overrides), {}) for method in methods]
            configs = label([config | {"store": str(store or scratch)} for config in configs], ())
            sweep = execute.execute_loaded(execute.Run(configs, "foveate.Vlm.evaluate"), self.model, checkpoint)
        execute.explain(sweep)
        return table_frame(sweep)

    @property
    def _shape(self) -> Shape:
        return self._checkpoint.shape if self._checkpoint else self.model.shape

    def _run(self, work: Sequence[tuple[Picture, str, Job]]) -> list[Reply]:
        from foveate.engine.driver import Engine, Scene

        scenes: dict[object, tuple[Picture, list]] = {}
        for index, (image, text, job) in enumerate(work):
            jobs = scenes.setdefault(id(image) if isinstance(image, Image) else Path(image), (image, []))[1]
            jobs.append((index, partial(job.reply, text)))
        replies: dict[int, Reply] = {}
        batch_size = work[0][2].config["batch_size"] if work else None
        engine = Engine(self.model, batch_size or (2 * len(work) if len(work) < 32 else None))  # reserves no more
        for outcomes in engine.run(Scene(partial(_open, image), jobs) for image, jobs in scenes.values()):
            for outcome in outcomes:
                if outcome.error:
                    raise outcome.error
                replies[outcome.tag] = outcome.value
        return [replies[index] for index in range(len(work))]


def _open(image: Picture) -> Image:
    return to_rgb(image) if isinstance(image, Image) else load_image(ImageFile(Path(image).expanduser()))
