"""The contrastive decoders on every family, and what their oracles leave open."""

import ast
import inspect
import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import random_models
import torch
from harness import picture, question, raw, run, toy
from scipy.spatial.distance import jensenshannon

import foveate
from foveate import Decoding, InputError, Prediction
from foveate.engine.tokens import Decoder
from foveate.methods.baseline import Baseline
from foveate.methods.controls import SecondLook
from foveate.methods.deco import Deco
from foveate.methods.dola import Dola
from foveate.methods.icd import Icd
from foveate.methods.m3id import M3id
from foveate.methods.vcd import Vcd
from foveate.methods.zoomeye import ZoomEye

QUESTIONS = [
    question(picture(0, (150, 90)), "Is there a dog?", 6, seed=1),
    question(picture(1, (84, 112)), "Please describe the picture in detail.", 4, seed=2),
]
DECODERS = [
    Vcd(alpha=4, beta=0.01, noise_step=999),
    Icd(alpha=4, beta=0.01),
    M3id(lam=1, beta=0.01),
    Dola((0, 1, 2), beta=0.01),
    Dola((0, 1, 2), beta=0.01, normed=False, reverse_kl=True),
    Deco((1, 2), alpha=500),
]
AT_ZERO_STRENGTH = [Vcd(alpha=0), Icd(alpha=0), M3id(lam=0), Dola((0, 2), alpha=0), Deco((1, 2), alpha=0)]


def tokens(model, methods, questions=QUESTIONS, **engine):
    """For each method, the tokens of its answer to each question."""
    answers = iter(run(model, [(method, asked) for method in methods for asked in questions], **engine))
    return [[next(answers).token_ids for _ in questions] for _ in methods]


@pytest.mark.slow
@pytest.mark.parametrize("family", random_models.FAMILIES)
def test_each_decoder_is_the_same_alone_and_mixed_and_the_baseline_at_zero_strength(family):
    model = toy(family)
    always_zooms = ZoomEye(threshold=-0.9999, size=100, cues=["dog", "dog"])  # with two cues, the root is never enough
    methods = [*DECODERS, always_zooms]
    alone = tokens(model, methods, batch_size=1)
    *mixed, baseline = tokens(model, [*methods, *AT_ZERO_STRENGTH, Baseline()])
    assert mixed == alone + [baseline] * len(AT_ZERO_STRENGTH)
    assert baseline not in alone


def test_sampling_is_the_same_alone_and_mixed_and_the_baselines_without_strength_and_cutoff():
    model = toy("llava")
    sampled = [replace(asked, decoding=Decoding(temperature=1.0)) for asked in QUESTIONS]
    idle = [Vcd(0, 0), Icd(0, 0), M3id(0, 0), Dola((0, 2), 0, 0)]
    *mixed, baseline = tokens(model, [*DECODERS, *idle, Baseline()], sampled)
    assert mixed == tokens(model, DECODERS, sampled, batch_size=1) + [baseline] * len(idle)
    assert [baseline] != tokens(model, [Baseline()])


def test_each_sample_has_its_own_noise_unless_a_seed_fixes_it():
    def first_scores(method, seed):
        (result,) = run(toy("llava"), [(raw(edit=method, track=range(50)), replace(QUESTIONS[0], seed=seed))])
        return result.logits[0].tolist()

    free, fixed = Vcd(beta=0), Vcd(beta=0, noise_seed=2)
    assert first_scores(free, 1) != first_scores(free, 2) == first_scores(fixed, 1)


def test_a_decoder_steers_the_answer_of_an_image_method():
    steered = [replace(QUESTIONS[0], steer=steer) for steer in (None, *DECODERS)]
    ((plain, *others),) = tokens(toy("llava"), [SecondLook()], steered)
    assert plain not in others


def test_m3ids_gate_leaves_confident_steps_alone():
    methods = [Baseline(), M3id(1, 0.01), M3id(1, 0.01, confidence=0), M3id(1, 0.01, confidence=1)]
    baseline, ungated, shut, opened = run(toy("llava"), [(method, QUESTIONS[0]) for method in methods])
    assert baseline.token_ids == shut.token_ids != opened.token_ids == ungated.token_ids
    assert (shut.inactive, opened.inactive) == (M3id.idle, None)


def test_m3ids_weight_stays_finite():
    (result,) = run(toy("llava"), [(raw(edit=M3id(lam=100)), QUESTIONS[0])])
    assert np.isfinite(result.token_log_probs).all()


def test_dola_uses_the_jensen_shannon_divergence():
    log_p, log_q = (4 * torch.randn(2, 5, 40, generator=torch.Generator().manual_seed(0))).log_softmax(-1)
    found = Dola((0,)).divergence(log_p, log_q) / 2 + math.log(2)
    np.testing.assert_allclose(found, jensenshannon(log_p.exp(), log_q.exp(), axis=-1) ** 2, atol=1e-5)


@pytest.mark.parametrize("method", [*DECODERS, Vcd(first_step_only=True), M3id(confidence=0.3)], ids=str)
def test_a_decoder_never_waits_for_the_device(method):
    """Meta tensors have no values, so anything that reads one on the host fails."""
    logits = torch.empty(512, 152_064, device="meta")
    language = SimpleNamespace(
        dtype=torch.float32,
        decoder=SimpleNamespace(norm=lambda states: states),
        logits=lambda states: states @ torch.empty(8, 152_064, device="meta"),
    )
    generated = torch.empty(512, 1, dtype=torch.int64, device="meta")
    states = torch.empty(512, len(method.early_exits()), 8, device="meta")
    prediction = Prediction(logits, (logits,), generated, states, Decoder(language), memo=None)
    assert method.rescore_from(prediction).shape == logits.shape


@pytest.mark.parametrize("method", [Vcd, Icd, M3id, Dola, Deco])
def test_a_decoder_is_short_and_uses_only_public_names(method):
    source = Path(inspect.getfile(method)).read_text()
    assert len(source.splitlines()) < 50
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("foveate"):
            assert node.module == "foveate"
            assert {alias.name for alias in node.names} <= set(foveate.__all__)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (Vcd, {"alpha": "1"}),
        (Vcd, {"beta": 1.5}),
        (Vcd, {"noise_step": 1000}),
        (Vcd, {"noise_seed": 0.5}),
        (Vcd, {"first_step_only": "no"}),
        (Icd, {"disturbance": " "}),
        (M3id, {"lam": -1}),
        (M3id, {"confidence": 30}),
        (Dola, {"exits": ()}),
        (Dola, {"exits": (-1, 2)}),
        (Deco, {"top_k": 0, "exits": 1}),
        (ZoomEye, {"cues": "cup"}),
        (ZoomEye, {"threshold": 60}),
    ],
)
def test_a_bad_setting_is_named(method, settings):
    with pytest.raises(InputError, match=f"^{next(iter(settings))}="):
        method(**settings)
