"""The code behind a result: the modules that some roots import, directly or not, each with a hash.

The hash is of the syntax tree, so comments, docstrings and formatting do not count. Imports are followed through
foveate and through the user's own files. Installed libraries are known by their versions instead.
"""

import ast
import functools
import importlib
import importlib.util
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import psutil
import xxhash

from foveate.errors import is_installed
from foveate.sweep import data_files

IMPORTING_CALLS = ("import_module", "__import__", "require")

_imported: dict[Path, str] = {}  # each file's hash as this process imported it, or is about to


@dataclass(frozen=True)
class Source:
    module: str
    path: Path
    digest: str
    imports: frozenset[str] = frozenset()
    texts: frozenset[str] = frozenset()  # its string literals
    constants: tuple[tuple[str, object], ...] = ()  # the globals that it sets once, to a number or a text

    @property
    def is_builtin(self) -> bool:
        return _top(self.module) == "foveate"

    @property
    def is_loaded(self) -> bool:
        return self.module in sys.modules

    def is_unchanged(self) -> bool:
        return self.path.is_file() and _read(self.module, self.path).digest == self.digest


def import_module(name: str) -> ModuleType:
    """Import a module after noting its code, so that a save during or after the import is noticed."""
    if name not in sys.modules:
        importlib.invalidate_caches()
        for source in reachable([name]):
            if not source.is_loaded:
                _note_before_import(source)
    return importlib.import_module(name)


def is_running(source: Source) -> bool:
    """Whether this process runs the file as it is now on disk. Python does not notice an edit after the import."""
    if not source.is_loaded:
        _note_before_import(source)
        return True
    if source.path not in _imported and source.path.stat().st_ctime < _process_start():
        _imported[source.path] = source.digest
    if not source.is_builtin:
        data_files.watch_late(source.path, source.texts, _process_start())
    present = vars(sys.modules[source.module])  # in a notebook, a constant can be set from outside
    keeps_constants = all(repr(present.get(name, value)) == repr(value) for name, value in source.constants)
    return keeps_constants and _imported.get(source.path) == source.digest


def reachable(roots: Iterable[str]) -> list[Source]:
    """The roots and all that they import. A root's own package is followed even if it is installed."""
    waiting = [module for root in roots for module in _with_packages(root)]
    own_packages = {"foveate", *map(_top, waiting)}
    seen: set[str] = set()
    found = []
    while waiting:
        module = waiting.pop()
        if module in seen:
            continue
        seen.add(module)
        path = find_file(module)
        if path is None or (is_installed(path) and _top(module) not in own_packages):
            continue
        source = _read(module, path)
        found.append(source)
        for name in source.imports | _imported_dynamically(source):
            waiting += _with_packages(name)
    return sorted(found, key=lambda source: source.module)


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


def _note_before_import(source: Source) -> None:
    _imported[source.path] = source.digest
    if source.is_builtin:
        return
    data_files.watch_reads(source.path)
    # Python checks its cached bytecode by size and whole seconds, so it can miss a quick second save.
    bytecode = Path(importlib.util.cache_from_source(str(source.path)))
    with suppress(OSError):
        if source.path.stat().st_ctime > bytecode.stat().st_mtime - 1:
            bytecode.unlink()


def _read(module: str, path: Path) -> Source:
    return _parse(module, path, path.read_bytes())


@functools.lru_cache(1024)
def _parse(module: str, path: Path, text: bytes) -> Source:
    try:
        tree = ast.parse(text)
    except SyntaxError:  # importing it will say so, with the line
        return Source(module, path, xxhash.xxh3_64_hexdigest(text))
    if b".__doc__" not in text:  # else a docstring may be a prompt
        _drop_docstrings(tree)
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    digest = xxhash.xxh3_64_hexdigest(ast.dump(tree).encode())
    imports = frozenset(_imports(tree, package))
    if _top(module) == "foveate":
        return Source(module, path, digest, imports)
    literals = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    texts = frozenset(value for value in literals if isinstance(value, str))
    return Source(module, path, digest, imports, texts, tuple(_constants(tree)))


def _constants(tree: ast.Module) -> Iterator[tuple[str, object]]:
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    assignments = Counter(name.id for name in names if not isinstance(name.ctx, ast.Load))
    for statement in tree.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=value)) if assignments[name] == 1:
                yield name, value


def _drop_docstrings(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        can_have_one = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if can_have_one and ast.get_docstring(node, clean=False) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]


def _imports(node: ast.AST, package: str) -> Iterator[str]:
    """The names imported anywhere below a node. Some of them are attributes rather than modules."""
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    match node:
        case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
            children = node.orelse
        case ast.Import():
            yield from (alias.name for alias in node.names)
        case ast.ImportFrom():
            with suppress(ImportError):  # a relative import that leaves its package
                origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{origin}.{alias.name}" for alias in node.names)
        case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function), args=[ast.Constant(str(name)), *_]):
            if function in IMPORTING_CALLS:
                yield name
    for child in children:
        yield from _imports(child, package)


def _imported_dynamically(source: Source) -> set[str]:
    """The modules that a user's module holds, however it came by them."""
    if source.is_builtin or not source.is_loaded or source.path.name == "__init__.py":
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
