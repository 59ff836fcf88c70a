"""report.html: one file that needs no network."""

import base64
import hashlib
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from foveate.cells import Config, flatten
from foveate.report.data import to_json
from foveate.report.inputs import Sweep
from foveate.report.local_paths import PathHider
from foveate.report.metrics import METRICS
from foveate.report.render import gallery, latex, markup, pictures, viewer
from foveate.report.summaries import Summary, short_names
from foveate.report.tables import COMMAND_NAMES, Tables
from foveate.report.tables.table import listed

TEMPLATES = Path(__file__).with_name("templates")
SCRIPTS = ("page.js", "viewer.js")
# The settings that bear on a figure. A model's defaults for methods that were not run are left out.
SHOWN_GROUPS = ("method", "steer", "dataset", "protocol", "decoding")
SHOWN_SETTINGS = ("limit", "subset", "seed", "max_new_tokens", "dtype", "predictions")
SHOWN_MODEL_SETTINGS = ("name", "path", "revision", "tiles")


class PagePlot(NamedTuple):
    title: str
    svg: bytes
    pdf: str  # its file, from the page's folder

    @property
    def data_url(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


def render_page(
    sweep: Sweep, cells: list[Summary], tables: Tables, plots: list[PagePlot], views: list[viewer.CaseList]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = "\n".join((TEMPLATES / name).read_text(encoding="utf-8") for name in SCRIPTS)
    measured = {name for cell in cells for name in cell.estimates}
    return environment.get_template("report.html").render(
        sweep=sweep,
        title=PathHider.of(sweep.cells)(_title(sweep, cells)),
        incomplete={name: cell.incomplete for cell, name in short_names(cells).items() if cell.incomplete},
        tables=tables,
        as_markdown=markup.as_markdown,
        as_latex=latex.paper_file,
        glossary=[shown for name, shown in METRICS.items() if name in measured and shown.meaning],
        plots=plots,
        settings=_settings(cells),
        provenance=_provenance(sweep, cells),
        viewer=viewer,
        gallery=gallery,
        colours={"box": pictures.ACCENT, "target": pictures.TARGET},
        samples=to_json(viewer.viewer_data(views, cells)).decode().replace("<", "\\u003c"),  # or </script> would end it
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _title(sweep: Sweep, cells: list[Summary]) -> str:
    """A sweep's name or, if it has none, what it compares."""
    if sweep.name not in COMMAND_NAMES or not cells:
        return sweep.name
    methods = _some([cell.place.contender.title for cell in cells], "methods")
    benchmarks = _some([cell.place.benchmark for cell in cells], "benchmarks")
    return f"{methods} on {benchmarks}"


def _some(names: list[str], plural: str) -> str:
    count = len(set(names))
    return listed(names) if count <= 4 else f"{count} {plural}"


def _used_settings(config: Config) -> dict[str, str]:
    model = config.get("model") or {}
    used: dict[str, Any] = {"model": {key: model.get(key) for key in SHOWN_MODEL_SETTINGS}}
    used |= {key: config.get(key) for key in (*SHOWN_GROUPS, *SHOWN_SETTINGS)}
    texts = {}
    for key, value in flatten(used).items():
        if value is not None and value != "":
            texts[key] = value if isinstance(value, str) and value.isprintable() else to_json(value).decode()
    return texts


def _settings(cells: list[Summary]) -> dict[str, dict[str, str]]:
    """What all cells share, then what each has of its own."""
    by_cell = {name: _used_settings(cell.config) for cell, name in short_names(cells).items()}
    first = next(iter(by_cell.values()), {})
    shared = {key: text for key, text in first.items() if all(each.get(key) == text for each in by_cell.values())}
    sections = {"All cells": shared}
    for name, settings in by_cell.items():
        sections[name] = {key: text for key, text in settings.items() if key not in shared}
    return {title: settings for title, settings in sections.items() if settings}


def _provenance(sweep: Sweep, cells: list[Summary]) -> dict[str, dict[str, str]]:
    """The versions and hardware that were recorded with the answers, by the cells that share them."""
    names = defaultdict(list)
    for cell, name in short_names(cells).items():
        recorded = {"hardware": cell.hardware} | cell.versions
        names[tuple((key, ", ".join(values)) for key, values in recorded.items() if values)].append(name)
    if len(names) == 1:
        return {"Versions and hardware": sweep.versions | dict(*names)}
    return {
        f"Versions and hardware of {', '.join(cell_names)}": dict(texts) or {"versions": "not recorded"}
        for texts, cell_names in names.items()
    }
