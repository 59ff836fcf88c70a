"""CLIP, SAM and YOLO crops, on toy checkpoints of the real classes."""

import pytest
import random_models
import torch
import transformers
from cli_runs import Output, foveate
from harness import picture
from PIL import Image

from foveate.methods.tool_crops import ClipCrop, ToolCrop


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLO_CONFIG_DIR", str(folder))
        yield random_models.save_tools(folder)


@pytest.mark.slow
def test_each_tool_crops_through_the_command_line(tools, toy_run):
    settings = [f"method.{key}={path}" for key, path in tools.items()]
    sweep = ["method=clip_crop,sam_crop,yolo_crop", "method.points_per_side=2", "method.rounds=3", "limit=1"]
    assert foveate("run", "-m", *toy_run, *settings, *sweep) == 0
    boxes = {sample["method"]: sample["box"] for sample in Output().samples}
    assert len(boxes) == 3
    assert all(0 <= left < right <= 120 and 0 <= top < bottom <= 90 for left, top, right, bottom in boxes.values())
    assert boxes["clip_crop"] != [0, 0, 120, 90]
    assert all((sample["box"] == [0, 0, 120, 90]) == bool(sample.get("inactive")) for sample in Output().samples)


def test_yolo_leaves_pillow_alone(tools):
    assert Image.open.__module__ == "PIL.Image"


@pytest.mark.slow
@torch.no_grad()
def test_the_best_box_has_clips_highest_logit(tools):
    image, boxes = picture(3), [(x, y, x + 30, y + 30) for x in range(0, 90, 10) for y in range(0, 60, 10)]
    text = transformers.AutoTokenizer.from_pretrained(tools["clip"])("a dog", return_tensors="pt")
    crops = transformers.CLIPImageProcessor()([image.crop(box) for box in boxes], return_tensors="pt")
    logits = transformers.CLIPModel.from_pretrained(tools["clip"])(**text, **crops).logits_per_image
    tool = ToolCrop(str(tools["clip"]))
    assert tool.best_box(image, boxes, "a dog", "cpu") == boxes[logits.argmax()]
    assert tool.best_box(image, [(5, 5, 5, 9)], "a dog", "cpu") == (0, 0, 120, 90)


def test_clip_trims_a_tenth_twenty_times(monkeypatch):
    monkeypatch.setattr(ToolCrop, "best_box", lambda self, image, boxes, *_: max(boxes, key=lambda box: box[0]))
    width = 1000
    for _ in range(20):
        width -= int(0.1 * width)
    assert ClipCrop("unused").find(picture(0, (1000, 50)), "", "cpu") == (1000 - width, 0, 1000, 50)
