"""report.html: one file that needs no network."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2

from foveate.config import flatten
from foveate.report.data import to_json
from foveate.report.inputs import Sweep
from foveate.report.plots import make_plots
from foveate.report.results import Result, names
from foveate.report.tables import Table
from foveate.report.viewer import MOST_PICTURES, MOST_SAMPLES, viewer_data

TEMPLATES = Path(__file__).with_name("templates")
BOOKKEEPING = ("changed", "label", "grid", "cells", "seeded")


def _texts(config: dict[str, Any]) -> dict[str, str]:
    shown = flatten({key: value for key, value in config.items() if key not in BOOKKEEPING})
    return {key: value if isinstance(value, str) else to_json(value).decode() for key, value in shown.items()}


def _settings(results: list[Result]) -> dict[str, dict[str, str]]:
    """What all cells share, then what each has of its own."""
    configs = {name: _texts(result.config) for result, name in names(results).items()}
    first = next(iter(configs.values()), {})
    shared = {key: value for key, value in first.items() if all(each.get(key) == value for each in configs.values())}
    own = {name: {key: value for key, value in each.items() if key not in shared} for name, each in configs.items()}
    return {title: settings for title, settings in ({"All cells": shared} | own).items() if settings}


def render_page(sweep: Sweep, results: list[Result], tables: list[Table]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = (TEMPLATES / "viewer.js").read_text(encoding="utf-8")
    return environment.get_template("report.html").render(
        sweep=sweep,
        incomplete={name: result.mark for result, name in names(results).items() if result.mark},
        tables=tables,
        plots=make_plots(results),
        settings=_settings(results),
        most_pictures=MOST_PICTURES,
        most_samples=MOST_SAMPLES,
        samples=to_json(viewer_data(results)).decode().replace("<", "\\u003c"),  # or </script> would end the data
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
