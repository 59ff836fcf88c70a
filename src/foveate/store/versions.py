"""The versions of the libraries that some code uses."""

import functools
import sys
from collections.abc import Sequence
from importlib import metadata

from foveate.store.sources import Source, is_builtin

LIBRARIES = ("torch", "torchvision", "transformers", "tokenizers", "numpy", "pillow", "scipy", "opencv-python-headless")
OPTIONAL_LIBRARIES = {"ultralytics": "ultralytics-opencv-headless", "nltk": "nltk", "peft": "peft"}  # by import name


def library_versions(found: Sequence[Source]) -> dict[str, str]:
    names = set(LIBRARIES)
    for source in found:
        for package in {name.partition(".")[0] for name in source.imports} - {"foveate", *LIBRARIES}:
            if package in OPTIONAL_LIBRARIES:
                names.add(OPTIONAL_LIBRARIES[package])
            elif not is_builtin(source.module) and package not in sys.stdlib_module_names:
                names.update(_distributions().get(package, ()))
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"python": python} | {name: installed_version(name) for name in sorted(names)}


@functools.cache
def _distributions() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


@functools.cache
def installed_version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "absent"
