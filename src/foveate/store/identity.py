"""The store's keys. One rule: whatever can change an answer belongs to its key.

A cell's key covers its settings, the data files that they name, its code, its environment and the kind of
device. A sample's key covers the image's bytes, the prompt, the token limit and the seed.
"""

import dataclasses
import functools
import json
import logging
import re
import sys
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from foveate.cells import Config
from foveate.config.building import find_class
from foveate.config.settings import CellSpec, Component, ModelSpec
from foveate.errors import InputError, is_installed
from foveate.methods.base import Method
from foveate.methods.protocol import Wording
from foveate.models.families import adapter_path
from foveate.store import data_files, environment, patches, sources
from foveate.store.sources import Source

GENERATION = "foveate.workers.generation"  # imports all the code that every answer passes through

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Identity:
    """All that a cell's answers depend on. The dataset is not among it, since a sample is known by its content."""

    settings: Config  # by dotted key
    files: dict[str, str] = field(default_factory=dict)  # a hash for each setting that names a file or folder
    code: dict[str, str] = field(default_factory=dict)  # a hash for each module
    versions: dict[str, str] = field(default_factory=dict)
    device: str | None = None

    @property
    def key(self) -> str:
        return digest(dataclasses.asdict(self))

    def differences(self, earlier: "Identity") -> list[str]:
        """What has changed since an earlier identity, in words."""
        if not earlier.code:
            return ["foveate 0.1.0 did not record the code and versions behind its results"]
        found = [f"{key} changed" for key in _unequal(earlier.settings, self.settings)]
        found += [f"the file that {key} names changed" for key in _unequal(earlier.files, self.files)]
        if earlier.device != self.device:
            found.append(f"the device is now {self.device}, not {earlier.device}")
        for name in _unequal(earlier.versions, self.versions):
            found.append(
                f"{name} is now {self.versions.get(name, 'unused')}, not {earlier.versions.get(name, 'unused')}"
            )
        return found + [f"the code of {module} changed" for module in _unequal(earlier.code, self.code)]


@dataclass
class Provenance:
    """A cell's identity, and where on disk it was read from."""

    identity: Identity
    defaults: Config  # of the settings, since results from other code may lack some
    sources: list[Source]
    files: dict[Path, str]

    def __post_init__(self) -> None:
        self._not_yet_imported = [source for source in self.sources if not source.is_loaded]

    def asks_the_same(self, other: Identity) -> bool:
        """Whether another identity differs from this one in code, versions and device at most."""
        own = self.identity
        same_settings = self.defaults | other.settings == self.defaults | own.settings
        return same_settings and own.files | other.files == own.files

    def check_unchanged(self) -> None:
        """Raise InputError if what has run may not be what the key describes. Imported code no longer changes."""
        imported = [source for source in self._not_yet_imported if source.is_loaded]
        edited = [source.path for source in imported if not source.is_unchanged()]
        for path, content in self.files.items():
            if not data_files.is_written(path) and data_files.content_digest(path) != content:
                edited.append(path)
        if edited:
            raise InputError(f"{edited[0]} changed after the run started: run again")
        self._not_yet_imported = [source for source in self._not_yet_imported if source not in imported]

    def reads(self) -> set[data_files.Read]:
        return data_files.reads_of(source.path for source in self.sources)


class Tracer:
    """Finds the provenance of cells, reading the code that they share once."""

    def __init__(self, device: str, in_session: bool) -> None:
        """`in_session` is true in the user's own Python process, where any code may have run before."""
        self._device = device
        self._in_session = in_session
        self._foreign_functions = functools.cache(patches.foreign_functions)
        self._code = functools.cache(_code)

    def trace(self, spec: CellSpec, revision: str, method: Method, steer: Method | None) -> Provenance:
        protocol = spec.protocol
        settings: Config = {"checkpoint": revision, "dtype": spec.dtype} | _prefixed("model", spec.model.options)
        defaults = _prefixed("model", {key: ModelSpec.model_fields[key].default for key in spec.model.options})
        for group, part in (("protocol", protocol.style), ("decoding", protocol.decoding)):
            settings |= _prefixed(group, dataclasses.asdict(part))
            defaults |= _prefixed(group, _defaults(part))
        if protocol.decoding.temperature:
            settings["sampled_on"] = self._device  # CPUs and GPUs draw different numbers from one seed
        if protocol.crop_only:
            settings["crop_only"] = True

        roots = {GENERATION}
        if spec.model.family:
            roots |= _modules_of(spec.model.family, find_class(spec.model.family))
        elif adapter := adapter_path(spec.model.type):
            roots.add(adapter.rpartition(".")[0])
        named: dict[str, list[Path]] = {}
        for group, component, built in (("method", spec.method, method), ("steer", spec.steer, steer)):
            if component is None or built is None:
                continue
            deciding = _prefixed(group, built.identity(_arguments(component, built)))
            settings |= {group: component.target} | deciding
            defaults |= _prefixed(group, _defaults(built))
            roots |= _modules_of(component.target, type(built)) | _modules_named_in(component.arguments)
            named |= _prefixed(group, _files_named_in(built, _arguments(component, built)))

        found, code, versions = self._code(frozenset(roots))
        settings |= _prefixed("environment", environment.variables_read(found))
        if self._in_session:
            code = code | self._replaced_functions(found)
        else:
            self._refuse_other_cells_patches(found)
        if spec.method_object and not _is_as_imported(type(spec.method_object)):
            code = code | {spec.method.target: _unknown()}
        contents = {path: data_files.content_digest(path) for paths in named.values() for path in paths}
        files = {key: " ".join(dict.fromkeys(contents[path] for path in paths)) for key, paths in named.items()}
        identity = Identity(plain(settings), files, code, versions, self._device)
        return Provenance(identity, plain(defaults), found, contents)

    def _replaced_functions(self, found: Sequence[Source]) -> dict[str, str]:
        names = set(self._foreign_functions())
        for source in found:
            if source.is_loaded:
                names.update(patches.replaced_definitions(source.module, source.tree))
        if names:
            log.warning("%s was replaced in this session, so this run's results will not be reused", min(names))
        return dict.fromkeys(names, _unknown())

    def _refuse_other_cells_patches(self, found: Sequence[Source]) -> None:
        """A module that patches a library when it is imported does so for all cells of the run."""
        others = sources.users_modules() - {source.module for source in found}
        if not others:
            return
        for name, module in self._foreign_functions().items():
            if module in others:
                raise InputError(f"{module} replaces {name} for every cell: give it a run of its own")


