"""One model on several GPUs, which are fake here: see fake_cuda.py."""

from collections import Counter

import pytest
import random_models
import torch
from fake_cuda import fake_gpus
from harness import picture, question, run, write_statistics
from transformers import AutoModelForImageTextToText

from foveate.engine.kv import KvPool, KvSequence
from foveate.methods.adaiat import AdaIat
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.methods.pai import GuidedPai
from foveate.methods.vicrop import ViCrop
from foveate.models.checkpoint.loading import load
from foveate.models.checkpoint.placement import device_map

GPUS = ["cuda:2", "cuda:3"]  # those of a second worker
FREE_BYTES = [0, 0, 10**10, 10**10]


def test_the_fake_devices_refuse_to_mix():
    with fake_gpus(FREE_BYTES):
        first, second = (torch.ones(2, device=device) for device in GPUS)
        assert (first + second.to(first.device)).device == torch.device(GPUS[0])
        for other in (second, torch.ones(2)):
            with pytest.raises(RuntimeError, match="got tensors on"):
                first + other


def decoder_size(module):
    """A toy's vision tower outweighs its layers, which would then all go to the second GPU."""
    return sum(weight.numel() for name, weight in module.named_parameters() if "input_layernorm" in name)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The following device_map keys")  # accelerate's, for a weight outside any layer
@pytest.mark.parametrize("family", ["llava", "qwen3", "qwen3.5", "llava-next"])
def test_a_model_on_two_gpus_answers_as_on_one_device(family, checkpoints, tmp_path, monkeypatch):
    monkeypatch.setattr("foveate.models.checkpoint.placement._size", decoder_size)
    stats = write_statistics(tmp_path / "stats.json", level=1)
    methods = [Baseline(), Carve((0, 3), "start"), GuidedPai((0, 3), 0.5), AdaIat((0, 3), 9, 0.5, stats)]
    if family == "llava":
        methods.append(ViCrop("grad_att", 32, 1))
    jobs = [(method, question(picture(0), tokens=3)) for method in methods]
    folder = checkpoints(family, 4)
    expected = [(answer.token_ids, answer.box) for answer in run(load(folder, tiles=None), jobs)]
    with fake_gpus(FREE_BYTES):
        model = load(folder, device=GPUS, tiles=None)
        assert [(answer.token_ids, answer.box) for answer in run(model, jobs)] == expected

        assert {str(weight.device) for weight in model.network.parameters()} == set(GPUS)
        pool = KvPool(model.language, limit=10)
        pool.extend(KvSequence(), 1)
        pool.arrange()
        kv_devices = {layer: kv.device for layer, kv in pool.layers.items()}
        layers = model.network.get_decoder().layers
        assert kv_devices == {layer: layers[layer].self_attn.k_proj.weight.device for layer in kv_devices}
        assert set(map(str, kv_devices.values())) == set(GPUS)


def test_llava_13b_is_split_evenly():
    network, _ = random_models.build("llava", "llava-1.5-13b", "meta", torch.float16)
    gigabytes = Counter()
    for name, device in device_map(network, GPUS).items():
        gigabytes[device] += sum(weight.nbytes for weight in network.get_submodule(name).parameters()) / 1e9
    assert gigabytes.total() == pytest.approx(26.7, abs=0.05)
    assert list(gigabytes.values()) == pytest.approx([13.35, 13.35], abs=0.35)


def test_a_converted_model_is_never_whole_on_the_host(checkpoints, monkeypatch):
    load_network, devices_as_loaded = AutoModelForImageTextToText.from_pretrained, set()

    def watched(*arguments, **options):
        network, report = load_network(*arguments, **options)
        devices_as_loaded.update(str(tensor.device) for tensor in (*network.parameters(), *network.buffers()))
        return network, report

    monkeypatch.setattr(AutoModelForImageTextToText, "from_pretrained", watched)
    folder, jobs = checkpoints("llava", 4), [(Baseline(), question(picture(0), tokens=3))]
    with fake_gpus(FREE_BYTES):
        model = load(folder, "float16", GPUS[0])
        assert devices_as_loaded == {GPUS[0]}
        assert len(run(model, jobs)[0].token_ids) == 3
