"""Checkpoints to adapters."""

from pathlib import Path
from typing import Any

import transformers
from transformers import AutoModelForImageTextToText, AutoProcessor

from foveate.errors import InputError
from foveate.models.base import Model
from foveate.models.cpu import keep_freed_memory
from foveate.models.janus import Janus
from foveate.models.llava import Llava
from foveate.models.qwen import Qwen
from foveate.models.smolvlm import SmolVLM

FAMILIES = {family.model_type: family for family in (Janus, Llava, Qwen, SmolVLM)}


def load(folder: Path | str, dtype: str = "float32", device: str = "cpu", family: type[Model] | None = None) -> Model:
    transformers.logging.disable_progress_bar()
    if device == "cpu":
        keep_freed_memory()
    network, report = AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers
        raise InputError(f"{folder} lacks {len(missing)} of the model's weights, such as {missing[0]}")
    return adapt(network.to(device), AutoProcessor.from_pretrained(folder), family)


def adapt(network: Any, processor: Any, family: type[Model] | None = None) -> Model:
    model_type = network.config.model_type
    if family is None and model_type not in FAMILIES:
        raise InputError(f"no adapter for model type {model_type!r}; there are {', '.join(FAMILIES)}")
    return (family or FAMILIES[model_type])(network, processor)
