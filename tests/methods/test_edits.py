"""The methods that act before the newest token: against plain ports, in mixed batches, and in pairs."""

import functools
from dataclasses import dataclass, replace

import baselines
import hooked
import numpy as np
import pytest
import random_models
import torch
from cli_runs import Output, foveate
from harness import counting, picture, question, raw, run, toy

from foveate import Companion, ContrastiveSteering, Decoding
from foveate.engine import paged_attention
from foveate.engine.kv import page_bytes
from foveate.engine.memory import Budget
from foveate.engine.scheduler import Scheduler
from foveate.methods.baseline import Baseline
from foveate.methods.dola import Dola
from foveate.methods.fastv import FastV
from foveate.methods.iat import Iat
from foveate.methods.memvr import MemVr
from foveate.methods.only import Only
from foveate.methods.opera import Opera
from foveate.methods.pai import Pai
from foveate.methods.sid import Sid
from foveate.methods.spin import Spin
from foveate.methods.vaf import Vaf
from foveate.methods.var import Var
from foveate.methods.vcd import Vcd
from foveate.methods.vista import Vista
from foveate.methods.vti import Vti
from foveate.methods.vti_directions import Directions
from foveate.models.checkpoint.loading import adapt

ASKED = question(picture(0, (150, 90)), "Is there a dog?", 4)
METHODS = {
    "vaf": Vaf((1, 3), 1.5, 0.6),
    "var": Var((1, 3), (3, 9), tau=1.5, min_mass=0.05),
    "fastv": FastV(2, 0.6),
    "fastv each step": FastV(1, 0.6, "each_step"),
    "sid": Sid(beta=0.001, layer=2, keep=0.2),
    "spin": Spin((0, 3), 0.5, 0.1),
    "spin as the paper": Spin((0, 3), 0.5, 0.1, question_too=True),
    "vista": Vista((0, 3), (2, 3), 0.4),
    "vista normed": Vista((1, 2), (1, 2), 0.4, normed=True),
    "memvr": MemVr((0, 2), 0.5, 0.8),
    "only": Only(1, 1.0, beta=0.001),
}
NEWEST_BY_DEFINITION = ("spin", "only")
NEED_ONLY_ATTENTION_LAYERS = ("fastv", "fastv each step", "sid", "only")


@pytest.fixture(scope="module")
def methods(tmp_path_factory):
    """Those that are defined for a family, with random directions for VTI."""

    @functools.cache
    def of(family):
        model, rng = toy(family), np.random.default_rng(0)
        arrays = {"text": rng.normal(size=(4, 64))}
        if not family.startswith("qwen"):
            vision = model.network.config.vision_config
            side = np.ravel(vision.image_size)[0] // np.ravel(vision.patch_size)[0]
            patches = side**2 + family.startswith(("llava", "internvl"))
            arrays["vision"] = rng.normal(size=(vision.num_hidden_layers, patches, vision.hidden_size))
        path = str(tmp_path_factory.mktemp("vti") / "directions.safetensors")
        Directions(path, arrays).write()
        found = METHODS | {"vti": Vti(path, 3.0 * ("vision" in arrays), 3.0)}
        return {
            name: each for name, each in found.items() if family != "qwen3.5" or name not in NEED_ONLY_ATTENTION_LAYERS
        }

    return of


def scoring(model, edit, **options):
    return raw(edit=edit, track=range(model.language.vocabulary), **options)


def port(model, method, asked, newest_only=False):
    plain = baselines.Baseline(model.network, model.processor)
    asked = replace(asked, max_new_tokens=1) if newest_only else asked
    return hooked.Hooked(plain, asked.images, asked.text, newest_only).answer(
        *hooked.port_of(method), asked.max_new_tokens
    )


@pytest.mark.parametrize(
    ("family", "more_images"),
    [
        ("qwen3", ()),
        ("smolvlm", (picture(1),)),
        *(pytest.param(family, (), marks=pytest.mark.slow) for family in ("qwen", "qwen3.5", "janus", "internvl3")),
    ],
)
def test_each_equals_its_eager_port_and_not_one_that_edits_the_newest_token(family, more_images, methods):
    model, asked = toy(family), replace(ASKED, more_images=more_images)
    results = run(model, [(scoring(model, method), asked) for method in methods(family).values()])
    for (name, method), result in zip(methods(family).items(), results, strict=True):
        tokens, scores = port(model, method, asked)
        assert (result.token_ids, result.edited) == (tokens, True), name
        np.testing.assert_allclose(result.logits, scores, atol=1e-3, rtol=0, err_msg=name)
        only_last_layer_attends = family == "qwen3.5" and name in ("vaf", "var", "spin as the paper")
        if name not in NEWEST_BY_DEFINITION and not only_last_layer_attends:
            assert not np.allclose(result.logits[0], port(model, method, asked, newest_only=True)[1][0], atol=1e-2), (
                name
            )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llava", pytest.param("qwen3.5", marks=pytest.mark.slow)])
