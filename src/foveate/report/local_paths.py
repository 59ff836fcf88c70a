"""Tables and plots go into papers, where a path can name the author. So they give only a path's last part."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from pathlib import PurePath
from typing import Any, TypeVar

from foveate.cells import Config, flatten
from foveate.report.places import Described, is_scored_file

PART = r"""/[^\s/,'"()\[\]]+"""
# One that no setting holds, as in the reason for a failure.
ABSOLUTE_PATH = rf"""(?<![^\s=(\[,'"])(?:~\w*|\.\.?)?(?:{PART}){{2,}}"""
PATH_KEYS = ("path", "predictions")
T = TypeVar("T")


class PathHider:
    """Shortens the paths in these cells' settings, each to a name of its own, and any other absolute path."""

    def __init__(self, configs: Iterable[Config], more: Iterable[str] = ()) -> None:
        paths = {path for config in configs for path in _paths_in(config)} | set(filter(_has_folder, more))
        self._names = _short_names(paths)
        longest_first = map(re.escape, sorted(paths, key=len, reverse=True))
        known = [rf"(?<![\w/.-]){path}(?![\w-]|\.\w)(?:{PART})*" for path in longest_first]
        self._pattern = re.compile("|".join([*known, ABSOLUTE_PATH]))

    @classmethod
    def of(cls, cells: Sequence[Described]) -> "PathHider":
        """A scored file may be named by its path, and a combined run by its folder."""
        named = [cell.label.method for cell in cells if is_scored_file(cell)]
        named += [each.value for cell in cells for each in cell.label.variant.settings if each.key == "run"]
        return cls([cell.config for cell in cells], named)

    def __call__(self, value: T) -> T:
        """A copy of a text, or of a table or plot, with every text in it shortened."""
        return self._hidden(value)

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._pattern.sub(self._name, value) if "/" in value else value
        if isinstance(value, dict):
            return {self._hidden(key): self._hidden(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return getattr(value, "_make", type(value))(map(self._hidden, value))
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **{each.name: self._hidden(getattr(value, each.name)) for each in fields(value)})
        return value

    def _name(self, found: re.Match[str]) -> str:
        return self._names.get(found[0]) or PurePath(found[0]).name


def _paths_in(config: Config) -> Iterable[str]:
    hub_id = (config.get("model") or {}).get("hub_id")
    for key, value in flatten(config).items():
        for text in value if isinstance(value, list) else [value]:
            if not isinstance(text, str) or not _has_folder(text):
                continue
            names_a_path = key.rpartition(".")[2] in PATH_KEYS and text != hub_id
            if names_a_path or text.startswith(("/", "~", "./", "../")) or os.path.exists(text):  # noqa: PTH110
                yield text


def _has_folder(text: str) -> bool:
    return "/" in text.rstrip("/")


def _short_names(paths: set[str]) -> dict[str, str]:
    """Paths that end alike also get the nearest folder in which they differ, as in "final (lr-4)"."""
    by_name = defaultdict(list)
    for path in sorted(paths):
        by_name[PurePath(path).name].append(path)
    names = {}
    for name, alike in by_name.items():
        folders = {path: [folder.name for folder in PurePath(path).parents] for path in alike}
        for number, path in enumerate(alike, 1):
            others = [folders[other] for other in alike if other != path]
            own = [each for up, each in enumerate(folders[path]) if all(them[up : up + 1] != [each] for them in others)]
            names[path] = f"{name} ({own[0] if own and own[0] else number})" if others else name
    return names
