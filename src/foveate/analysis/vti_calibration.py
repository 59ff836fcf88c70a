"""`foveate calibrate method=vti`: VTI's directions for each model."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from foveate.analysis.demonstrations import Demonstration, Demonstrations
from foveate.config.building import build_methods
from foveate.config.settings import BASELINE, CellSpec, Folder, Run, Settings
from foveate.errors import InputError
from foveate.methods.vti import Vti
from foveate.methods.vti_directions import Directions, check_fixed_patches
from foveate.models.checkpoint.description import Shape, locate
from foveate.runs.execute import load_checked


class VtiCalibration(Settings):
    demonstrations: Demonstrations
    data: Folder | None


def is_for_vti(run: Run) -> bool:
    return all("demonstrations" in spec.config for spec in run.cells)


def calibrate_vti(run: Run) -> bool:
    methods = [_checked_method(spec) for spec in run.cells]
    if len({method.directions for method in methods}) < len(methods):
        raise InputError("two cells would write the same method.directions: sweep over models only")
    for spec, method in zip(run.cells, methods, strict=True):
        settings = VtiCalibration.parse(spec.config)
        how = settings.demonstrations
        if run.settings.dry_run:
            print(f"{spec.model.name}: would write {method.directions}, from up to {how.count} demonstrations")
            continue
        _calibrate(replace(run, cells=[spec.with_method(BASELINE)]), method, how, how.read(settings.data))
    return True


def _checked_method(spec: CellSpec) -> Vti:
    method, steer = build_methods(spec)
    if steer or not isinstance(method, Vti):
        raise InputError("VTI is calibrated on the model as it is: leave out steer=")
    if method.vision_strength:
        check_fixed_patches(Shape(spec.model.type, spec.model.depth, spec.model.heads))
    if Path(method.directions).expanduser().exists() and not _source_of(method.directions):
        raise InputError(f"{method.directions} was not written by `foveate calibrate`: move it, or set another name")
    return method


def _calibrate(run: Run, method: Vti, how: Demonstrations, shown: Sequence[Demonstration]) -> None:
    (spec,) = run.cells
    checkpoint = locate(spec.model.path, download=False)
    if checkpoint and _source_of(method.directions) == _source(spec, checkpoint.revision, method, how, shown):
        print(f"{spec.model.name}: {method.directions} was made from the same inputs, and is kept")
        return
    (model, checkpoint), _ = load_checked(run)
    from foveate.analysis.vti_measuring import text_directions, vision_directions  # imports torch

    style = spec.protocol.style
    arrays = {}
    with tempfile.TemporaryDirectory() as folder:
        in_tower = None
        if method.vision_strength:
            arrays["vision"] = vision_directions(model, shown, style, how)
            in_tower = replace(method, directions=f"{folder}/vision.safetensors", text_strength=0)
            Directions(in_tower.directions, arrays | {"text": arrays["vision"][:0, 0]}).write()
        arrays["text"] = text_directions(model, shown, style, how, in_tower)
    provenance = {
        "model": spec.model.name,
        "weights": str(checkpoint.shape.weights),
        "source": _source(spec, checkpoint.revision, method, how, shown),
    }
    Directions(method.directions, arrays, provenance).write()
    print(f"{spec.model.name}: directions from {len(shown)} demonstrations\nwrote {method.directions}")


def _source(spec: CellSpec, revision: str, method: Vti, how: Demonstrations, shown: Sequence[Demonstration]) -> str:
    """A digest of all that decides the directions."""
    contents = [(hashlib.sha256(each.image.read()).hexdigest(), *each[1:]) for each in shown]
    settings = how.model_dump(exclude={"path", "images"}), spec.protocol.style, method.vision_strength
    return hashlib.sha256(repr((revision, spec.dtype, spec.model.options, settings, contents)).encode()).hexdigest()


def _source_of(name: str) -> str | None:
    try:
        return Directions.read(name).provenance.get("source")
    except InputError:
        return None