def test_tokens_are_the_same_alone_in_one_batch_and_under_preemption(family, methods, monkeypatch):
    model = toy(family)
    monkeypatch.setattr(model, "eos_ids", frozenset())
    long = question(picture(1), "Why?" + " a" * 40, 12)
    asked = [ASKED, long, replace(ASKED, decoding=Decoding(beams=2)), replace(long, decoding=Decoding(1.0), seed=3)]
    everyone = [Baseline(), Vcd(), Pai((0, 3), 0.5), *methods(family).values()]
    jobs = [(method, asked[(index + turn) % 4]) for turn in (0, 1) for index, method in enumerate(everyone)]
    jobs += [(Opera(beams=2, candidates=2), replace(ASKED, steer=methods(family)[name])) for name in ("var", "memvr")]
    alone = [run(model, [job])[0] for job in jobs]
    assert run(model, jobs) == alone

    preempted, preempt = [], Scheduler._preempt
    monkeypatch.setattr(Scheduler, "_preempt", lambda self: (preempted.append(1), preempt(self)))
    monkeypatch.setattr(Scheduler, "_pages_to_finish", lambda *_: -2)  # it admits more than can finish
    memory = Budget(24 * page_bytes(model.language) * 4, 10**9)
    assert run(model, jobs, memory=memory) == alone
    assert preempted


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_each_acts_in_16_bits(dtype, methods):
    model = adapt(*random_models.build("llava", dtype=dtype))
    jobs = [(method, replace(ASKED, max_new_tokens=2)) for method in methods("llava").values()]
    assert [answer.inactive for answer in run(model, jobs)] == [None] * len(jobs)


def test_vaf_and_var_read_each_image_once_beside_the_baseline():
    model = toy("llava")
    questions = [replace(ASKED, text=f"Is there a number {number}?", max_new_tokens=1) for number in range(3)]
    prompts = [model.prompt([model.view(ASKED.image, ASKED.style)], each.text, ASKED.style) for each in questions]
    jobs = [(method, each) for method in (Baseline(), METHODS["vaf"], METHODS["var"]) for each in questions]
    with counting(model) as counts:
        run(model, jobs)
    prefix = prompts[0].prefix_length
    assert (counts["images"], counts["tokens"]) == (1, prefix + 3 * sum(len(each.ids) - prefix for each in prompts))


def test_vti_reads_its_edited_prefix_once_for_all_questions(methods):
    model, vti = toy("llava"), methods("llava")["vti"]
    questions = [replace(ASKED, text=f"Is there a number {number}?", max_new_tokens=1) for number in range(3)]
    prompts = [model.prompt([model.view(ASKED.image, ASKED.style)], each.text, ASKED.style) for each in questions]
    with counting(model) as counts:
        run(model, [(vti, each) for each in questions])
    prefix = prompts[0].prefix_length
    assert (counts["images"], counts["tokens"]) == (1, prefix + sum(len(each.ids) - prefix for each in prompts))


def test_fastv_reads_fewer_pages_in_the_later_layers_and_hooks_see_the_keys_in_order(monkeypatch):
    model, fastv = toy("llava", "thin"), FastV(2, 0.75)
    watched = scoring(model, fastv, watch=[3])
    beside = [(scoring(model, ASKED.steered(fastv).steered(other).steer), ASKED) for other in (Only(2), METHODS["vaf"])]
    jobs = [(scoring(model, fastv), ASKED), (watched, ASKED), (scoring(model, None), ASKED), *beside]
    deleted = run(model, jobs)
    np.testing.assert_allclose(deleted[0].logits, port(model, fastv, ASKED)[1], atol=1e-3)
    assert np.count_nonzero(deleted[1].attention[-1]) == 144

    pages = []
    product = paged_attention.product_in_float32
    monkeypatch.setattr(
        paged_attention, "product_in_float32", lambda q, k, out: (pages.append(len(k)), product(q, k, out))
    )
    run(model, [(fastv, replace(ASKED, max_new_tokens=2))])
    all_pages = pages[0]
    assert sum(pages[4:]) <= 2 * all_pages + 2 * 0.4 * all_pages

    class Masking(FastV):
        """Hides the same keys at every step, and deletes none."""

        def deletes_keys(self):
            return False

        def hide_keys(self, weights, keys, layer):
            first = keys.tokens.memo.get("first", super().hide_keys(weights, keys, layer))
            return torch.nn.functional.pad(first, (0, weights.shape[-1] - first.shape[-1]))

    masking = Masking(2, 0.75)
    edits = [masking, *(ASKED.steered(masking).steered(other).steer for other in (Only(2), METHODS["vaf"]))]
    masked = run(model, [(scoring(model, edit, watch=[3]), ASKED) for edit in edits])
    np.testing.assert_allclose(deleted[1].attention, masked[0].attention, atol=1e-5)
    for found, expected in zip([deleted[1], *deleted[3:]], masked, strict=True):
        np.testing.assert_allclose(found.logits, expected.logits, atol=1e-3)


