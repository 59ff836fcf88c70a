"""The manual's package, built into a wheel and used from another process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cli_runs import Output, start
from manual_pages import commands, write_files


@pytest.mark.slow
def test_an_installed_package_brings_its_method_and_its_benchmark(toy_run, checkpoints):
    write_files("sharing.md")
    Path("gaze/gaze/dataset").mkdir()
    Path("gaze/gaze/dataset/signs.yaml").write_text("defaults: [custom, _self_]\npath: questions.jsonl\n")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-index", "--no-build-isolation", "./gaze"], check=True)
    subprocess.run([*pip, "install", "--no-index", "--target", "site", *Path().glob("*.whl")], check=True)
    Path("gaze").rename("not_importable")
    environment = os.environ | {"PYTHONPATH": str(Path("site").resolve())}

    def run(*arguments):
        process = start(*arguments, env=environment)
        printed, errors = process.communicate()
        assert process.returncode == 0, errors
        return printed

    assert {"gaze,", "signs,"} <= set(run("run", "--help").split())
    (command,) = commands("sharing.md")
    toy = [text for text in toy_run if not text.startswith("dataset")]
    run(*command, *toy, "dataset=signs")
    tokens = {method: [] for method in ("baseline", "vcd", "gaze")}
    for sample in Output().samples:
        tokens[sample["method"]].append(sample["token_ids"])
    assert len(tokens["gaze"]) == 6
    assert tokens["gaze"] != tokens["baseline"]
