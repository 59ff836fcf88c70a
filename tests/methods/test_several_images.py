"""Questions with several images or none, from a file to the model's tokens."""

import io
import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet
import pytest
import torch
from benchmark_servers import json_lines
from cli_runs import PRESETS, Output, foveate, stored
from harness import picture, question, raw, run, toy
from PIL import Image

import foveate as api
from foveate.errors import InputError
from foveate.methods.pai import Pai
from foveate.methods.zoomeye import ZoomEye
from foveate.models.input_format import InputFormat
from foveate.models.marks import lay_out

ORACLES = Path(__file__).parents[1] / "oracles/general"
FIRST, SECOND = picture(1), picture(2, (200, 60))


def inputs_for(model, parts):
    """By transformers alone, from texts and images."""
    content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts]
    text = model.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    images = [part for part in parts if not isinstance(part, str)]
    return model.processor(text=[text], images=[images], return_tensors="pt", **model.processor_options())


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llava", "qwen"])
def test_mmmus_rows_give_the_tokens_of_generate(here, checkpoints, family):
    rows = [row for row in pyarrow.parquet.read_table(ORACLES / "mmmu.parquet").to_pylist() if row["image_2"]]
    chats = {row["id"]: row["chat"] for row in json_lines(ORACLES / "mmmu.rows.jsonl")}
    # lmms-eval swaps this row's images, and loses the text after the repeated mark.
    rest = chats["validation_Computer_Science_8"][-1]["text"]
    mended = [{"image": "image_2"}, {"text": "comes before"}, {"image": "image_1"}]
    chats["validation_Computer_Science_8"] = [*mended, {"text": f". What colour is <image 2>{rest}"}]
    model = [f"model={PRESETS[family]}", f"model.path={checkpoints(family, 4)}"]
    assert foveate("run", *model, "dataset=mmmu", f"data={ORACLES}", "max_new_tokens=6") == 0

    ours = {sample["id"]: sample["token_ids"] for sample in Output().samples}
    assert len(rows) >= 3
    for row in rows:
        parts = [part.get("text") or Image.open(io.BytesIO(row[part["image"]]["bytes"])) for part in chats[row["id"]]]
        inputs = inputs_for(toy(family), parts)
        expected = toy(family).network.generate(**inputs, max_new_tokens=6, do_sample=False)
        assert ours[row["id"]] == expected[0, inputs["input_ids"].shape[1] :].tolist()


def test_where_images_stand():
    assert lay_out("Why? ", [1, 2]) == [0, 1, "Why? "]
    assert lay_out("Is <image 2> like <image 2> or <image 3>?", [1, 2]) == [0, "Is", 1, "like <image 2> or <image 3>?"]
    assert lay_out("<image 2><image 1>", [1, 1, 2]) == [2, 0, 1]


@pytest.mark.parametrize("style", [InputFormat(), InputFormat(template="USER: {images}\n{text} ASSISTANT:")])
def test_a_control_token_beside_a_mark_stays_text(style):
    model = toy("llava")
    views = [model.view(image, style) for image in (FIRST, SECOND)]
    prompt = model.prompt(views, "An <image> <image 2> and <image 1> too", style)
    assert (prompt.ids == model.image_id).sum() == sum(view.tokens for view in views)
    assert prompt.views == (views[1], views[0])


def test_attention_is_watched_on_the_first_image_wherever_it_stands():
    model = toy("qwen")
    asked = question(FIRST, "Is <image 2> like <image 1>?", 1, more_images=(SECOND,))
    (result,) = run(model, [(raw(watch=[1]), asked)])
    inputs = inputs_for(model, ["Is", SECOND, "like", FIRST, "?"])
    before = model.network.config._attn_implementation
    model.network.set_attn_implementation("eager")
    with torch.no_grad():
        weights = model.network(**inputs, output_attentions=True).attentions[1][0, :, -1].mean(0)
    model.network.set_attn_implementation(before)
    on_images = weights[inputs["input_ids"][0] == model.image_id].numpy()
    assert result.window == (0, 0, *FIRST.size)
    np.testing.assert_allclose(result.attention.ravel(), on_images[-result.attention.size :], atol=1e-5)


def test_equal_prompts_that_watch_different_images_do_not_merge():
    texts = ["Is <image 1> like <image 2>?", "Is <image 2> like <image 1>?"]
    jobs = [(raw(watch=[1]), question(FIRST, text, 1, more_images=(FIRST,))) for text in texts]
    earlier, later = run(toy("qwen"), jobs)
    assert not np.allclose(earlier.attention, later.attention)


