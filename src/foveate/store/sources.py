"""The code behind a result: the modules that some roots import, directly or not, each with a hash.

Imports are followed through foveate and through the user's own files. Installed libraries are known by their versions.
"""

import ast
import functools
import importlib.util
import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

import psutil

from foveate.errors import is_installed
from foveate.store import syntax


@dataclass(frozen=True)
class Source:
    module: str
    path: Path
    digest: str
    imports: frozenset[str]
    tree: ast.Module = field(compare=False, repr=False)

    @property
    def is_loaded(self) -> bool:
        return self.module in sys.modules

    def is_unchanged(self) -> bool:
        return self.path.is_file() and _parse(self.module, self.path, self.path.read_bytes()) == self

    def is_running(self) -> bool:
        """Whether this process runs the file as it is now on disk. Python does not notice an edit after the import."""
        return _before_import.get(self.module) == self or self.path.stat().st_ctime < _process_start()


_before_import: dict[str, Source] = {}  # each module as it was last seen before this process imported it
_users_modules: set[str] = set()


def is_builtin(dotted_path: str) -> bool:
    return _top(dotted_path) == "foveate"


def note_before_import(dotted_paths: Iterable[str]) -> None:
    """Read the code of the user's classes, so that a save during or after their import is noticed."""
    importlib.invalidate_caches()
    found = reachable(path.rpartition(".")[0] for path in dotted_paths if not is_builtin(path))
    for source in (source for source in found if not is_builtin(source.module)):
        _users_modules.add(source.module)
        # Python checks its cached bytecode by size and whole seconds, so it can miss a quick second save.
        bytecode = Path(importlib.util.cache_from_source(str(source.path)))
        with suppress(OSError):
            if source.path.stat().st_ctime > bytecode.stat().st_mtime - 1:
                bytecode.unlink()


def users_modules() -> set[str]:
    """The user's modules that foveate has imported."""
    return _users_modules & sys.modules.keys()


def reachable(roots: Iterable[str]) -> list[Source]:
    """The roots and all that they import. A root's own package is followed even if it is installed."""
    waiting = [module for root in roots for module in _with_packages(root)]
    own_packages = {"foveate", *map(_top, waiting)}
    seen: set[str] = set()
    found = []
    while waiting:
        module = waiting.pop()
        path = None if module in seen else find_file(module)
        seen.add(module)
        if path is None or (is_installed(path) and _top(module) not in own_packages):
            continue
        source = _parse(module, path, path.read_bytes())
        found.append(source)
        if not source.is_loaded:
            _before_import[module] = source
        for name in source.imports | _imported_dynamically(source):
            waiting += _with_packages(name)
    return sorted(found, key=lambda source: source.module)


def named_in(texts: Iterable[str]) -> set[str]:
    """The user's modules that settings may have a method import, as with `scorer: helpers.score`."""
    paths = [text.replace(":", ".") for text in texts if re.fullmatch(r"\w+([.:]\w+)*", text)]
    files = {module: find_file(module) for path in paths for module in _with_packages(path)}
    return {module for module, file in files.items() if file and (is_builtin(module) or not is_installed(file))}


def find_file(module: str) -> Path | None:
    """A module's Python file, found without running any of it."""
    top, *parts = module.split(".")
    if not top or top in sys.stdlib_module_names:
        return None
    loaded_from = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    if loaded_from:
        return _python_file([Path(loaded_from)])
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if not parts:
        return _python_file([Path(spec.origin or "")])
    stems = [Path(folder, *parts) for folder in spec.submodule_search_locations or ()]
    return _python_file(path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py")))


def _python_file(candidates: Iterable[Path]) -> Path | None:
    return next((path for path in candidates if path.suffix == ".py" and path.is_file()), None)


@functools.lru_cache(1024)
def _parse(module: str, path: Path, text: bytes) -> Source:
    tree = syntax.parse(text)
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    return Source(module, path, syntax.digest(tree), frozenset(syntax.imports(tree, package)), tree)


def _imported_dynamically(source: Source) -> set[str]:
    """The modules that a user's module holds, however it came by them."""
    if is_builtin(source.module) or not source.is_loaded or source.path.name == "__init__.py":
        return set()  # a package also holds whichever of its modules anyone else has imported
    return {value.__name__ for value in vars(sys.modules[source.module]).values() if isinstance(value, ModuleType)}


def _with_packages(module: str) -> list[str]:
    """Importing `a.b` also runs `a`."""
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def _top(module: str) -> str:
    return module.partition(".")[0]


@functools.cache
def _process_start() -> float:
    """A moment at which this process had not yet imported anything."""
    start = psutil.Process().create_time()
    if sys.platform == "linux":  # where psutil counts from a boot time in whole seconds
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - (start - psutil.boot_time())
        start = time.time() - age
    return start + 0.015  # the kernel counts in ticks of 10 ms, and Python takes longer than that to start
