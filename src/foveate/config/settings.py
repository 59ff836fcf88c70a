"""A run's settings, typed and checked. Hydra's output is converted here, once.

A new setting takes one line in `conf/` and one field here. Give the field a default, since saved runs lack it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from foveate.benchmarks.base import Scorer
from foveate.cells import Config, Label
from foveate.errors import InputError
from foveate.methods.base import Method
from foveate.methods.protocol import Protocol
from foveate.models.checkpoint.support import TILING_TYPES

BASELINE = {"name": "baseline", "_target_": "foveate.methods.baseline.Baseline"}


def _as_text(value: object) -> object:
    """Hydra reads `name=2024` as a number."""
    return str(value) if type(value) in (int, float) else value


def _as_path(value: object) -> Path:
    text = _as_text(value)
    if not isinstance(text, str):
        raise ValueError("expected a folder")
    return Path(text).expanduser()


def _as_list(value: object) -> object:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _as_label(value: object) -> object:
    parts = value.values() if isinstance(value, dict) else [value]
    if value is not None and not all(isinstance(_as_text(part), str) and str(part).strip() for part in parts):
        raise ValueError("expected a name, or names by method as in label='{carve:Ours}'")
    return value


Text = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[list[Text], BeforeValidator(_as_list)]
Folder = Annotated[Path, BeforeValidator(_as_path)]
Share = Annotated[float, Field(ge=0, le=1)]
Dtype = Literal["float32", "bfloat16", "float16"]


class Settings(BaseModel):
    """Takes the keys that it declares from a config, and ignores the others."""

    model_config = ConfigDict(frozen=True, strict=True, arbitrary_types_allowed=True, defer_build=True)

    @classmethod
    def parse(cls, config: Config, /, **more: object) -> Self:
        try:
            return cls.model_validate(config | more)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(part for part in problem["loc"] if isinstance(part, str))
            if problem["type"] == "missing":
                raise InputError(f"the config needs a value for {key}") from error
            advice = problem["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
            raise InputError(f"{key}={problem['input']!r}: {advice}") from error


class Launcher(Settings):
    """What a Hydra launcher asks for, for each job."""

    name: str = ""
    nodes: int | None = None
    tasks_per_node: int | None = None
    gpus_per_node: int | str | None = None
    gpus_per_task: int | str | None = None
    gres: str | None = None
    partition: Text | None = None
    constraint: Text | None = None
    cpus_per_task: int | None = None
    cpus_per_gpu: int | None = None
    mem_gb: float | None = None
    mem_per_gpu: Text | None = None
    mem_per_cpu: Text | None = None

    @property
    def asks_for_gpus(self) -> bool:
        return bool(self.gpus_per_node or self.gpus_per_task or self.gres)


class RunSettings(Settings):
    """What holds for a whole run, and so cannot be swept."""

    name: Text
    output: Folder
    store: Folder = Path("store")
    reuse: Literal["exact", "any"] = "exact"
    resume: bool = False
    token: str = ""  # names this run in the keys of a user's own code; foveate sets it
    device: Literal["cpu", "cuda"] = "cpu"
    workers: PositiveInt | None = None
    gpus_per_worker: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    compile: bool = False
    dry_run: bool = False
    launcher: Launcher | None = None
    logger: Config
    reference: Text | None = None
    paper: Config | None = None
    columns: Names = []
    rows: Names = []

    @property
    def logs_to_wandb(self) -> bool:
        return self.logger["name"] == "wandb"


class Component(Settings):
    """A method or a dataset: the class or function that builds it, and that callable's arguments."""

    name: Text
    target: str = Field(validation_alias="_target_")
    arguments: Config

    @model_validator(mode="before")
    @classmethod
    def _gather_arguments(cls, config: Config) -> Config:
        own = {key: value for key, value in config.items() if key in ("name", "_target_")}
        return own | {"arguments": {key: value for key, value in config.items() if key not in own}}