def test_marks_that_a_cached_prefix_lacks_are_made():
    def later(asked):
        yield [asked.look(steps=1)]
        return (yield from METHODS["var"](asked))

    model = toy("llava")
    assert run(model, [(later, ASKED)]) == run(model, [(METHODS["var"], ASKED)])


def test_fastv_deletes_its_tokens_from_the_later_layers():
    model, seen = toy("llava"), []
    layers = model.language.decoder.layers
    hooks = [layer.mlp.register_forward_hook(lambda _, x, y: seen.append(y.shape[1])) for layer in layers]
    try:
        run(model, [(FastV(2, 0.75), replace(ASKED, max_new_tokens=1))])
    finally:
        for hook in hooks:
            hook.remove()
    assert seen == [seen[0], seen[0], seen[0] - 48, seen[0] - 48]


def test_a_method_that_cannot_act_is_inactive_even_beside_one_that_does():
    model = toy("llava")
    idle = [replace(METHODS["var"], tau=100), Sid(layer=2, keep=64), MemVr((0, 2), threshold=1.0), FastV(2, 0.0)]
    jobs = [(method, replace(ASKED, steer=steer)) for steer in (None, Vcd()) for method in idle]
    assert [answer.inactive for answer in run(model, jobs)] == [method.idle for method in idle] * 2


@dataclass(frozen=True)
class OtherImage(ContrastiveSteering):
    def companions(self, request):
        return [Companion(images=[picture(5)])]


@pytest.mark.parametrize("name", ["spin", "vaf", "fastv", "memvr", "vti"])
def test_a_contrast_beside_an_edit_compares_two_edited_inputs(name, methods):
    model, method = toy("llava"), methods("llava")[name]
    (both,) = run(model, [(scoring(model, ASKED.steered(OtherImage(beta=0)).steered(method).steer), ASKED)])
    forced = scoring(model, method, forced=both.token_ids)
    own, other = run(model, [(forced, ASKED), (forced, replace(ASKED, image=picture(5)))])
    np.testing.assert_allclose(both.logits, 2 * own.logits - other.logits, atol=1e-3)


def test_two_edits_of_attention_act_as_one_after_the_other():
    model, pai, iat = toy("llava"), Pai((0, 3), 0.5), Iat((0, 3), 0.8)

    def one_after_the_other(scores, layer, image, generated):
        scores[:, image] += 0.5 * scores[:, image].abs()
        return baselines.iat(0.8)(scores, layer, image, generated)

    asked = replace(ASKED, max_new_tokens=10)
    plain = baselines.Baseline(model.network, model.processor)
    expected = plain.answer([asked.image], asked.text, 10, one_after_the_other, (0, 3))
    jobs = [(pai, replace(asked, steer=iat)), (iat, replace(asked, steer=pai)), (pai, asked), (iat, asked)]
    assert [answer.token_ids == expected for answer in run(model, jobs)] == [True, True, False, False]


def test_every_pair_acts_and_keeps_what_either_has_ruled_out(methods):
    model = toy("llava")
    everyone = [*methods("llava").values(), Vcd(), Dola((0, 2))]
    pairs = [(first, second) for index, first in enumerate(everyone) for second in everyone[index + 1 :: 3]]
    asked = replace(ASKED, max_new_tokens=2)
    jobs = [(scoring(model, asked.steered(second).steered(first).steer), asked) for first, second in pairs]
    for pair, result in zip(pairs, run(model, jobs), strict=True):
        assert result.edited, pair
        assert np.isneginf(result.logits).any() == any(isinstance(each, Sid | Only | Vcd | Dola) for each in pair), pair


@pytest.mark.slow
def test_two_steerings_combine_on_the_command_line(toy_run):
    assert foveate("run", "-m", *toy_run, "model.spin.layers=[0,3]", "method=spin", "steer=null,vcd", "limit=2") == 0
    answers = {
        name: [row["token_ids"] for row in Output().samples if row["method"] == name] for name in ("spin", "spin+vcd")
    }
    assert len(answers["spin+vcd"]) == 2
    assert answers["spin+vcd"] != answers["spin"]


def test_a_steering_with_a_call_of_its_own_is_refused_as_the_second(toy_run, monkeypatch, capsys):
    monkeypatch.setattr(Vcd, "__call__", lambda self, asked: asked.answer(), raising=False)
    status = foveate("run", *toy_run, "method=pai", "steer=vcd")
    assert "which only method= runs" in " ".join([str(status), *capsys.readouterr().out.split()])
