"""What some code takes from its surroundings: the libraries' versions, and environment variables."""

import functools
import os
import re
import sys
from collections.abc import Sequence
from importlib import metadata

import xxhash

from foveate.store import syntax
from foveate.store.sources import Source

LIBRARIES = ("torch", "torchvision", "transformers", "tokenizers", "numpy", "pillow", "scipy", "opencv-python-headless")
OPTIONAL_LIBRARIES = {"ultralytics": "ultralytics-opencv-headless", "nltk": "nltk", "peft": "peft"}  # by import name
# These environment variables say where a process runs, so they differ between the workers of one run.
PLACEMENT = re.compile(r"^(SLURM_|CUDA_|OMP_|MASTER_|TORCHELASTIC_)|^(LOCAL_)?(RANK|WORLD_SIZE)$|^(TMPDIR|HOSTNAME)$")


def variables_read(found: Sequence[Source]) -> dict[str, str]:
    """The environment variables that the user's code reads. Their values are hashed, since one may be a secret."""
    names = {name for source in found if not source.is_builtin for name in syntax.environment_variables(source.tree)}
    deciding = [name for name in names if name in os.environ and not PLACEMENT.search(name)]
    return {name: xxhash.xxh3_64_hexdigest(os.fsencode(os.environ[name])) for name in deciding}


def library_versions(found: Sequence[Source]) -> dict[str, str]:
    names = set(LIBRARIES)
    for source in found:
        for package in {name.partition(".")[0] for name in source.imports} - {"foveate", *LIBRARIES}:
            if package in OPTIONAL_LIBRARIES:
                names.add(OPTIONAL_LIBRARIES[package])
            elif not source.is_builtin and package not in sys.stdlib_module_names:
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
