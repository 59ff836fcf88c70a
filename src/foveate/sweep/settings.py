"""The settings of a run as a whole: checked, and with every `auto` decided."""

from pathlib import Path
from typing import Any

from foveate.errors import InputError, check, is_whole
from foveate.sweep.hardware import gpu_count

Config = dict[str, Any]

BASELINE = {"name": "baseline", "_target_": "foveate.methods.baseline.Baseline"}
WHOLE_RUN = ("name", "output", "store", "device", "workers", "batch_size", "dry_run", "logger", "launcher")
COUNTS = ("limit", "subset", "workers", "batch_size")  # or null
WHOLE_NUMBERS = ("seed", "latency", "pictures")
DTYPES = ("float32", "bfloat16", "float16")


def settle(cells: list[Config]) -> list[Config]:
    for key in WHOLE_RUN:
        if any(cell.get(key) != cells[0].get(key) for cell in cells):
            raise InputError(f"{key} holds for the whole run, so it cannot be swept")
    for cell in cells:
        for key in COUNTS:
            check(cell.get(key) is None or is_whole(cell[key], 1), key, cell.get(key), "a whole number from 1 up")
        for key in WHOLE_NUMBERS:
            check(is_whole(cell.get(key, 0)), key, cell.get(key), "a whole number from 0 up")
        for key in {"output", "store"} & cell.keys():
            check(isinstance(cell[key], str | int), key, cell[key], "a folder")
            cell[key] = str(Path(str(cell[key])).expanduser())
        scorer = cell["protocol"]["scorer"]
        check(scorer in ("standard", "official", "vicrop"), "protocol.scorer", scorer, "standard, official or vicrop")
        if "dtype" in cell:
            _choose_hardware(cell)
    return cells


def _choose_hardware(cell: Config) -> None:
    check(cell["device"] in ("auto", "cpu", "cuda"), "device", cell["device"], "auto, cpu or cuda")
    check(isinstance(cell["dry_run"], bool), "dry_run", cell["dry_run"], "true or false")
    launcher = cell["launcher"] or {}
    if (launcher.get("nodes") or 1) * (launcher.get("tasks_per_node") or 1) > 1:
        raise InputError("leave the launcher at one node and one task a job: workers=N submits N jobs")
    if cell["device"] == "auto":
        asks_for_gpus = launcher.get("gpus_per_node") or launcher.get("gpus_per_task") or launcher.get("gres")
        cell["device"] = "cuda" if (asks_for_gpus if launcher else gpu_count()) else "cpu"
    if cell["dtype"] == "auto":
        cell["dtype"] = cell["model"]["gpu_dtype"] if cell["device"] == "cuda" else "float32"
    check(cell["dtype"] in DTYPES, "dtype", cell["dtype"], "auto, " + ", ".join(DTYPES))
