"""Python arguments to configs."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foveate.errors import InputError
from foveate.methods.base import Method
from foveate.sweep.compose import compose
from foveate.sweep.settings import Config

if TYPE_CHECKING:
    pass


@dataclasses.dataclass(frozen=True)
class Presets:
    overrides: tuple[str, ...]
    folder: Path | str | None

    def config(self, overrides: Iterable[str]) -> Config:
        configs = _compose((*self.overrides, *overrides), Path(self.folder).resolve() if self.folder else None)
        if len(configs) != 1:
            raise InputError("overrides cannot sweep here: pass a list of methods or images")
        return copy.deepcopy(configs[0])

    def with_method(self, method: str | Method, overrides: Sequence[str], settings: dict[str, Any]) -> Config:
        if isinstance(method, str):
            config = self.config([f"method={method}", *overrides])
        else:
            config, cls = self.config(overrides), type(method)
            fields = {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}  # type: ignore[arg-type]
            config["method"] = {"name": cls.__name__, "_target_": f"{cls.__module__}.{cls.__qualname__}", **fields}
        if unknown := settings.keys() - (config["method"].keys() if isinstance(method, str) else set()):
            raise InputError(
                f"method {config['method']['name']} has no setting {', '.join(sorted(unknown))} to pass here"
            )
        config["method"] |= settings
        return config


def _compose(overrides: tuple[str, ...], folder: Path | None) -> list[Config]:
    """The packaged presets never change, so they are composed once. A user's are read again each time."""
    return compose("ask", ("method=baseline", *overrides), folder) if folder else _compose_packaged(overrides)


@functools.lru_cache(256)
def _compose_packaged(overrides: tuple[str, ...]) -> list[Config]:
    return compose("ask", ("method=baseline", *overrides))
