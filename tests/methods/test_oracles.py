"""Against the outputs of the authors' released code, with the presets that users get."""

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np
import oracle_cases
import pytest
from harness import raw, run
from oracle_cases import MODELS, recorded
from PIL import Image

from foveate.errors import InputError
from foveate.focus import bounding_box, enlarge_map, magnify, select_regions
from foveate.methods.adaiat import AdaIat
from foveate.methods.carve import Carve, fuse
from foveate.methods.vicrop import choose_box
from foveate.models.checkpoint.description import Shape


@pytest.mark.parametrize("family", ["llava", "qwen"])
def test_carve(family):
    cases = oracle_cases.read(f"carve/{family}")["cases"]
    model = oracle_cases.model(cases[0]["checkpoint"])
    steps = {"v3": "method.steps=start", "v4": "method.steps=full"}
    settings = ("method=carve_released", "protocol=carve", "max_new_tokens=8")
    jobs = [oracle_cases.job(case, *settings, steps[case["version"]]) for case in cases]
    compared = 0
    for case, (answer, log) in zip(cases, run(model, [(recorded(m), q) for m, q in jobs]), strict=True):
        maps = np.load(oracle_cases.FOLDER / "methods/carve" / case["attention"])
        for name, (request, result) in zip(("question", "general"), log, strict=False):
            prompt = model.prompt([model.view(request.images[0], request.style)], request.text, request.style)
            assert prompt.ids.tolist() == case[f"{name}_pass"]["input_ids"]
            assert result.token_ids == case[f"{name}_pass"]["generated_ids"][: request.max_new_tokens]
            expected = maps[name][: request.max_new_tokens]
            np.testing.assert_allclose(result.attention.reshape(expected.shape), expected, rtol=2e-3)
        if not case.get("grid_is_true_grid", True):
            # The released code lays these maps on a grid of another size, drops them, and keeps the whole image.
            assert answer.focus.grid.size == maps["question"].shape[-1] != np.prod(case["grid"])
            assert case["mask_pixels"] == np.prod(case["image_size"])
            assert answer.focus.mask(tuple(case["image_size"])).mean() <= 0.21
            continue
        compared += 1
        refined = log[2][0].images[1]
        expected = np.asarray(Image.open(oracle_cases.FOLDER / "methods/carve" / case["mask"]))
        differing = (answer.focus.mask(tuple(case["image_size"])) != expected).sum()
        assert differing <= 20, case["id"]
        assert differing or hashlib.sha256(refined.tobytes()).hexdigest() == case["refined_sha256"]
        assert (list(answer.box), list(refined.size)) == (case["bbox"], case["refined_size"]), case["id"]
        assert answer.token_ids == case.get("final_ids_without_repetition_penalty", case["final_pass"]["generated_ids"])
    assert compared == {"llava": 16, "qwen": 14}[family]


@pytest.mark.slow
def test_carve_on_qwen_with_the_checkpoints_penalty():
    cases = [c for c in oracle_cases.read("carve/qwen")["cases"] if c["version"] == "v4" and c["grid_is_true_grid"]]
    settings = ("method=carve_released", "protocol=carve", "max_new_tokens=8", "protocol.repetition_penalty=1.05")
    answers = run(oracle_cases.model("tiny-qwen2.5-vl"), [oracle_cases.job(case, *settings) for case in cases])
    assert [answer.token_ids for answer in answers] == [case["final_pass"]["generated_ids"] for case in cases]


def test_carve_without_a_model():
    arrays = np.load(oracle_cases.FOLDER / "methods/carve/model_free.npz")
    exempt = ("fuse-quirk", "fuse-layers-missing", "mask-by-size", "mask-remove-small")
    cases = [case for case in oracle_cases.read("carve/model_free")["cases"] if not case["id"].startswith(exempt)]
    assert len(cases) == 19
    for case in cases:
        data = {key.partition(".")[2]: arrays[key] for key in arrays if key.startswith(case["id"] + ".")}
        if case["kind"] == "fuse":
            maps = [data[name][:, case["layers"]] for name in ("question", "general")]
            maps = [steps.reshape(*steps.shape[:2], *case["grid"]) for steps in maps]
            grid = fuse(*maps, case["lambda"], {"all": "full", "first": "start"}[case["steps"]])
            score = enlarge_map(grid, (0, 0, *case["image_size"]), case["image_size"])
            assert np.abs(score - data["score"]).max() <= 1e-5 * data["score"].max(), case["id"]
        else:
            mask = select_regions(data["score"], case["p"], case["min_regions"], "minimum")
            assert (mask == data["mask"]).all(), case["id"]
            assert list(bounding_box(mask)) == case["bbox"]
            assert np.array_equal(magnify(Image.fromarray(data["image"]), mask), data["refined"]), case["id"]


def test_absent_layers_are_an_error():
    with pytest.raises(InputError, match="layer 25 is beyond"):
        Carve((20, 25)).check(Shape("llava", 24, 4))


