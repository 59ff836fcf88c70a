"""AGLA's mask, on a random BLIP of the real class. Its decoding is in the rivals' oracles."""

import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from cli_runs import Output, foveate
from harness import picture, question, run, toy
from PIL import Image
from scipy.ndimage import gaussian_filter, zoom

from foveate import Companion, ContrastiveSteering
from foveate.methods.agla import Agla
from foveate.methods.agla_mask import Blip, masked

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "is", "there", "a", "dog", "cat", "?"]
ENC = len(WORDS) + 1


@pytest.fixture(scope="module")
def blip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blip")
    torch.manual_seed(0)
    small = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "initializer_range": 0.3}
    text = small | {"num_hidden_layers": 8, "vocab_size": ENC + 1, "bos_token_id": ENC - 1, "sep_token_id": 3}
    config = hf.BlipConfig(text_config=text, vision_config=small | {"num_hidden_layers": 1}, initializer_range=0.3)
    tokenizer = hf.BertTokenizer({word: index for index, word in enumerate(WORDS)})
    for part in (hf.BlipForImageTextRetrieval(config), hf.BlipProcessor(hf.BlipImageProcessor(), tokenizer)):
        part.save_pretrained(folder)
    return str(folder)


def test_the_relevance_is_the_gradient_weighted_cross_attention_of_the_match_head(blip):
    text = "Is there a DOG? " * 9
    _, relevance, similarity = Blip(blip).match(picture(0), text, torch.device("cpu"))

    network = hf.BlipForImageTextRetrieval.from_pretrained(blip)
    inputs = hf.BlipProcessor.from_pretrained(blip)(picture(0), text, return_tensors="pt")
    ids = torch.cat([inputs.input_ids[:, :34], inputs.input_ids[:, -1:]], dim=1)
    assert similarity == pytest.approx(network(ids, inputs.pixel_values, False).itm_score.item(), abs=2e-3)
    kept = []
    network.text_encoder.encoder.layer[6].crossattention.self.dropout.register_forward_pre_hook(
        lambda _, weights: kept.append(weights[0]) or weights[0].retain_grad()
    )
    network(torch.cat([torch.tensor([[ENC]]), ids[:, 1:]], dim=1), inputs.pixel_values).itm_score[0, 1].backward()
    expected = (kept[0] * kept[0].grad.clamp(min=0))[0].mean(0)[1:34].mean(0)[1:].view(24, 24).detach().numpy()
    np.testing.assert_allclose(relevance, expected, atol=0.01 * expected.max())


@pytest.mark.parametrize("similarity", [0.4, 0.9, -0.2])
def test_the_mask_keeps_the_most_relevant_share(similarity):
    relevance = np.random.default_rng(0).random((24, 24)) ** 4
    kept = np.asarray(masked(Image.new("RGB", (384, 384), "white"), relevance, similarity)).all(-1)
    assert kept.mean() == pytest.approx(min(1, 1 - similarity / 2), abs=1e-4)
    scaled = (relevance - relevance.min()) / np.ptp(relevance)
    blurred = gaussian_filter(zoom(scaled, 16, order=3, mode="grid-constant", grid_mode=True).clip(0, 1), 7.68)
    assert blurred[kept].min() >= blurred[~kept].max(initial=0) - 1e-9


def test_each_question_adds_the_logits_of_its_own_masked_image_at_every_step(blip):
    def plainly(asked):
        image = masked(*Blip(blip).match(asked.image, asked.wording, torch.device("cpu")))

        class Sum(ContrastiveSteering):
            def companions(self, request):
                return [Companion(images=[image])]

            def rescore_from(self, prediction):
                return prediction.logits + 2 * prediction.companions[0]

        return Sum()(asked)

    questions = [question(picture(seed), text, 8) for seed, text in enumerate(["a dog", "is there a cat?", "cat"])]
    mended, released, expected = (
        [answer.token_ids for answer in run(toy("qwen"), [(method, asked) for asked in questions])]
        for method in (Agla(beta=0, blip=blip), Agla(beta=0, blip=blip, first_step_only=True), plainly)
    )
    assert mended == expected != released


@pytest.mark.slow
def test_it_runs_from_the_command_line_and_refuses_another_model(blip, toy_run, checkpoints):
    assert foveate("run", "-m", *toy_run, "method=agla,agla_released", f"method.blip={blip}", "limit=2") == 0
    assert len(Output().samples) == 4
    assert "not one of BLIP's" in foveate("run", *toy_run, "method=agla", f"method.blip={checkpoints('llava', 4)}")


def test_a_blip_that_is_retrained_into_its_folder_is_loaded_again(blip, tmp_path):
    def similarity():
        return Blip(str(folder)).match(picture(0), "a dog", torch.device("cpu"))[2]

    folder = shutil.copytree(blip, tmp_path / "blip")
    before = similarity()
    network = hf.BlipForImageTextRetrieval.from_pretrained(blip)
    network.vision_proj.weight.data.normal_()
    network.save_pretrained(folder)
    assert similarity() != before
