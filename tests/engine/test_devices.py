"""What a GPU does: its kernels on meta tensors, its 16-bit types on any device, and all of it where there is one."""

import cProfile
from dataclasses import replace

import counting
import gpu_check
import pytest
import random_models
import rounding
import torch
from harness import picture, question, raw, run, toy
from rounding import MAX_ERROR_RATIO, error_ratio, toy_cases, with_sink
from torch import DispatchKey

from foveate.benchmarks.demo import FOLDER
from foveate.engine import sampling
from foveate.engine.decode import DecodeBatch
from foveate.engine.generations import Branch
from foveate.engine.kernels import RowGather
from foveate.engine.memory import MAX_PREFILL_TOKENS, POOL_TOKENS_PER_PREFILL_TOKEN, Budget
from foveate.engine.passes import Decoding
from foveate.engine.steps import Step
from foveate.errors import InputError
from foveate.images import ImageFile, load_image
from foveate.methods.baseline import Baseline
from foveate.methods.deco import Deco
from foveate.methods.dola import Dola
from foveate.methods.fastv import FastV
from foveate.methods.hgai import Hgai
from foveate.methods.iat import Iat
from foveate.methods.only import Only
from foveate.methods.pai import Pai
from foveate.methods.spin import Spin
from foveate.methods.vaf import Vaf
from foveate.methods.var import Var
from foveate.methods.vista import Vista
from foveate.models.checkpoint.loading import adapt, load
from foveate.models.input_format import InputFormat
from foveate.models.inputs import Features
from foveate.models.runtime.compiled import compiled_layers
from foveate.models.runtime.snapshot import Snapshot

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_meta_product = pytest.mark.skipif(
    not torch.ops.aten.bmm.dtype_out.has_kernel_for_dispatch_key(DispatchKey.Meta),
    reason="this torch has the 16-bit product with a float32 result for CUDA, but not for meta tensors",
)
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
FAMILIES = [
    pytest.param(family, marks=[] if family in ("llava", "qwen", "qwen3.5") else pytest.mark.slow)
    for family in random_models.FAMILIES
]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_16_bits_err_no_more_than_in_transformers(family, device):
    gpu_check.check_rounding(toy(family), device)


def qwen_error_ratio(steered):
    exact, rounded = (with_sink(toy("qwen"), "cpu", dtype) for dtype in (torch.float32, torch.bfloat16))
    cases = toy_cases(steered)
    return error_ratio(rounding.in_transformers(exact, cases), rounded, cases)


def test_that_bound_catches_a_dropped_edit(monkeypatch):
    monkeypatch.setattr(Iat, "attend", lambda self, scores, keys, layer: scores.softmax(-1))
    assert qwen_error_ratio(steered=True) > 2 * MAX_ERROR_RATIO


def test_that_bound_catches_a_share_that_is_rounded_before_the_join(monkeypatch):
    def join_in_16_bits(own, on_prefix):
        share = torch.sigmoid(on_prefix.log_sum_exp - own.log_sum_exp)
        return own.output.lerp(on_prefix.output, share[..., None].to(own.output.dtype))

    monkeypatch.setattr("foveate.engine.prefill.join", join_in_16_bits)
    assert qwen_error_ratio(steered=False) > 2 * MAX_ERROR_RATIO


@pytest.mark.slow
def test_real_weights_err_no_more_than_in_transformers():
    exact = load("HuggingFaceTB/SmolVLM-256M-Instruct")
    answer = exact.processor.tokenizer.encode(" There is a sign in the picture.", add_special_tokens=False)
    texts = ["What is written on the sign?", "Is there a dog in the image? Answer with yes or no."]
    photos = [load_image(ImageFile(path)) for path in sorted(FOLDER.glob("*.jpg"))[:3]]
    cases = [rounding.Case(photo, text, answer) for photo in photos for text in texts]
    truth = rounding.in_transformers(exact, cases)
    assert error_ratio(truth, rounding.converted(exact, "cpu", torch.bfloat16), cases) <= MAX_ERROR_RATIO


