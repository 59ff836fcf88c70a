"""Models through the command line: presets, `foveate check`, refusals in the dry run, and workers on GPUs."""

import shutil

import pytest
import random_models
from cli_runs import Output, foveate, stored, write_questions
from fake_cuda import fake_gpus

import foveate as api
from foveate import hardware
from foveate.config.compose import compose
from foveate.config.settings import run_settings
from foveate.plan import gpus
from foveate.workers import processes, worker

CARD = hardware.Gpu("RTX 4090", 24 * 2**30, (8, 9))
FAULTY_ADAPTER = """
from foveate.models.families.qwen3 import Qwen35

class Faulty(Qwen35):
    def frame(self, text):
        return text + " yes"
"""


@pytest.fixture
def cards(monkeypatch):
    """Four 24 GB cards, as the driver would show them."""
    monkeypatch.setattr(hardware, "driver", lambda: hardware.Driver((CARD,) * 4, (13, 0)))
    monkeypatch.setattr(hardware, "torch_cuda", lambda: (13, 0))


def dry_run(capsys, *overrides):
    status = foveate("run", "-m", "--dry-run", *overrides)
    return status, capsys.readouterr().out


@pytest.mark.slow
def test_tiles_are_part_of_the_key_and_wrap_follows_the_processor(here, checkpoints):
    common = [f"model.path={checkpoints('smolvlm-tiled', 4)}", *write_questions(1), "max_new_tokens=4"]
    assert foveate("run", "-m", "model.tiles=false,true", *common) == 0
    assert len(stored()) == 4
    assert [answer[3] for answer in Output().answers[:2]] != [answer[3] for answer in Output().answers[2:]]
    for family, tiles in [("smolvlm", False), ("smolvlm-tiled", True), ("internvl3", True)]:
        assert api.wrap(*random_models.build(family)).model.tiles == tiles


@pytest.mark.slow
def test_check_says_whether_an_adapter_agrees(here, checkpoints, capsys):
    model = ["model=qwen3.5-9b", f"model.path={checkpoints('qwen3.5', 4)}"]
    assert foveate("check", *model) == 0
    assert "agrees with" in capsys.readouterr().out
    (here / "faulty.py").write_text(FAULTY_ADAPTER)
    assert foveate("check", *model, "+model.family=faulty.Faulty") == 1
    assert "the prompt differs" in capsys.readouterr().out


@pytest.mark.parametrize("file", ["processor_config.json", "chat_template.jinja", "tokenizer.json"])
def test_the_dry_run_names_a_missing_processor_file(here, checkpoints, capsys, file):
    folder = shutil.copytree(checkpoints("llava", 4), here / "checkpoint-500")
    (folder / file).unlink()
    status, said = dry_run(capsys, "model=llava-1.5-7b", f"model.path={folder}")
    assert status == 1
    assert f"lacks {file.partition('.')[0].replace('processor', 'preprocessor')}" in said


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"model_type": "llava", "mm_vision_tower": "clip"}', "llava-hf"),
        ('{"model_type": "internvl_chat"}', "ends in -hf"),
        ('{"model_type": "llava", "text_config": {"sliding_window": 4096}}', "sliding windows"),
        ('{"model_type": "llava", "quantization_config": {"quant_method": "awq", "bits": 4}}', "gptqmodel"),
    ],
)
def test_the_dry_run_refuses_by_config(here, checkpoints, capsys, config, message):
    folder = shutil.copytree(checkpoints("llava", 4), here / "other")
    (folder / "config.json").write_text(config)
    status, said = dry_run(capsys, "model=llava-1.5-7b", f"model.path={folder}")
    assert status == 1
    assert message in said


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=0", "26.7 GB of weights, fits in 2 GPUs of 25.8 GB"),
        ("gpus_per_worker=4", "fits in 4 GPUs"),
        ("gpus_per_worker=1", "try a larger gpus_per_worker"),
        ("gpus_per_worker=8", "needs 8 GPUs here, but there are 4"),
        ("workers=4", "try fewer workers"),
        ("compile=true", "needs the whole model on one GPU"),
    ],
)
def test_the_dry_run_says_how_llava_13b_fits_on_small_cards(here, cards, capsys, override, message):
    assert message in dry_run(capsys, "model=llava-1.5-13b", override)[1]


def test_a_window_without_attention_is_refused_before_the_download(here, cards, capsys):
    assert "hold no attention layer" in dry_run(capsys, "model=qwen3.5-9b", "method=pai", "method.layers=[4,6]")[1]


def test_each_model_gets_as_many_workers_as_fit_on_gpus_of_their_own(cards):
    configs = compose("run", ["model=llava-1.5-7b,llava-1.5-13b"])
    assignment = processes.Assignment(configs, [[], []], [14_100_000_000, 26_700_000_000])
    found = {}
    for workers, part in assignment.by_workers().items():
        (config,), (size,) = part.configs, part.weight_bytes
        ranks = [gpus.LocalRank(number, workers) for number in range(workers)]
        found[config["model"]["name"]] = [gpus.devices_for(run_settings(configs), size, rank) for rank in ranks]
    assert found == {
        "llava-1.5-7b": [["cuda:0"], ["cuda:1"], ["cuda:2"], ["cuda:3"]],
        "llava-1.5-13b": [["cuda:0", "cuda:1"], ["cuda:2", "cuda:3"]],
    }


@pytest.mark.slow
def test_a_run_on_two_fake_gpus_gives_the_cpus_answers(toy_run, cards, monkeypatch):
    overrides = [*(text for text in toy_run if text != "device=cpu"), "limit=2", "dtype=float32"]
    assert foveate("run", *overrides, "device=cpu") == 0
    expected, loaded, load_model = Output().answers, [], worker.load_model

    def load_and_keep(*arguments):
        loaded.append(load_model(*arguments))
        return loaded[-1]

    monkeypatch.setattr(worker, "load_model", load_and_keep)
    with fake_gpus([10**10] * 4):
        assert foveate("run", *overrides, "workers=1", "gpus_per_worker=2") == 0
    assert set(loaded[0].network.hf_device_map.values()) == {"cuda:0", "cuda:1"}
    assert Output().answers == expected
