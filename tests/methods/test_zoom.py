"""Zoom's rules, against a scripted model that looks at a red dot, and its running on every family."""

from types import SimpleNamespace

import numpy as np
import pytest
from harness import counting, picture, question, run, toy
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from foveate.errors import InputError
from foveate.focus import Focus, square_at_peak
from foveate.methods.zoom import Zoom
from foveate.models.checkpoint.description import Shape

DOT = (930, 180)


def scene():
    image = Image.new("RGB", (1200, 750))
    ImageDraw.Draw(image).circle(DOT, 12, "red")
    return image


def scripted(method, replies, looker="answer", cells=8):
    """The answer, and the last pass's images. Each view gets the next reply: a text and its log-probability."""
    plan, replies = method(question(scene())), list(replies)
    passes = next(plan)
    while len(passes) == 2:
        view = passes[0].images[0]
        red = np.asarray(view.getchannel("R").convert("F").resize((cells, cells), Image.Resampling.BOX))
        answer, words = (np.ones((4, len(asked.watch), cells, cells), np.float32) for asked in passes)
        on_dot = cells**2 * red / red.sum()
        if looker == "answer":
            answer += on_dot
        else:
            words[2, -1] += on_dot
        text, log_prob = replies.pop(0)
        shared = {"window": (0, 0, *view.size), "text": text, "token_log_probs": np.array([log_prob])}
        passes = plan.send([SimpleNamespace(attention=maps, **shared) for maps in (answer, words)])
    assert not replies
    with pytest.raises(StopIteration) as stop:
        plan.send([SimpleNamespace(text="final", token_ids=[1], idle=())])
    return stop.value.value, passes[0].images


def side_around_dot(box):
    left, top, right, bottom = box
    assert right - left == bottom - top
    assert np.abs(np.subtract(DOT, [(left + right) / 2, (top + bottom) / 2])).max() < (right - left) / 6
    return right - left


@pytest.mark.parametrize("cells", [8, 24, 37])
@pytest.mark.parametrize(
    ("replies", "side"),
    [
        ([("Exit", -1), ("EXIT.", -2)], 379),  # the first crop changes nothing
        ([("no", -1), ("exlt", -2), ("exit", -1), ("exit", -0.5)], 150),
        ([("no", -1), ("exlt", -2), ("exit", -0.1), ("xi", -3)], 239),  # the surest crop, and no fourth one
    ],
)
def test_it_zooms_while_the_answer_changes(replies, side, cells):
    answer, (original, crop) = scripted(Zoom((1, 1), (0, 0)), replies, cells=cells)
    assert side_around_dot(answer.box) == side
    assert (answer.text, original.size) == ("final", (1200, 750))
    assert crop.width * crop.height == pytest.approx(1200 * 750, rel=0.01)


def test_a_word_finds_what_the_answer_ignores_and_the_crop_stays_wide():
    answer, _ = scripted(Zoom((1, 1), (0, 0)), [("no", -1), ("yes", -1)], looker="word")
    assert side_around_dot(answer.box) == 379


def test_one_crop_is_chosen_from_the_whole_image_alone():
    answer, _ = scripted(Zoom((1, 1), (0, 0), crops=1), [("no", -1)])
    assert side_around_dot(answer.box) == 379


@given(st.integers(1, 5000), st.integers(1, 5000), st.floats(0.001, 1), st.integers(0, 63))
def test_a_square_lies_inside_any_image(width, height, side, cell):
    padded = max(width, height)
    focus = Focus(np.eye(64)[cell].reshape(8, 8), (-padded / 2, -padded / 2, padded, padded))
    left, top, right, bottom = square_at_peak(focus, side, (width, height))
    assert 0 <= left < right <= width
    assert 0 <= top < bottom <= height


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llava", "qwen", "janus", "smolvlm", "qwen3.5"])
def test_every_family_encodes_at_most_four_images(family):
    model = toy(family)
    with counting(model) as counts:
        (answer,) = run(model, [(Zoom((2, 3), (0, 1), sharp=0), question(picture(0), "What is <image>?", 3))])
    assert 2 <= counts["images"] <= 4
    assert np.isfinite(answer.focus.grid).all()
    assert answer.token_ids
    assert answer.inactive is None


@pytest.mark.parametrize("setting", [{"side": 0}, {"crops": 0}, {"sharp": "high"}, {"word_layers": [3, 1]}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=f"^{next(iter(setting))}="):
        Zoom(**{"layers": (2, 3), "word_layers": (0, 1)} | setting)


def test_both_windows_must_fit_the_model():
    with pytest.raises(InputError, match="layer 9 is beyond"):
        Zoom((2, 3), (0, 9)).check(Shape("llava", 4, 2))