@needs_gpu
@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("family", random_models.FAMILIES)
def test_cuda_equals_cpu_in_float32(family, compile):
    if compile and toy(family).shape.recurrent:
        pytest.skip("recurrent layers are not compiled")
    gpu_check.check_answers(toy(family), "cuda", compile)


def test_the_gpu_check_goes_on_after_a_failure_and_keeps_to_its_time(capfd):
    steps = [
        gpu_check.Step(name, limit, ("-c", code))
        for name, limit, code in [
            ("crash", 30, "raise SystemExit(3)"),
            ("hang", 0.2, "import time; time.sleep(60)"),
            ("sound", 30, "print(6 * 7)"),
        ]
    ]
    assert gpu_check.run_steps(steps, seconds=60) == ["crash", "hang"]
    assert "42" in capfd.readouterr().out
    assert gpu_check.run_steps(steps[2:], seconds=0) == ["sound"]
    assert "42" not in capfd.readouterr().out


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
    [
        pytest.param(torch.float16, "_flash_attention_forward", marks=needs_meta_product),
        (torch.float32, "_scaled_dot_product_efficient_attention"),
    ],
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


@needs_meta_product
@torch.no_grad()
def test_edits_keep_to_the_models_device_and_never_wait_for_it():
    """A meta tensor refuses to be mixed with one on the host, and has no values to wait for."""
    model = adapt(*random_models.build("llava", "thin", "meta", torch.float16))
    embeddings = torch.empty(counting.IMAGE_TOKENS, 64, dtype=torch.float16, device="meta")
    model.features = lambda views: [Features(embeddings)] * len(views)
    vista = Vista((0, 1), (2, 3)).with_memo(directions=torch.ones(2, 64))
    edits = [vista, Vaf((0, 1)), Var((0, 1)), Spin((0, 1)), FastV(2, select="each_step"), Only(), Dola(1), Deco(1)]
    generations = counting.captions(2, edits)
    scheduler = counting.scheduler_for(model, generations)
    counting.fill(scheduler)
    branches = [generation.branches[0] for generation in generations]
    for _ in range(2):
        scores, _ = DecodeBatch(model, scheduler.pool, branches).predict()
        assert [generation.error for generation in generations] == [None] * len(generations)
        assert scores.dtype == torch.float32
        for branch in branches:
            branch.steps.append(Step(0, 0.0))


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


def test_a_plain_row_adds_few_python_calls_to_a_step(model, monkeypatch):
    width = model.network.lm_head.in_features
    monkeypatch.setattr(model, "features", lambda views: [Features(torch.zeros(576, width))] * len(views))
    monkeypatch.setattr(model.language, "forward", lambda ids, *arguments: torch.zeros(len(ids), width))

    @torch.inference_mode()
    def calls(rows):
        scheduler = counting.scheduler_for(model, counting.captions(rows, [None]))
        counting.fill(scheduler)
        scheduler.step()
        with cProfile.Profile() as profile:
            scheduler.step()
        return sum(entry.callcount for entry in profile.getstats() if not isinstance(entry.code, str))

    assert calls(24) - calls(4) <= 20 * 14


