"""A doomed run stops before anything is downloaded, and a setting that can do nothing is refused."""

import re
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
from cli_runs import Output, foveate

import foveate as api
from foveate.config.compose import compose


@pytest.fixture
def downloads(monkeypatch, tmp_path):
    """The checkpoints that were asked of the hub, which has none. Nothing is in its cache either."""
    asked = []

    def refuse(name, **options):
        asked.append(name)
        raise OSError("no hub")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments, **options: None)
    return asked


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"cuda": 12040}, "needs NVIDIA driver 580 or newer.*TORCH=cu126"),
        ({"capability": (7, 0)}, "no longer supports the Fake GPU.*TORCH=cu126"),
        ({"status": 803}, "driver is broken.*803.*device=cpu"),
        ({"gigabytes": 12}, "14.1 GB of weights, which does not fit in 12.0 GB"),
    ],
)
def test_a_gpu_that_cannot_run_the_model_stops_the_run_before_any_download(facts, message, here, gpu, downloads):
    gpu(**facts)
    assert re.search(message, foveate("run", "model=llava-1.5-7b"))
    with pytest.raises(api.InputError, match=message):
        api.load("llava-1.5-7b")
    assert not downloads


@pytest.mark.slow
def test_a_dry_run_of_table_1_names_the_device_the_fit_and_the_downloads(here, gpu, downloads, capsys):
    gpu(gigabytes=24)
    assert foveate("run", "experiment=carve_table1", "dataset=demo", "--dry-run") == 1
    printed = capsys.readouterr().out
    assert "device: cuda (1 x Fake GPU)" in printed
    assert "llava-1.5-7b in bfloat16: 14.1 GB of weights, fits in 24.0 GB" in printed
    assert "would fail: llava-1.5-13b in bfloat16 has 26.7 GB of weights, which does not fit" in printed
    assert "the checkpoints to download come to 38.2 GB" in printed
    assert not downloads


@pytest.mark.slow
def test_a_card_without_bfloat16_gets_float16_and_refuses_bfloat16(here, gpu, downloads, capsys):
    gpu(capability=(7, 5))
    assert foveate("run", "experiment=demo", "--dry-run") == 0
    printed = capsys.readouterr().out
    assert "in float16 on cuda" in printed
    assert "the Fake GPU has no bfloat16" in printed
    for dry_run in ([], ["--dry-run"]):
        assert "has no bfloat16: set dtype=float16" in foveate("run", "experiment=demo", "dtype=bfloat16", *dry_run)
    assert not downloads


def test_a_dry_run_on_a_laptop_says_what_is_too_large_without_failing(here, downloads, capsys, monkeypatch):
    monkeypatch.setattr("foveate.hardware.host_memory_bytes", lambda: 8 * 10**9)
    assert foveate("run", "model=llava-1.5-7b", "device=cpu", "--dry-run") == 0
    assert "too large for this machine: llava-1.5-7b in float32" in capsys.readouterr().out
    assert "does not fit in 8.0 GB" in foveate("run", "model=llava-1.5-7b", "device=cpu")
    assert not downloads


@pytest.mark.slow
def test_a_run_names_its_device_and_a_dry_run_projects_the_rest(toy_run, capsys):
    assert foveate("run", *toy_run, "limit=3") == 0
    assert "device: cpu" in capsys.readouterr().err
    (file,) = Path("store").rglob("*.jsonl")
    file.write_text(re.sub(r'"seconds":[^,]+', '"seconds":100', file.read_text()))
    assert foveate("run", "-m", *toy_run, "method=baseline,pai", "workers=3", "--dry-run") == 0
    assert "remaining time: about 5 min of device time on each of 3 workers" in capsys.readouterr().out


