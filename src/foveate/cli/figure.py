"""`foveate figure`: the qualitative figure of a saved run."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from foveate import outputs
from foveate.analysis.figures.word_attention import check_word, with_maps
from foveate.cells import Config
from foveate.config.settings import Names, Run, Settings, Text
from foveate.errors import InputError
from foveate.methods.base import as_window
from foveate.report.inputs import Sweep
from foveate.report.local_paths import PathHider
from foveate.report.qualitative import Example, examples
from foveate.report.render.example import as_latex, as_pdf
from foveate.report.tables import as_label
from foveate.runs.restore import values_of

CHOOSING = ("model", "dataset", "seed")
RUNNING = ("device", "dtype", "gpus_per_worker", "model.path")  # how the model is run here, for `word`
OWN_KEYS = ("sample", "word", "layers", "methods", *CHOOSING, *RUNNING)


class FigureSettings(Settings):
    sample: Text | None
    word: Text | None
    layers: Any
    methods: Names


def draw_figures(sweep: Sweep, asked: Sequence[Config], overridden: Sequence[str], start: Path, output: Path) -> None:
    """`asked` are the configs of the command line, which set the `overridden` keys and was typed in `start`."""
    settings = FigureSettings.parse(asked[0])
    if any(FigureSettings.parse(config) != settings for config in asked):
        raise InputError("`foveate figure` takes one sample and one word; list methods as methods=[baseline,pai]")
    word = (settings.word or "").strip()
    if settings.layers is not None and not word:
        raise InputError("layers= has no effect without word=")
    layers = None if settings.layers is None else as_window(settings.layers)

    wanted = _wanted([cell.config for cell in sweep.cells], asked, overridden)
    found = examples(sweep.cells, wanted, settings.sample, settings.methods or sweep.rows, bool(settings.methods))
    if word:
        for example in found:
            check_word(example, word)
    hide_paths = PathHider.of(sweep.cells)
    stems: Counter[str] = Counter()
    for example in found:
        if word:
            configs = [_to_run_here(said.config, asked[0], overridden, start) for said in example.answers]
            example = with_maps(example, word, layers, Run.of(configs))
        example = example.renamed(hide_paths)
        stem = _stem(example)
        stems[stem] += 1
        _save(example, output / "figures", stem if stems[stem] == 1 else f"{stem}-{stems[stem]}")


def _wanted(configs: Sequence[Config], asked: Sequence[Config], overridden: Sequence[str]) -> list[bool]:
    keys = [key for key in CHOOSING if key in overridden]
    wanted = [all(values_of([config], key) <= values_of(asked, key) for key in keys) for config in configs]
    if not any(wanted):
        choices = "; ".join(f"{key} {', '.join(sorted(values_of(configs, key)))}" for key in keys)
        raise InputError(f"this run has no cell with that {' and '.join(keys)}: it has {choices}")
    return wanted


def _to_run_here(config: Config, asked: Config, overridden: Sequence[str], start: Path) -> Config:
    """A saved cell on this machine's device. It keeps its dtype, unless that was chosen for another device."""
    here = {key: asked[key] for key in ("name", "output", "device", "gpus_per_worker")}
    here |= dict.fromkeys(("launcher", "workers", "batch_size", "reference", "paper"))
    here |= {key: asked[key] for key in ("store", "reuse", "compile", "logger", "columns", "rows")}
    if "dtype" in overridden or config["device"] != asked["device"]:
        here["dtype"] = asked["dtype"]
    if "model.path" in overridden:
        folder = start / Path(asked["model"]["path"]).expanduser()
        here["model"] = config["model"] | {"path": str(folder) if folder.is_dir() else asked["model"]["path"]}
    return config | here


def _stem(example: Example) -> str:
    parts = (example.place.benchmark, example.place.block, example.sample.id, example.word)
    return as_label(" ".join(part[:60] for part in parts)).strip("-").lower()


def _save(example: Example, folder: Path, stem: str) -> None:
    pdf = as_pdf(example)
    with outputs.writing(folder / f"{stem}.pdf") as scratch:
        scratch.write_bytes(pdf)
    with outputs.writing(folder / f"{stem}.tex") as scratch:
        scratch.write_text(as_latex(example, f"{folder.name}/{stem}.pdf", stem), encoding="utf-8")
    print(f"wrote {folder / stem}.pdf and .tex")
