"""Measurements as CSV files."""

import math
from pathlib import Path
from typing import Any

from foveate import outputs
from foveate.report.data import to_csv

Rows = list[dict[str, Any]]


def save_rows(rows: Rows, path: Path) -> None:
    lines = [[_rounded(value) for value in row.values()] for row in rows]
    with outputs.writing(path) as scratch:
        scratch.write_bytes(to_csv([list(rows[0]), *lines]).encode(errors="replace"))


def _rounded(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else float(f"{value:.6g}")