def sample_key(image_digest: str, wording: Wording, seed: int | str) -> str:
    parts = [image_digest, wording.text, wording.question, wording.max_new_tokens, seed, *wording.ranked_options]
    return xxhash.xxh3_128_hexdigest(json.dumps(parts).encode())


def digest(value: Any) -> str:
    """Equal for equal JSON, where 6 equals 6.0."""
    return xxhash.xxh3_128_hexdigest(json.dumps(plain(value), sort_keys=True).encode())


def plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=_as_json), parse_float=_whole_if_possible)


def _as_json(value: Any) -> Any:
    """Settings given from Python can be anything. A repr will not do, since it may leave out values."""
    if hasattr(value, "tolist"):  # an array or a tensor
        return value.tolist() if value.ndim == 0 else digest([str(value.dtype), value.tolist()])
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    return _unknown()


def _whole_if_possible(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value


def _unknown() -> str:
    """Stands for something that cannot be hashed. It is never the same twice, so nothing is reused."""
    return f"unknown-{uuid.uuid4().hex}"


def _code(roots: frozenset[str]) -> tuple[list[Source], dict[str, str], dict[str, str]]:
    """The sources behind some modules, each one's hash, and the versions of the libraries that they use."""
    found = sources.reachable(roots)
    code = {root: _unknown() for root in roots if sources.find_file(root) is None}  # typed into a notebook
    for source in found:
        if not sources.is_running(source):
            code[source.module] = _unknown()
            log.warning("%s changed after Python started, so this run's results will not be reused", source.path)
            continue
        variables = patches.changed_variables(source.module, source.tree) if source.is_loaded else {}
        code[source.module] = digest([source.digest, variables]) if variables else source.digest
    return found, code, environment.library_versions(found)


def _arguments(component: Component, method: Method) -> Config:
    """The method's settings, where layers=5 equals layers=[5,5] if the method takes them to."""
    arguments = dict(component.arguments)
    layers = arguments.get("layers")
    if getattr(method, "layers", None) == (layers, layers):
        arguments["layers"] = [layers, layers]
    return arguments


def _defaults(instance: Any) -> Config:
    return {each.name: each.default for each in _fields(instance) if each.default is not dataclasses.MISSING}


def _fields(instance: Any) -> tuple[dataclasses.Field, ...]:
    return dataclasses.fields(instance) if dataclasses.is_dataclass(instance) else ()


def _modules_of(target: str, cls: type) -> set[str]:
    modules = {base.__module__ for base in cls.__mro__}
    modules.add(target.rpartition(".")[0])  # it may name a factory, or a class that is defined elsewhere
    return {module for module in modules if module.partition(".")[0] not in sys.stdlib_module_names}


def _modules_named_in(arguments: Config) -> set[str]:
    """The modules that a setting may have the method import, as with `scorer: helpers.score`."""
    modules = set()
    for text in _texts(arguments):
        if not re.fullmatch(r"\w+([.:]\w+)*", text):
            continue
        for module in (text, re.split(r"[.:]\w+$", text)[0]):
            file = sources.find_file(module)
            if file and (module.startswith("foveate.") or not is_installed(file)):
                modules.add(module)
    return modules


def _files_named_in(method: Method, arguments: Config) -> dict[str, list[Path]]:
    """A relative path is looked for in the working folder, and beside a class of the user's."""
    module = type(method).__module__
    folders = [Path()]
    file = sources.find_file(module)
    if file and not module.startswith("foveate."):
        folders.append(file.parent)
    choices = {each.name for each in _fields(method) if "Literal[" in str(each.type)}  # gain=paper names no folder
    named = {}
    for key, value in method.identity(_defaults(method) | arguments).items():
        paths = [path for text in _texts(value) for path in data_files.named_by(text, folders)]
        if paths and key not in choices:
            named[key] = paths
    return named


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _is_as_imported(cls: type) -> bool:
    """False for a class that was made inside a function, or whose module has been reloaded since."""
    return getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls


def _prefixed(group: str, settings: Config) -> Config:
    return {f"{group}.{key}": value for key, value in settings.items()}


def _unequal(first: Config, second: Config) -> list[str]:
    return [key for key in first | second if first.get(key) != second.get(key)]
