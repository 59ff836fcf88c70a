"""Whether a quantised checkpoint can be loaded here, as far as its config says."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from foveate.errors import InputError, describe


def check_quantization(settings: dict[str, Any], folder: Path) -> None:
    from transformers.quantizers import AutoHfQuantizer  # imports torch, which other dry runs need not wait for

    try:
        is_known = AutoHfQuantizer.supports_quant_method(settings)
    except ValueError:  # no method is named
        is_known = False
    if not is_known:  # transformers would take the packed numbers for weights
        method = settings.get("quant_method", "an unnamed method")
        raise InputError(f"{folder} is quantised with {method}, which transformers cannot load")
    try:
        # These two are raised about the device, which only the worker that loads the model can judge.
        with suppress(RuntimeError, ValueError):
            quantizer = AutoHfQuantizer.from_config(dict(settings), pre_quantized=True)
            quantizer.validate_environment(device_map=None, weights_only=True)
    except ImportError as error:
        raise missing_package(folder, error) from error


def missing_package(folder: Path, error: ImportError) -> InputError:
    return InputError(f"{folder} needs a package that is not installed ({describe(error)})")