def test_make_takes_a_torch_build(tmp_path):
    command = ["make", "--dry-run", "demo", "TORCH=cu126", f"VENV={tmp_path}/venv"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert 0 <= printed.find("/whl/cu126") < printed.find("--editable")


def make(*arguments):
    return subprocess.run(["make", *arguments], cwd=Path(__file__).parents[2], text=True, capture_output=True)


def write_program(path, commands):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{commands}\n")
    path.chmod(0o755)


@pytest.mark.slow
def test_make_replaces_a_venv_of_too_old_a_python(tmp_path):
    old_python = tmp_path / "bin/python"
    write_program(old_python, "exit 1")  # its answer to whether it has the right version
    write_program(tmp_path / "bin/pip", "exit 1")
    (tmp_path / "pyvenv.cfg").touch()
    target = (f"{tmp_path}/python-checked", f"VENV={tmp_path}")
    assert "needs Python 3.11" in make(*target, f"PYTHON={old_python}").stdout
    assert make(*target, f"PYTHON={sys.executable}").returncode == 0
    assert subprocess.check_output([old_python, "-c", "print(1)"]) == b"1\n"


@pytest.mark.parametrize("target", ["reproduce-adaiat", "reproduce-adaiat-ablations", "reproduce-rivals"])
def test_make_goes_on_to_the_table_after_a_failed_calibration(target, tmp_path):
    write_program(tmp_path / "bin/foveate", 'echo "did $1"; test "$1" = run')
    made = make(target, "MODELS=llava-1.5-13b", f"VENV={tmp_path}", f"--assume-old={tmp_path}/has-hub")
    calibrations = 2 if target == "reproduce-rivals" else 1  # it has VTI too
    assert re.findall(r"did (\w+)", made.stdout) == [*["calibrate"] * calibrations, "run"]


@pytest.mark.slow
@pytest.mark.parametrize(("experiment", "dtype"), [("carve_table1", "bfloat16"), ("adaiat_table1", "float16")])
def test_the_papers_experiments_take_the_authors_dtype_and_list_their_departures(experiment, dtype):
    config = compose("run", [f"experiment={experiment}", "model=llava-1.5-7b", "dataset=demo", "device=cuda"])[0]
    assert config["dtype"] == dtype
    assert "repetition penalty of 1.05" in config["note"]


def test_a_setting_of_some_models_applies_to_those_in_a_mixed_sweep():
    configs = compose("run", ["model=llava-1.5-7b,qwen2.5-vl-3b", "protocol.max_pixels=10000,20000"])
    assert [config["protocol"]["max_pixels"] for config in configs] == [None, 10000, 20000]


@pytest.mark.slow
def test_ask_and_run_draw_the_same_samples(toy_run):
    assert foveate("run", *toy_run, "decoding=sample", "seed=3") == 0
    vlm = api.load("llava-1.5-7b", *toy_run[1:], "decoding=sample")
    last = Output().samples[-1]
    drawn = [vlm.ask("2.png", last["question"], "baseline", f"seed={seed}").token_ids for seed in (3, 4)]
    assert drawn[0] == last["token_ids"] != drawn[1]


@pytest.mark.slow
def test_python_honours_or_refuses_every_override(toy_run, monkeypatch):
    logged = []
    monkeypatch.setattr("foveate.report.wandb.runs.check_logger", lambda logger: None)
    monkeypatch.setattr("foveate.report.write.log_sweep", lambda sweep, *rest: logged.append(sweep.name))
    vlm = api.load("llava-1.5-7b", *toy_run[1:])
    vlm.evaluate("custom", ["baseline"], "logger=wandb")
    assert logged == ["evaluate"]
    assert len(Output("outputs/evaluate").samples) == 6
    for override, message in [
        ("workers=2", "no effect"),
        ("reuse=any", "no effect"),
        ("dtype=bfloat16", "loaded already"),
    ]:
        with pytest.raises(api.InputError, match=message):
            vlm.evaluate("custom", ["baseline"], override)
    with pytest.raises(api.InputError, match="limit=1 has no effect"):
        vlm.ask("0.png", "Why?", "baseline", "limit=1")
    assert "logger=wandb has no effect" in foveate("ask", "0.png", "Why?", "logger=wandb")
