"""Checkpoints as people have them, and architectures that the engine does not model."""

import json
import pkgutil
import shutil
import sys

import peft
import pytest
import random_models
import torch
import transformers as hf
from harness import picture, question, run
from safetensors.torch import load_file, save_file

from foveate.api.adapter_check import check_adapter
from foveate.errors import InputError
from foveate.methods.baseline import Baseline
from foveate.models.checkpoint.description import locate
from foveate.models.checkpoint.loading import adapt, load
from foveate.models.checkpoint.support import check_architecture
from foveate.models.families import ADAPTERS, adapter_path
from foveate.models.families.llava import Llava


def answers(model):
    return [answer.token_ids for answer in run(model, [(Baseline(), question(picture(n))) for n in range(2)])]


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def base(checkpoints, tmp_path):
    return shutil.copytree(checkpoints("llava", 4), tmp_path / "base")


@pytest.fixture
def lora(base, tmp_path):
    """A LoRA alone in its folder, and the model that peft makes of it."""
    network = hf.AutoModelForImageTextToText.from_pretrained(base)
    torch.manual_seed(0)
    settings = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj", "down_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(network, settings)
    tuned.save_pretrained(tmp_path / "lora")
    return tmp_path / "lora", tuned


@pytest.mark.slow
def test_a_lora_is_applied_alone_beside_weights_or_wrapped(base, lora, tmp_path):
    alone, tuned = lora
    beside = shutil.copytree(alone, shutil.copytree(base, tmp_path / "both"), dirs_exist_ok=True)
    processor = hf.AutoProcessor.from_pretrained(base)
    wrapped = adapt(tuned, processor)
    assert check_adapter(wrapped) == []
    found = [answers(model) for model in (load(alone), load(beside), wrapped)]
    merged = answers(adapt(tuned.merge_and_unload(), processor))
    assert found == [merged] * 3
    assert merged != answers(load(base))


def test_a_lora_is_part_of_the_revision(base, lora):
    folder, _ = lora
    found = [locate(str(base), download=False), locate(str(folder), download=False)]
    file = folder / "adapter_model.safetensors"
    save_file({name: 2 * weight for name, weight in load_file(file).items()}, file)
    found.append(locate(str(folder), download=False))
    assert len({checkpoint.revision for checkpoint in found}) == 3
    assert len({checkpoint.shape.weights for checkpoint in found}) == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base_model_name_or_path": "/no/such/base"}, "correct base_model_name_or_path"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"peft_type": "PROMPT_TUNING"}, "not a plain LoRA"),
        ({"target_modules": ["q_proj"]}, "have no partner"),
        ({"target_modules": ["q_proj", "v_proj", "down_proj", "up_proj"]}, "have no partner"),
        ({"target_modules": ["nothing"]}, "does not fit"),
        ({"r": 3}, "does not fit"),
    ],
)
def test_a_lora_that_cannot_be_applied_whole_is_refused(lora, changes, message):
    edit_json(lora[0] / "adapter_config.json", **changes)
    with pytest.raises(InputError, match=message):
        load(lora[0])


def test_missing_weights_are_noticed_beside_a_lora(base, lora):
    shutil.copytree(lora[0], base, dirs_exist_ok=True)
    weights = load_file(base / "model.safetensors")
    weights.popitem()
    save_file(weights, base / "model.safetensors")
    with pytest.raises(InputError, match="lacks 1 of the model's weights"):
        load(base)


@pytest.mark.parametrize(
    ("quantization", "message"),
    [
        ({"quant_method": "awq", "bits": 4}, "not installed.*gptqmodel"),
        ({"quant_method": "compressed-tensors"}, "not installed.*compressed.tensors"),
        ({"quant_method": "home-made"}, "quantised with home-made"),
        ({"bits": 4}, "quantised with an unnamed method"),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "depend on what runs beside it.*4 bits"),
    ],
)
def test_a_quantised_checkpoint_that_cannot_load_says_why(base, quantization, message):
    edit_json(base / "config.json", quantization_config=quantization)
    with pytest.raises(InputError, match=message):
        load(base)