class ModelFacts(Settings):
    """What a preset says of a model. None of it changes an answer."""

    name: Text
    hub_id: str | None = None
    path: Text  # the checkpoint is known by its content
    type: str
    depth: PositiveInt
    heads: PositiveInt
    parameters_billions: float | None = None
    carve_layers: Any = Field(None, validation_alias=AliasPath("carve", "layers"))

    @property
    def parameters(self) -> int | None:
        """The number of weights, if the checkpoint is the one that the preset describes."""
        if self.parameters_billions is None or self.path != self.hub_id:
            return None
        return round(self.parameters_billions * 10**9)


class ModelSpec(ModelFacts):
    """The fields added here say how the checkpoint is loaded. Each belongs to the store's key."""

    family: str | None = None  # an adapter class of the user's
    tiles: bool = False

    @model_validator(mode="before")
    @classmethod
    def _tile_as_the_processor_does(cls, config: Config) -> Config:
        return {"tiles": config.get("type") in TILING_TYPES} | config

    @property
    def options(self) -> Config:
        return self.model_dump(exclude=set(ModelFacts.model_fields))


class ScoringSpec(Settings):
    """What it takes to score and report a cell."""

    config: Config = Field(repr=False)  # all that Hydra resolved, for `run.json` and the report
    dataset: Component
    scorer: Scorer = Field(validation_alias=AliasPath("protocol", "scorer"))
    limit: PositiveInt | None
    whole_bundles: bool = True  # false in a run of an older format
    note: Text | None = None
    row_label: Annotated[Any, BeforeValidator(_as_label)] = Field(None, validation_alias="label")
    pictures: NonNegativeInt = 0
    predictions: Any = None  # the files of `foveate score`
    id_field: Text | None = None
    reply_field: Text | None = None

    @classmethod
    def of(cls, config: Config, **more: object) -> Self:
        return cls.parse(config, config=config, **more)

    @cached_property
    def label(self) -> Label:
        return Label.of(self.config)


class CellSpec(ScoringSpec):
    """One cell: a model, method, protocol and dataset, with all their settings."""

    model: ModelSpec
    method: Component
    steer: Component | None
    dtype: Dtype
    subset: PositiveInt | None
    seed: NonNegativeInt
    latency: NonNegativeInt
    method_object: Method | None = None  # given from Python; `method` then only describes it

    @cached_property
    def protocol(self) -> Protocol:
        return Protocol.from_config(self.config)

    def changed(self, **settings: object) -> "CellSpec":
        """The same cell with other top-level settings, given as in a config."""
        method_object = None if "method" in settings else self.method_object
        return CellSpec.of(self.config | settings, method_object=method_object)

    def with_method(self, method: Config, variant: Config | None = None, **settings: object) -> "CellSpec":
        return self.changed(method=method, variant=variant or {}, **settings)


@dataclass(frozen=True)
class Run:
    """What was asked for."""

    settings: RunSettings
    cells: Sequence[CellSpec]
    command: str = ""
    launcher_arguments: Sequence[str] = ()

    @classmethod
    def of(cls, configs: Sequence[Config], command: str = "", launcher_arguments: Sequence[str] = ()) -> Self:
        return cls(run_settings(configs), [CellSpec.of(config) for config in configs], command, launcher_arguments)

    @property
    def configs(self) -> list[Config]:
        return [spec.config for spec in self.cells]

    def with_token(self, token: str) -> Self:
        return replace(self, settings=self.settings.model_copy(update={"token": token}))

    def only_cell(self, advice: str) -> CellSpec:
        if len(self.cells) > 1:
            raise InputError(f"these overrides give {len(self.cells)} cells: {advice}")
        return self.cells[0]


def run_settings(configs: Sequence[Config]) -> RunSettings:
    for key in RunSettings.model_fields:
        if any(config.get(key) != configs[0].get(key) for config in configs):
            raise InputError(f"{key} holds for the whole run, so it cannot be swept")
    settings = RunSettings.parse(configs[0])
    if settings.gpus_per_worker and settings.device == "cpu":
        raise InputError(f"gpus_per_worker={settings.gpus_per_worker} needs GPUs, but the device is cpu")
    launcher = settings.launcher
    if launcher and (launcher.nodes or 1) * (launcher.tasks_per_node or 1) > 1:
        raise InputError("leave the launcher at one node and one task a job: workers=N submits N jobs")
    return settings
