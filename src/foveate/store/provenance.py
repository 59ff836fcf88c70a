"""The rule for reusing an answer.

foveate's own code, and a class that says `reusable = True`, is known by its settings, the files that they name,
its source files, the libraries' versions and the device. Any other code may read anything, so its key also holds
the token of its run.
"""

import dataclasses
import functools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foveate.cells import Config
from foveate.config.building import find_class
from foveate.config.settings import CellSpec, Component, ModelSpec
from foveate.errors import InputError
from foveate.methods.base import Method
from foveate.models.families import adapter_path
from foveate.store import data_files, patches, sources
from foveate.store.identity import Identity, digest, new_token, plain
from foveate.store.sources import Source
from foveate.store.versions import library_versions

GENERATION = "foveate.workers.generation"  # imports all the code that every answer passes through

log = logging.getLogger(__name__)


@dataclass
class Provenance:
    """A cell's identity, and where on disk it was read from."""

    identity: Identity
    defaults: Config  # of the settings, since results from other code may lack some
    files: dict[Path, str]  # those that must not change during the run, with their hashes
    not_yet_imported: list[Source]

    def asks_the_same(self, other: Identity) -> bool:
        """Whether another identity differs from this one in code, versions, device and run at most."""
        own = self.identity
        pairs = [(other.settings, own.settings), (other.portable_settings, own.portable_settings)]
        same_settings = any(self.defaults | theirs == self.defaults | ours for theirs, ours in pairs)
        return same_settings and own.files | other.files == own.files

    def check_unchanged(self) -> None:
        """Raise InputError if what has run may not be what the key describes. Imported code no longer changes."""
        imported = [source for source in self.not_yet_imported if source.is_loaded]
        edited = [source.path for source in imported if not source.is_unchanged()]
        edited += [path for path, content in self.files.items() if data_files.content_digest(path) != content]
        if edited:
            raise InputError(f"{edited[0]} changed after the run started: run again")
        self.not_yet_imported = [source for source in self.not_yet_imported if source not in imported]


class Tracer:
    """Finds the provenance of cells, reading the code that they share once."""

    def __init__(self, device: str, token: str, in_session: bool) -> None:
        """`in_session` is true in the user's own Python process, where any code may have run before."""
        self._device = device
        self._token = token
        self._in_session = in_session
        self._replaced_functions = functools.cache(patches.replaced_functions)
        self._code = functools.cache(self._read_code)

    def trace(self, spec: CellSpec, revision: str, method: Method, steer: Method | None) -> Provenance:
        settings, defaults = _conditions(spec, revision)
        adapter = spec.model.family or adapter_path(spec.model.type)
        roots = {GENERATION, adapter.rpartition(".")[0]} if adapter else {GENERATION}
        named: dict[str, list[Path]] = {}
        for group, component, built in (("method", spec.method, method), ("steer", spec.steer, steer)):
            if component is None or built is None:
                continue
            arguments = _arguments(component, built)
            settings |= {group: component.target} | _prefixed(group, built.identity(arguments))
            defaults |= _prefixed(group, _defaults(built))
            roots |= {component.target.rpartition(".")[0], *(base.__module__ for base in type(built).__mro__)}
            if not sources.is_builtin(component.target):
                roots |= sources.named_in(data_files.texts_in(arguments))
            named |= _prefixed(group, data_files.named_by(built, built.identity(_defaults(built) | arguments)))

        found, code, is_as_on_disk = self._code(frozenset(roots))
        own = own_classes(spec)
        is_unrepeatable = bool(spec.method_object or (own and self._in_session)) or not is_as_on_disk
        if is_unrepeatable:
            settings["session"] = new_token()  # so that not even reuse=any accepts its answers
        contents = {path: data_files.content_digest(path) for paths in named.values() for path in paths}
        files = {key: " ".join(contents[path] for path in paths) for key, paths in named.items()}
        is_known = not is_unrepeatable and data_files.UNREAD not in contents.values()
        run = "" if is_known and all(map(_is_reusable, own)) else self._token
        identity = Identity(plain(settings), files, code, library_versions(found), self._device, run)
        not_yet_imported = [source for source in found if not source.is_loaded]
        return Provenance(identity, plain(defaults), {} if run else contents, not_yet_imported)

    def _read_code(self, roots: frozenset[str]) -> tuple[list[Source], dict[str, str], bool]:
        """The sources behind some modules, each one's hash, and whether this process runs just what they say."""
        found = sources.reachable(roots)
        code = {source.module: digest([source.digest, patches.changed_constants(source)]) for source in found}
        doubts = [f"{source.path} changed after Python started" for source in found if not source.is_running()]
        others = sources.users_modules() - code.keys()
        if self._in_session:
            doubts += [f"{name} was replaced in this session" for name in self._replaced_functions()]
        elif others:  # a module that patches a library when it is imported does so for all cells of the run
            for name, module in self._replaced_functions().items():
                if module in others:
                    raise InputError(f"{module} replaces {name} for every cell: give it a run of its own")
        if doubts:
            log.warning("%s, so this run's results will not be reused", doubts[0])
        return found, code, not doubts


def own_classes(spec: CellSpec) -> list[str]:
    """The dotted paths of a cell's method, steering and adapter, where they are not foveate's."""
    paths = [spec.method.target, spec.steer.target if spec.steer else None, spec.model.family]
    return [path for path in paths if path and not sources.is_builtin(path)]


def _is_reusable(path: str) -> bool:
    """An author's word holds for one class, and not for those that others derive from it."""
    return getattr(find_class(path), "__dict__", {}).get("reusable") is True


def _conditions(spec: CellSpec, revision: str) -> tuple[Config, Config]:
    """The settings of the model, the protocol and the decoding, and their defaults."""
    protocol = spec.protocol
    settings: Config = {"checkpoint": revision, "dtype": spec.dtype} | _prefixed("model", spec.model.options)
    defaults = _prefixed("model", {key: ModelSpec.model_fields[key].default for key in spec.model.options})
    for group, part in (("protocol", protocol.style), ("decoding", protocol.decoding)):
        settings |= _prefixed(group, dataclasses.asdict(part))
        defaults |= _prefixed(group, _defaults(part))
    if protocol.crop_only:
        settings["crop_only"] = True
    return settings, defaults


def _arguments(component: Component, method: Method) -> Config:
    """The method's settings, where layers=5 equals layers=[5,5] if the method takes them to."""
    arguments = dict(component.arguments)
    layers = arguments.get("layers")
    if isinstance(layers, int) and getattr(method, "layers", None) == (layers, layers):
        arguments["layers"] = [layers, layers]
    return arguments


def _defaults(instance: Any) -> Config:
    fields = dataclasses.fields(instance) if dataclasses.is_dataclass(instance) else ()
    return {each.name: each.default for each in fields if each.default is not dataclasses.MISSING}


def _prefixed(group: str, settings: Config) -> Config:
    return {f"{group}.{key}": value for key, value in settings.items()}
