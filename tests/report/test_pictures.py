from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageColor
from report_sweeps import blob, cell, questions, sweep

from foveate.focus import bounding_box, magnify
from foveate.report.render.pictures import TARGET, draw_focus, panels
from foveate.report.write import write_report

pytestmark = pytest.mark.usefixtures("without_plots")


def gradient(size):
    y, x = np.mgrid[: size[1], : size[0]]
    return Image.fromarray(np.dstack([255 * x / size[0], 255 * y / size[1], 0 * x + 200]).astype(np.uint8))


@pytest.mark.parametrize("size", [(640, 480), (2400, 900)])
def test_the_refined_panel_is_what_the_model_saw(size):
    image, focus = gradient(size), blob(size)
    drawn = panels(image, focus, bounding_box(focus.mask(size)))
    seen = magnify(image, focus.mask(size)).resize(drawn["Refined"].size)
    assert np.abs(np.asarray(seen, float) - np.asarray(drawn["Refined"])).mean() < 2


def test_attention_is_brightest_where_the_map_peaks():
    heat = np.asarray(panels(Image.new("RGB", (640, 480), "grey"), blob(), None, (240, 240))["Attention"].convert("L"))
    assert np.argwhere(heat == heat.max()).mean(axis=0) == pytest.approx((8.5 * 7.5, 7.5 * 10), abs=2)


@pytest.mark.parametrize("size", [(640, 480), (1, 1), (3000, 2)])
@pytest.mark.parametrize(
    ("change", "boxed", "titles"),
    [
        (None, False, "Image"),
        (None, True, "Image Crop"),
        ({"p": None}, True, "Image Attention Crop"),
        ({"grid": np.zeros((2, 2))}, False, "Image Attention Mask Refined"),
    ],
)
def test_only_the_steps_that_a_method_took_are_drawn(size, change, boxed, titles):
    focus, box = change and replace(blob(size), **change), (0, 0, 1, 1) if boxed else None
    assert list(panels(gradient(size), focus, box)) == titles.split()
    plain, captioned = (draw_focus(gradient(size), focus, box, caption) for caption in ("", "word " * 5000))
    assert plain.height < captioned.height < plain.height + 300


def test_pictures_are_saved_on_request_and_replace_earlier_ones(tmp_path):
    paths = [tmp_path / f"{name}.png" for name in "abc"]
    gradient((64, 48)).save(paths[0])
    gradient((64, 48)).save(paths[1])
    paths[2].write_text("not an image")
    for wanted, saved in ((3, 2), (1, 1), (0, 0)):
        write_report(sweep(cell("../carve", [True] * 3, samples=questions(3, images=paths), pictures=wanted)), tmp_path)
        assert len(list(tmp_path.glob("pictures/*.png"))) == saved


def test_a_target_is_outlined_in_dashes_and_not_covered():
    drawn = panels(Image.new("RGB", (2000, 1000)), None, None, (200, 100), target=[(1000, 500, 1400, 520)])["Image"]
    outline = (np.asarray(drawn) == ImageColor.getrgb(TARGET)).all(axis=2)
    ys, xs = outline.nonzero()
    assert (xs.min(), ys.min(), xs.max(), ys.max()) == pytest.approx((95, 45, 144, 56), abs=1)
    assert not outline[50:52, 100:140].any()
    assert 0.4 < outline[46, 97:142].mean() < 0.8