def test_a_quantised_checkpoint_runs(base, tmp_path):
    too_narrow = ["model.vision_tower", "model.multi_modal_projector", "down_proj"]  # for blocks of 64 weights
    settings = hf.BitsAndBytesConfig(load_in_4bit=True, llm_int8_skip_modules=[*too_narrow, "lm_head"])
    network = hf.AutoModelForImageTextToText.from_pretrained(base, quantization_config=settings, device_map="cpu")
    for part in (network, hf.AutoProcessor.from_pretrained(base)):
        part.save_pretrained(tmp_path / "small")
    model = load(tmp_path / "small")
    assert check_adapter(model) == []
    assert answers(model) != answers(load(base))

    class Dimmed(Llava):
        def encode(self, views):
            return [0.93 * embeddings for embeddings in super().encode(views)]

    assert "differ from generate's" in check_adapter(adapt(model.network, model.processor, Dimmed))[0]


def test_the_weights_bytes_are_known_before_loading(base):
    network = hf.AutoModelForImageTextToText.from_pretrained(base, dtype="bfloat16")
    assert locate(str(base), download=False).weight_bytes("bfloat16") == sum(p.nbytes for p in network.parameters())


@pytest.mark.parametrize(
    ("config", "names"),
    [
        (hf.Gemma3Config, ["sliding windows", "both ways"]),
        (hf.Gemma3nConfig, ["sliding windows", "soft-capping", "KV shared", "per-layer inputs"]),
        (hf.Gemma4Config, ["sliding windows", "per-layer inputs"]),
        (hf.PaliGemmaConfig, ["both ways"]),
        (hf.MllamaConfig, ["cross-attention"]),
        (hf.Llama4Config, ["chunked_attention layers"]),
        (lambda: hf.LlavaNextConfig(text_config=hf.MistralConfig()), ["sliding windows"]),
        (lambda: hf.LlavaNextConfig(text_config=hf.GraniteConfig(logits_scaling=8.0)), ["scaled logits"]),
    ],
)
def test_what_the_engine_does_not_model_is_refused_by_name(config, names):
    with pytest.raises(InputError) as refusal:
        check_architecture(config().to_dict())
    assert all(name in str(refusal.value) for name in names)


def test_a_window_that_is_named_but_off_is_no_reason_to_refuse():
    config = {"model_type": "qwen2_5_vl", "sliding_window": 32768, "max_window_layers": 20, "num_hidden_layers": 28}
    check_architecture(config | {"use_sliding_window": False})
    with pytest.raises(InputError, match="sliding windows"):
        check_architecture(config | {"use_sliding_window": True})


def test_a_users_adapter_is_refused_too():
    class Mine(Llava):
        pass

    with pytest.raises(InputError, match="Mine must override `features`"):
        adapt(*random_models.build("qwen3"), Mine)
    network, processor = random_models.build("llava-next")
    network.config.text_config.sliding_window = 16
    with pytest.raises(InputError, match="sliding windows"):
        adapt(network, processor, Mine)


@pytest.mark.parametrize(
    ("config", "lacks"),
    [
        (hf.InstructBlipConfig, "an `lm_head`"),
        (lambda: hf.LlavaConfig(text_config=hf.GPTNeoXConfig(num_hidden_layers=1)), "decoder `layers`"),
        (lambda: hf.LlavaConfig(text_config=hf.DeepseekV3Config(num_hidden_layers=1)), "one `head_dim`"),
    ],
)
def test_a_decoder_of_another_layout_is_refused_by_what_it_lacks(config, lacks):
    with torch.device("meta"):
        network = hf.AutoModelForImageTextToText.from_config(config())
    with pytest.raises(InputError, match=f"lacks {lacks}"):
        adapt(network, processor=None, family=Llava)


def test_a_model_that_was_loaded_in_8_bits_is_refused():
    network, processor = random_models.build("llava")
    network.config.quantization_config = hf.BitsAndBytesConfig(load_in_8bit=True)
    with pytest.raises(InputError, match="4 bits"):
        adapt(network, processor)


def test_each_adapter_is_listed_under_its_model_type():
    assert [pkgutil.resolve_name(adapter_path(name)).model_type for name in ADAPTERS] == list(ADAPTERS)


def test_an_internal_that_transformers_renames_breaks_one_family_only(base, checkpoints, monkeypatch):
    janus = checkpoints("janus", 4)
    monkeypatch.delattr("transformers.models.janus.processing_janus.DEFAULT_SYSTEM_PROMPT")
    for module in ("families.janus", "checkpoint.loading"):
        monkeypatch.delitem(sys.modules, f"foveate.models.{module}", raising=False)
    monkeypatch.delattr("foveate.models.checkpoint.loading")
    load_afresh = pkgutil.resolve_name("foveate.models.checkpoint.loading:load")
    assert load_afresh(base).model_type == "llava"
    with pytest.raises(InputError, match="adapter for janus does not fit transformers"):
        load_afresh(janus)
