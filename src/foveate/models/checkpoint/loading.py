"""From a checkpoint's files to an adapter around the loaded network."""

import pkgutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from foveate.errors import InputError, describe
from foveate.models.base import Model
from foveate.models.checkpoint.description import Checkpoint, locate
from foveate.models.checkpoint.folders import LORA_CONFIG
from foveate.models.checkpoint.placement import device_map
from foveate.models.checkpoint.quantization import missing_package
from foveate.models.checkpoint.support import check_architecture, is_plain_lora
from foveate.models.families import ADAPTERS, adapter_path
from foveate.models.runtime.cpu import keep_freed_memory


def load(
    source: Checkpoint | Path | str,
    dtype: str = "float32",
    device: str | Sequence[str] = "cpu",
    family: type[Model] | None = None,
    tiles: bool | None = False,
) -> Model:
    """Load a checkpoint, a folder or a hub id. Given several devices, the model is spread over them."""
    checkpoint = source if isinstance(source, Checkpoint) else locate(str(source), download=True)
    assert checkpoint is not None
    checkpoint.check(needs_template=False)
    family = family or _family_of(checkpoint.shape.model_type)
    transformers.logging.disable_progress_bar()
    devices = [device] if isinstance(device, str) else list(device)
    if devices == ["cpu"]:
        keep_freed_memory()
    processor = AutoProcessor.from_pretrained(checkpoint.processor_folder)  # first, since it takes no time
    network = _load_network(checkpoint, dtype, devices)
    if checkpoint.lora:
        _apply_lora(network, checkpoint.lora)
    return adapt(network, processor, family, tiles)


def adapt(network: Any, processor: Any, family: type[Model] | None = None, tiles: bool | None = None) -> Model:
    """Without `tiles`, images are tiled if the processor tiles them."""
    if hasattr(network, "get_base_model"):  # a PeftModel, whose LoRA layers sit inside the network that it wraps
        network = _unwrap_peft(network)
    if family is None:
        check_architecture(network.config.to_dict())  # says more than that there is no adapter
        family = _family_of(network.config.model_type)
    model = family(network, processor)
    if tiles and not model.can_tile:
        raise InputError(f"model.tiles=true: a {model.shape.model_type} model does not cut images into tiles")
    if tiles is not None:
        model.tiles = tiles
    return model


def _family_of(model_type: str) -> type[Model]:
    path = adapter_path(model_type)
    if path is None:
        raise InputError(f"no adapter for model type {model_type!r}; there are {', '.join(ADAPTERS)}")
    try:
        return pkgutil.resolve_name(":".join(path.rsplit(".", 1)))
    except ImportError as error:
        problem = f"the adapter for {model_type} does not fit transformers {transformers.__version__}"
        raise InputError(f"{problem} ({describe(error)}): install the version in constraints.txt") from error


def _load_network(checkpoint: Checkpoint, dtype: str, devices: list[str]) -> Any:
    placement = _placement(checkpoint, devices)
    try:
        with _without_lora(checkpoint) as folder:
            # Without kernels from the hub, which transformers would fetch for a GPU and which change the rounding.
            network, report = AutoModelForImageTextToText.from_pretrained(
                folder, dtype=dtype, device_map=placement, use_kernels=False, output_loading_info=True
            )
    except ImportError as error:
        raise missing_package(checkpoint.folder, error) from error
    missing = sorted(report["missing_keys"])  # transformers fills them with random numbers
    if missing:
        raise InputError(f"{checkpoint.folder} lacks {len(missing)} of the model's weights, such as {missing[0]}")
    return network


def _placement(checkpoint: Checkpoint, devices: list[str]) -> dict[str, str]:
    """A device map, by which each weight goes from its file to its device. The host never holds the whole model."""
    if len(devices) == 1:
        return {"": devices[0]}
    with torch.device("meta"):
        skeleton = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(checkpoint.folder))
    return device_map(skeleton, devices)


@contextmanager
def _without_lora(checkpoint: Checkpoint) -> Iterator[Path]:
    """If transformers sees a LoRA beside the weights, it reports only the LoRA's missing weights, not the model's."""
    if checkpoint.lora != checkpoint.folder:
        yield checkpoint.folder
        return
    with tempfile.TemporaryDirectory() as links:
        for file in checkpoint.folder.iterdir():
            if file.name != LORA_CONFIG:
                Path(links, file.name).symlink_to(file)
        yield Path(links)


def _apply_lora(network: Any, folder: Path) -> None:
    """Through peft, and not merged: in 16 bits, merging would round small changes away."""
    try:
        report = network.load_adapter(str(folder))
    except (ValueError, RuntimeError) as error:  # peft finds no such layers, or the shapes differ
        raise InputError(f"the LoRA adapter {folder} does not fit its base model ({describe(error)})") from error
    unmatched = sorted({*report.missing_keys, *report.unexpected_keys})
    if unmatched:
        reason = f"{len(unmatched)} weights have no partner, such as {unmatched[0]}"
        raise InputError(f"the LoRA adapter {folder} does not fit its base model: {reason}")


def _unwrap_peft(wrapped: Any) -> Any:
    if not all(is_plain_lora(config.to_dict()) for config in wrapped.peft_config.values()):
        raise InputError("this PEFT adapter is not a plain LoRA: merge it into its model first")
    return wrapped.get_base_model()
