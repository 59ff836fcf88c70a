"""The store's keys. A sample's key covers the image's bytes, the prompt, the token limit and the seed."""

import json
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import PurePath
from typing import Any

import xxhash

from foveate.cells import Config
from foveate.methods.protocol import Wording


@dataclass(frozen=True)
class Identity:
    """All that a cell's answers depend on. The dataset is not among it, since a sample is known by its content."""

    settings: Config  # by dotted key
    files: dict[str, str] = field(default_factory=dict)  # a hash for each setting that names a file or folder
    code: dict[str, str] = field(default_factory=dict)  # a hash for each module
    versions: dict[str, str] = field(default_factory=dict)
    device: str | None = None
    run: str = ""  # the token of the one run that may use the answers; empty if any run may

    @property
    def key(self) -> str:
        if self.run:  # its method may write to the files that it names
            return digest(asdict(self) | {"files": None})
        return digest(asdict(self) | {"settings": self.portable_settings})

    @property
    def portable_settings(self) -> Config:
        """A file is known by its name and its content, wherever it lies."""
        naming = {key: value for key, value in self.settings.items() if key in self.files}
        names = {key: PurePath(value).name for key, value in naming.items() if isinstance(value, str)}
        return self.settings | _without_folders(naming) | names

    def differences(self, earlier: "Identity") -> list[str]:
        """What has changed since an earlier identity, in words."""
        found = [f"{key} changed" for key in _unequal(earlier.portable_settings, self.portable_settings)]
        found += [f"the file that {key} names changed" for key in _unequal(earlier.files, self.files)]
        if earlier.device != self.device:
            found.append(f"the device is now {self.device}, not {earlier.device}")
        for name in _unequal(earlier.versions, self.versions):
            now, then = self.versions.get(name, "unused"), earlier.versions.get(name, "unused")
            found.append(f"{name} is now {now}, not {then}")
        return found + [f"the code of {module} changed" for module in _unequal(earlier.code, self.code)]


def sample_key(image_digest: str, wording: Wording, seed: int | str) -> str:
    parts = [image_digest, wording.text, wording.question, wording.max_new_tokens, seed, *wording.ranked_options]
    return xxhash.xxh3_128_hexdigest(json.dumps(parts).encode())


def digest(value: Any) -> str:
    """Equal for equal JSON, where 6 equals 6.0."""
    return xxhash.xxh3_128_hexdigest(json.dumps(plain(value), sort_keys=True).encode())


def plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=_as_json), parse_float=_whole_if_possible)


def new_token() -> str:
    return uuid.uuid4().hex


def _without_folders(value: Any) -> Any:
    """Only an absolute path changes when a project moves. Any other text may be a prompt."""
    if isinstance(value, dict):
        return {key: _without_folders(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_without_folders, value))
    return PurePath(value).name if isinstance(value, str) and PurePath(value).is_absolute() else value


def _as_json(value: Any) -> Any:
    """A repr may leave out values, so an unknown object equals nothing."""
    if hasattr(value, "tolist"):  # an array or a tensor
        return digest(value.tolist())
    return str(value) if isinstance(value, PurePath) else new_token()


def _whole_if_possible(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value


def _unequal(first: Config, second: Config) -> list[str]:
    return [key for key in first | second if first.get(key) != second.get(key)]
