"""Installs spaCy's English model: from conda-forge if there is a micromamba, or else from its makers."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

MODEL = "en_core_web_sm"


def install_from_conda_forge() -> None:
    """The package is plain data and Python, so it can be copied into any environment."""
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch, "model")
        options = ["--yes", "--quiet", "--no-deps", "--override-channels", "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, "--prefix", prefix, f"spacy-model-{MODEL}=3.8"], check=True)
        (metadata,) = prefix.rglob(f"{MODEL}-*.dist-info")
        for folder in (metadata.with_name(MODEL), metadata):
            shutil.copytree(folder, Path(sysconfig.get_path("purelib"), folder.name), dirs_exist_ok=True)


def main() -> None:
    if importlib.util.find_spec(MODEL):
        return
    if shutil.which("micromamba"):
        install_from_conda_forge()
    else:
        subprocess.run([sys.executable, "-m", "spacy", "download", MODEL], check=True)


if __name__ == "__main__":
    main()