def steering_job(case, prompts):
    name = {"greedy": "baseline", "adaiat": "adaiat_released", "hgai_original": "hgai", "pai_cfg": "pai_guided"}
    overrides = ["protocol=adaiat", "max_new_tokens=24", f"method={name.get(case['method'], case['method'])}"]
    overrides += {
        "adaiat": [f"method.stats='{oracle_cases.FOLDER}/methods/steering/tiny-llava-stats.pt'"],
        "hgai_original": ["method.layers=[5,18]"],
        "pai_cfg": ["method.alpha=0.5"],
    }.get(case["method"], [])
    overrides += ["protocol.fit=crop"] if case["preprocess"] == "crop" else []
    method, question = oracle_cases.job(case, *overrides, task="caption", text="")
    if case["prompt"] == "pai":
        text = "Please help me describe the image in detail."
        template = prompts["pai"]["text"].replace("<image>", "{images}").replace(text, "{text}")
        question = replace(question, text=text, style=replace(question.style, system=None, template=template))
    return None if case["method"] == "greedy" else method, question


def test_steering():
    data, model = oracle_cases.read("steering/llava"), oracle_cases.model("tiny-llava")
    jobs, tracks = [], []
    for case in data["cases"]:
        edit, question = steering_job(case, data["prompts"])
        tracks.append(sorted({token for step in case["top5_ids"] for token in step if token is not None}))
        jobs.append((raw(edit=edit, track=tuple(tracks[-1])), question))
    assert len(jobs) == 73
    for case, track, result in zip(data["cases"], tracks, run(model, jobs), strict=True):
        assert result.token_ids == case["generated_ids"], case["id"]
        for ours, tokens, logits in zip(result.logits, case["top5_ids"], case["top5_logits"], strict=True):
            expected = {token: logit for token, logit in zip(tokens, logits, strict=True) if token is not None}
            found = [ours[track.index(token)] for token in expected]
            np.testing.assert_allclose(found, list(expected.values()), atol=1e-3, rtol=0, err_msg=case["id"])
            assert len(expected) == 5 or np.isfinite(ours).sum() == len(expected)


@dataclass(frozen=True, eq=False)
class GateSpy(AdaIat):
    digits: list = field(default_factory=list)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def attend(self, scores, keys, layer):
        weights = super().attend(scores, keys, layer)
        self.digits.append(str(int(not weights.equal(scores.softmax(-1)))))
        return weights


@pytest.mark.slow
def test_adaiat_gates():
    data = oracle_cases.read("steering/llava")
    cases = [case for case in data["cases"] if case["method"] == "adaiat"]
    jobs = [steering_job(case, data["prompts"]) for case in cases]
    spies = [GateSpy(edit.layers, edit.alpha, edit.beta, edit.stats, edit.gain) for edit, _ in jobs]
    run(oracle_cases.model("tiny-llava"), [(spy, question) for spy, (_, question) in zip(spies, jobs, strict=True)])
    assert ["".join(spy.digits) for spy in spies] == ["0" * 13 + "".join(case["gate_fired"]) for case in cases]


@pytest.mark.slow
@pytest.mark.parametrize("checkpoint", MODELS)
def test_vicrop(checkpoint):
    cases = [case for case in oracle_cases.read("vicrop/vicrop")["cases"] if case.get("checkpoint") == checkpoint]
    maps = np.load(oracle_cases.FOLDER / "methods/vicrop/maps.npz")
    settings = ["protocol=carve", "max_new_tokens=20"]
    if "qwen" in checkpoint:
        settings.append("protocol.repetition_penalty=1.05")
    model = oracle_cases.model(checkpoint)
    answers = run(model, [oracle_cases.job(case, f"method=vicrop_{case['method']}", *settings) for case in cases])
    originals = run(model, [oracle_cases.job(case, *settings) for case in cases])
    assert len(cases) in (4, 12)
    for case, answer, original in zip(cases, answers, originals, strict=True):
        assert np.abs(answer.focus.grid - maps[case["id"]]).max() <= 1e-3 * maps[case["id"]].max(), case["id"]
        assert list(answer.box) == case["bbox"], case["id"]
        assert answer.token_ids == case["final_pass"]["generated_ids"], case["id"]
        assert original.token_ids == case["original_pass"]["generated_ids"], case["id"]


def test_vicrop_boxes():
    maps = np.load(oracle_cases.FOLDER / "methods/vicrop/maps.npz")
    cases = [case for case in oracle_cases.read("vicrop/vicrop")["cases"] if case["method"] == "box_only"]
    boxes = [choose_box(maps[c["id"]], (0, 0, *c["image_size"]), c["image_size"], c["base"]) for c in cases]
    assert len(cases) == 6
    assert [list(box) for box in boxes] == [case["bbox"] for case in cases]
