"""What a GPU does: its kernels on meta tensors, its 16-bit types on any device, and all of it where there is one."""

import copy
from dataclasses import dataclass, replace

import counting
import numpy as np
import pytest
import random_models
import torch
from harness import FAMILIES, picture, question, raw, run, toy, write_statistics

from foveate.engine.decode import DecodeBatch
from foveate.engine.kernels import RowGather
from foveate.methods.adaiat import AdaIat
from foveate.methods.baseline import Baseline
from foveate.methods.carve import Carve
from foveate.methods.hgai import Hgai
from foveate.methods.iat import Iat
from foveate.methods.pai import GuidedPai, Pai
from foveate.models.checkpoint.loading import adapt
from foveate.models.inputs import Features

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
QUESTIONS = [question(picture(0), "Is there a dog?", 12), question(picture(1, (84, 200)), "Why? " * 30, 9)]

# The largest error against float32: of the logits, as a share of their spread, and of a row of attention weights on
# the image, as a share of the whole row's weight. bfloat16 has three bits less than float16.
TOLERANCE = {torch.float16: 0.025, torch.bfloat16: 0.2}


def moved(family, device, dtype=torch.float32):
    network = copy.deepcopy(toy(family).network)
    for weight in network.parameters():  # as a checkpoint loads: RoPE's frequencies stay in float32
        weight.data = weight.data.to(dtype)
    return adapt(network.to(device), toy(family).processor)


@dataclass(frozen=True)
class UncutPai(GuidedPai):
    """Rounding may move a token across PAI's cutoff, which would hide how close the scores are."""

    cutoff: float = 1e-30


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_16_bit_logits_and_attention_stay_close_to_float32(family, device, tmp_path):
    exact = toy(family)
    always_open = write_statistics(tmp_path / "stats.json", level=1)
    layers = (0, 3)
    edits = [None, Pai(layers, 0.5), Hgai(layers, 0.5), Iat(layers, 0.8), UncutPai(layers, 0.5)]
    edits.append(AdaIat(layers, 6, 0.5, always_open))
    watched = {"watch": exact.language.attention_layers, "track": tuple(range(exact.language.vocabulary))}
    jobs = [(raw(edit=edit, forced=range(20, 26), **watched), asked) for edit in edits for asked in QUESTIONS]
    expected = run(exact, jobs)
    for dtype, tolerance in TOLERANCE.items():
        for found, wanted in zip(run(moved(family, device, dtype), jobs), expected, strict=True):
            assert 0 < np.abs(found.logits - wanted.logits).max() <= tolerance * np.ptp(wanted.logits)
            assert np.abs(found.attention - wanted.attention).sum((2, 3)).max() <= tolerance


@needs_gpu
@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_cuda_equals_cpu_in_float32(family, compile):
    if compile and toy(family).shape.recurrent:
        pytest.skip("recurrent layers are not compiled")
    methods = (Baseline(), Iat((0, 3), 2), GuidedPai((0, 3), 0.5), Carve((1, 3)))
    jobs = [(method, asked) for method in methods for asked in QUESTIONS]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = run(moved(family, "cuda"), jobs, compile=compile)
    assert [answer.token_ids for answer in found] == [answer.token_ids for answer in run(toy(family), jobs)]


class Recorder(counting.Counter):
    def __init__(self):
        super().__init__()
        self.results = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(operator, types, args, kwargs)
        if not operator.is_view:
            self.results.append((operator.overloadpacket.__name__, result))
        return result


@pytest.mark.parametrize(
    ("dtype", "kernel"),
    [(torch.float16, "_flash_attention_forward"), (torch.float32, "_scaled_dot_product_efficient_attention")],
)
@torch.no_grad()
def test_a_gpus_kernels_run_on_meta_tensors_and_no_step_copies_the_keys(dtype, kernel):
    model = adapt(*random_models.build("llava", "thin", "meta", dtype))
    embeddings = torch.empty(counting.IMAGE_TOKENS, 64, dtype=dtype, device="meta")
    model.features = lambda views: [Features(embeddings)] * len(views)
    generations = counting.captions(2, [None, Pai((0, 3), 0.5)])
    scheduler = counting.scheduler_for(model, generations)
    with Recorder() as prefill:
        counting.fill(scheduler)
    batch = DecodeBatch(model, scheduler.pool, [generation.branches[0] for generation in generations])
    with Recorder() as step:
        scores, _ = batch.predict()
    assert kernel in dict(prefill.results)
    assert (scores.shape, scores.dtype) == ((4, model.language.vocabulary), torch.float32)
    keys_of_a_row = counting.IMAGE_TOKENS * model.language.kv_heads * model.language.head_dim
    made = [result for name, result in step.results if isinstance(result, torch.Tensor) and not name.endswith("_")]
    assert max(tensor.numel() for tensor in made) < keys_of_a_row


@pytest.mark.parametrize(("dtype", "width"), [(torch.float32, 64), (torch.bfloat16, 128), (torch.float16, 6)])
def test_a_gpus_way_of_gathering_rows_gives_the_same_rows(dtype, width):
    tensor = torch.arange(9 * width).view(9, width).to(dtype)
    rows = torch.tensor([8, 0, 0, 3] * 40)
    gathered = RowGather(rows).word_by_word(tensor)
    assert gathered.is_contiguous()
    assert gathered.equal(tensor[rows])


def test_64_questions_take_hardly_more_operators_than_4():
    model, image = toy("llava"), picture(0)

    def operators(questions):
        jobs = [(Pai((0, 3), 0.5), question(image, f"Why {number}?", 1)) for number in range(questions)]
        with counting.Counter() as counter:
            run(model, jobs)
        return counter.operators

    assert operators(64) <= 1.5 * operators(4)


def test_plain_rows_do_not_pay_for_a_steered_one():
    model, image = toy("llava"), picture(0)
    steered = [(raw(edit=Hgai((0, 3), 0.5), watch=[0, 1, 2, 3]), question(image, tokens=1))]

    def traffic(jobs):
        with counting.Counter() as counter:
            run(model, jobs)
        return counter.bytes

    def surcharge(rows):
        plain = [(Baseline(), question(image, f"Why {number}?", 1)) for number in range(10, 10 + rows)]
        unsteered = [(Baseline(), replace(steered[0][1]))]
        return traffic(steered + plain) - traffic(unsteered + plain)

    # In float32, each plain row's weights are copied once more; in 16 bits that copy is the cast they need anyway.
    copy_of_a_row = 2 * 4 * model.shape.layers * model.shape.heads * 128
    assert surcharge(30) - surcharge(10) <= 20 * copy_of_a_row
