"""Where configs are found: in foveate, in installed packages, and in the folders that `--config-dir` names."""

import functools
import importlib.util
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Self

from hydra.core.override_parser.types import Quote, QuotedString

from foveate.errors import InputError

CONF = Path(__file__).parents[1] / "conf"
ENTRY_POINT = "foveate.configs"  # its value names a package that holds folders such as `method`


@dataclass(frozen=True)
class SearchPath:
    added: tuple[Path, ...]  # the folders beside foveate's own

    @classmethod
    def of(cls, config_dirs: Iterable[Path] = ()) -> Self:
        """Also lets Python import the classes that lie in `config_dirs`."""
        folders = []
        for config_dir in config_dirs:
            if not config_dir.is_dir():
                raise InputError(f"--config-dir {config_dir} is not a folder")
            folder = config_dir.resolve()
            folders.append(folder)
            if str(folder) not in sys.path:
                sys.path.append(str(folder))
        distinct = dict.fromkeys([*folders, *_installed_folders()])
        return cls(tuple(folder for folder in distinct if folder != CONF.resolve()))

    @property
    def folders(self) -> tuple[Path, ...]:
        return CONF, *self.added

    @property
    def overrides(self) -> list[str]:
        """What tells Hydra of the added folders."""
        quoted = [QuotedString(f"file://{folder}", Quote.single).with_quotes() for folder in self.added]
        return [f"hydra.searchpath=[{','.join(quoted)}]"] if quoted else []

    def choices(self, group: str) -> list[str]:
        return sorted({file.stem for folder in self.folders for file in (folder / group).glob("*.yaml")})

    def refuse_ambiguous(self, group: str, choice: str) -> None:
        """Hydra would take the first of two files with one name, and say nothing."""
        files = [folder / group / f"{choice}.yaml" for folder in self.folders]
        found = [str(file) for file in files if file.is_file()]
        if len(found) > 1:
            raise InputError(f"{group}={choice} could be {' or '.join(found)}: give one of them another name")


@functools.cache
def _installed_folders() -> list[Path]:
    """Found without running the packages, so that one that imports torch does not slow `--help`."""
    folders = []
    for entry in entry_points(group=ENTRY_POINT):
        top, *inner = entry.module.split(".")
        package = importlib.util.find_spec(top)
        locations = package and package.submodule_search_locations
        candidates = [Path(location, *inner).resolve() for location in locations or ()]
        found = [folder for folder in candidates if folder.is_dir()]
        if not found:
            raise InputError(f"the entry point {entry.name} of {ENTRY_POINT} names {entry.value}, which is no package")
        folders += found
    return folders