def test_a_checksum_sums_no_whole_matrix_at_once(model, monkeypatch):
    """Its copy in int64 would take four times the memory of 16-bit weights."""
    head, summed, add_up = model.network.lm_head.weight.data, [], torch.Tensor.sum
    largest = max(weight.numel() for weight in model.network.parameters())
    monkeypatch.setattr("foveate.models.runtime.snapshot.SUMMED_AT_ONCE", largest // 4)
    monkeypatch.setattr(torch.Tensor, "sum", lambda bits, axis: summed.append(bits.numel()) or add_up(bits, axis))
    snapshot = Snapshot(model.network, whole_of=model)
    assert max(summed) <= largest // 4
    head[-1, -1].neg_()
    change = snapshot.first_change()
    head[-1, -1].neg_()
    assert change.startswith("the weights")


def sampled_branches(rows):
    generations = counting.captions(rows, [None])
    for seed, generation in enumerate(generations):
        generation.decoding, generation.seed = Decoding(temperature=0.5), seed
    return [Branch(generation, []) for generation in generations]


def test_sampling_500_rows_takes_the_operators_of_4():
    def operators(rows):
        branches, scores = sampled_branches(rows), torch.zeros(rows, 50)
        with counting.Counter() as counter:
            sampling.choose(branches, scores)
        return counter.operators

    assert operators(500) == operators(4)


def test_samples_follow_the_softmax_across_blocks_of_the_vocabulary():
    scores = torch.tensor([0, 0.5, -1, -torch.inf, 1, 0.2, -torch.inf, -torch.inf, -torch.inf, -torch.inf, 0.7])
    branches = sampled_branches(200)
    draws = [token for _ in range(100) for token in sampling.choose(branches, scores.expand(200, -1)).tokens]
    shares = torch.tensor(draws).bincount() / len(draws)
    torch.testing.assert_close(shares, (scores / 0.5).softmax(0), atol=0.01, rtol=0)
    assert not shares[scores.isinf()].any()


def test_prefill_leaves_out_the_last_layers_output():
    model, tokens = toy("llava"), []
    last_mlp = model.language.decoder.layers[-1].mlp
    with last_mlp.register_forward_hook(lambda mlp, inputs, output: tokens.append(output.shape[1])):
        run(model, [(Baseline(), question(picture(0), tokens=1))])
    assert tokens == [1]


@torch.no_grad()
def test_a_windowed_block_of_qwens_tower_takes_few_operators():
    model, counter = rounding.converted(toy("qwen"), "cpu", torch.bfloat16), counting.Counter()
    view = model.view(picture(0, (300, 200)), InputFormat())  # with windows of four sizes
    block, calls = model.network.model.visual.blocks[0], []
    with model.running():
        with block.register_forward_pre_hook(lambda _, *given: calls.append(given), with_kwargs=True):
            model.encode([view])
        ((arguments, options),) = calls
        block(*arguments, **options)  # the first block makes the indices for all
        with counting.FusedNorms(), counter:
            block(*arguments, **options)
    assert counter.operators <= 25


@pytest.mark.parametrize(
    ("family", "size", "peak_bytes"), [("qwen", "qwen2.5-vl-7b", 3.7e9), ("llava", "llava-1.5-7b", 1.7e9)]
)
def test_the_pool_leaves_room_for_the_peak_of_a_prefill(family, size, peak_bytes):
    """`peak_bytes` was counted at 16,000 tokens."""
    model = adapt(*random_models.build(family, size, "meta", torch.float16, layers=1))
    token_bytes = 2 * 2 * model.language.kv_heads * model.language.head_dim
    for room in (2e9, 8e9, 60e9):
        budget = Budget.within(model, {model.device: room})
        tokens = min(MAX_PREFILL_TOKENS, budget.kv_bytes / token_bytes / POOL_TOKENS_PER_PREFILL_TOKEN)
        needed = peak_bytes * tokens / 16000
        assert needed <= room - sum(budget) <= max(1.1 * needed, 0.08 * room)


@pytest.mark.parametrize(
    ("family", "path"),
    [("qwen", "model.visual.blocks.0.attn"), ("qwen3.5", "model.language_model.layers.0.linear_attn")],
)
def test_a_replaced_forward_pass_refuses_an_unknown_argument(family, path):
    def pass_more(module, arguments, options):
        return arguments, options | {"novelty": 1}

    hook = toy(family).network.get_submodule(path).register_forward_pre_hook(pass_more, with_kwargs=True)
    with hook, pytest.raises(InputError, match="takes `novelty`"):
        run(toy(family), [(Baseline(), question(picture(0), tokens=1))])


def test_a_compiled_layer_refuses_an_unknown_argument():
    decoder = toy("llava").language.decoder
    with compiled_layers(decoder), pytest.raises(InputError, match="takes `novelty`"):
        decoder.layers[0](torch.zeros(1, 2, 64), position_embeddings=(), novelty=1)
