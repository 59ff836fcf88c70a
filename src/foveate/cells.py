"""What the sweep and the report both know about a cell: one model, method, protocol and dataset."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

Config = dict[str, Any]  # a cell's settings as Hydra resolved them


class Setting(NamedTuple):
    key: str  # dotted, such as "method.layers"; empty for a bare name, such as "tuned"
    value: str  # as it is typed on the command line

    def __str__(self) -> str:
        name = self.key.removeprefix("method.").removesuffix(".name")
        return f"{name}={self.value}" if name else self.value


@dataclass(frozen=True)
class Variant:
    """The settings that tell otherwise equal cells apart. It reads as "steps=end layers=[20,25]"."""

    settings: tuple[Setting, ...] = ()

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        return cls(tuple(Setting(key, as_override(value)) for key, value in values.items()))

    def without(self, key: str) -> "Variant":
        return Variant(tuple(setting for setting in self.settings if setting.key != key))

    def plus(self, key: str, value: Any) -> "Variant":
        return Variant((*self.settings, Setting(key, as_override(value))))

    def __str__(self) -> str:
        return " ".join(map(str, self.settings))


class Label(NamedTuple):
    """The columns that name a cell. Unique within a sweep."""

    model: str
    method: str  # "carve", "carve+pai" with `steer`, or a prediction file's name
    variant: Variant
    protocol: str
    dataset: str

    @classmethod
    def of(cls, config: Config) -> Self:
        def name(group: str) -> str:
            return str((config.get(group) or {}).get("name", ""))

        method = f"{name('method')}+{name('steer')}" if name("steer") else name("method")
        return cls(name("model"), method, Variant.of(config.get("variant", {})), name("protocol"), name("dataset"))

    @property
    def texts(self) -> dict[str, str]:
        return {column: str(value) for column, value in self._asdict().items()}

    def __str__(self) -> str:
        return " ".join(filter(None, self.texts.values()))


def telling_keys(cells: Sequence[Config], wanted: Collection[str] = ()) -> list[str]:
    """The keys that tell these flat configs apart: each `wanted` one that differs, and as few others as it takes."""
    columns = {key: _column(cells, key) for key in dict.fromkeys(key for cell in cells for key in cell)}
    differing = [key for key, values in columns.items() if len(set(values)) > 1]

    def count_kinds(keys: list[str]) -> int:
        return len(set(zip(*(columns[key] for key in keys), strict=True)))

    chosen = [key for key in differing if key.removesuffix(".name") in wanted]
    for key in sorted(differing, key=lambda key: not key.endswith(".name")):  # a preset's name says the most
        if count_kinds([*chosen, key]) > count_kinds(chosen):
            chosen.append(key)
    return chosen


def _column(cells: Sequence[Config], key: str) -> list[str]:
    """A cell that lacks the setting, as in an older run, equals one that has it switched off."""
    if all(key in cell for cell in cells):
        return [repr(cell[key]) for cell in cells]
    return [repr(cell.get(key) or None) for cell in cells]


def as_override(value: Any) -> str:
    """A value as it is typed on the command line."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_override, value))}]"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A config's settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