def test_steering_acts_on_all_images_and_a_crop_follows_the_first():
    model, counted = toy("qwen"), []

    class Counting(Pai):
        def attend(self, scores, keys, layer):
            counted.append(int(keys.image.sum()))
            return super().attend(scores, keys, layer)

    asked = question(FIRST, "Is <image 2> like <image 1>?", 1, more_images=(SECOND,))
    run(model, [(Counting(layers=(1, 1), alpha=0.5), asked)])
    assert counted == [sum(model.view(image, InputFormat()).tokens for image in (FIRST, SECOND))]

    crop = FIRST.crop((0, 0, 60, 60))
    spelled_out = replace(asked, text="Is <image 3> like <image 1><image 2>?", more_images=(crop, SECOND))
    ours, expected = run(model, [(raw(images=[FIRST, crop]), asked), (raw(), spelled_out)])
    np.testing.assert_allclose(ours.token_log_probs, expected.token_log_probs)


def test_zoomeye_searches_the_first_image_alone_and_answers_from_all():
    asked = question(picture(3, (700, 700)), "Is <image 2> like <image 1>?", 1, more_images=(SECOND,))
    plan = ZoomEye(cues=("cup", "dog"))(asked)
    passes = next(plan)
    while passes[0].track:
        assert all(len(each.images) == 1 for each in passes)
        passes = plan.send([SimpleNamespace(logits=[(5, 0)])] * len(passes))
    view, other = passes[0].images
    assert view != asked.image and other is SECOND


@pytest.mark.slow
def test_a_file_with_several_images_and_none(toy_run):
    Path("q.csv").write_text(
        "image_1,image_2,question,answer\n0.png,1.png,Why?,x\n1.png,0.png,Why?,x\n0.png,,Why?,x\n,,Why?,x"
    )
    command = ["run", "-m", *toy_run, "dataset.path=q.csv", "method=baseline,vcd,carve,vicrop_pure_grad"]
    assert foveate(*command) == 0
    assert len(stored()) == 4 * 4
    blind = {sample["method"]: sample for sample in Output().samples if sample["image"] is None}
    assert len({tuple(sample["token_ids"]) for sample in blind.values()}) == 1
    assert [sample["inactive"] for sample in blind.values()] == [None, *["the question has no image"] * 3]
    assert Path(Output().samples[0]["more_images"][0]).name == "1.png"

    picture(9).save("1.png")
    assert foveate(*command) == 0
    assert len(stored()) == 4 * 4 + 4 * 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"photo": "0.png"}, "no `image` among its fields"),
        ({"image": "0.png", "image_1": "1.png"}, "`image_1` clashes"),
        ({"image": "0.png", "images": ["1.png", "2.png"]}, "`image` clashes"),
        ({"image_1": "0.png", "image_2": None, "question": "Is <image 2> red?"}, "names <image 2>"),
    ],
)
def test_images_that_would_be_lost_are_refused(toy_run, row, message):
    Path("questions.jsonl").write_text(json.dumps({"question": "Why?"} | row))
    assert message in foveate("run", *toy_run)


@pytest.mark.slow
def test_ask_takes_several_images_or_none(toy_run, capsys):
    model = [text for text in toy_run if not text.startswith("dataset")]
    vlm = api.load("llava-1.5-7b", *model[1:])
    text = "Is <image 2> like <image 1>?"
    both, swapped = vlm.ask([["0.png", "1.png"], ["1.png", "0.png"]], text, "carve")
    assert len(both.images) == 2 and both.mask.shape == (90, 120) and swapped.mask.shape == (90, 130)
    assert vlm.ask(None, "Why?", "carve").inactive == "the question has no image"
    with pytest.raises(InputError, match=r"\[\[first, second\]\]"):
        vlm.ask(["0.png", "1.png"], text)

    assert foveate("ask", "0.png", "1.png", text, "method=carve", *model) == 0
    assert len(list(Path("outputs/ask").glob("0-carve-*.png"))) == 1
    assert foveate("ask", "Why?", *model) == 0
    assert "zoom could not act: the question has no image" in capsys.readouterr().out
    assert foveate("ask", "0.png", "x=?", "method=baseline", *model) == 0
    assert "the question is missing" in foveate("ask", "0.png")
