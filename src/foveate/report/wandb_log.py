"""Sweeps in Weights & Biases: one run a cell."""

from typing import Any

from foveate.errors import require


def check_logger(logger: dict[str, Any]) -> None:
    """Raise InputError now, rather than after the run, if the logger cannot work."""
    if logger["name"] == "wandb":
        require("wandb", "wandb")
