import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from foveate.benchmarks.base import Judgement, Sample
from foveate.benchmarks.custom import Custom
from foveate.benchmarks.scoring.targets import target_metrics, with_target_counts
from foveate.benchmarks.vstar import Vstar
from foveate.errors import InputError
from foveate.focus import Focus
from foveate.images import ImageFile
from foveate.records import Record


@pytest.fixture
def photo(here):
    """200 by 100 pixels once it is upright, but stored on its side."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (100, 200)).save("photo.jpg", exif=exif)
    return ImageFile(here / "photo.jpg")


def measure(photo, target, **record):
    sample = Sample("1", photo, "What?", target=target)
    return target_metrics(with_target_counts(Judgement({}), sample, Record("", **record)).counts)


@pytest.mark.parametrize(
    ("target", "kept"),
    [
        ([(110, 10, 120, 20)], 100),
        ([(99, 10, 109, 20)], 100),  # nine tenths survive
        ([(98, 10, 108, 20)], 0),
        ([(190, -5, 230, 20)], 100),  # what lies past the image's edge does not count
        ([(110, 10, 120, 20), (10, 10, 20, 20)], 0),
    ],
)
def test_a_target_is_kept_if_nine_tenths_of_each_box_survive(photo, target, kept):
    assert measure(photo, target, box=(100, 0, 200, 50)) == {"target_kept": kept, "magnification": 2}


def test_a_target_inside_the_box_but_under_the_mask_is_lost(photo):
    focus = Focus(np.array([[1.0, 0, 0, 1]]), (0, 0, 200, 100), p=0.5, k=2, smooth=False).to_json()
    assert measure(photo, [(90, 10, 110, 20)], box=(0, 0, 200, 100), focus=focus)["target_kept"] == 0
    assert measure(photo, [(10, 10, 30, 20)], box=(0, 0, 200, 100), focus=focus)["target_kept"] == 100


def test_a_target_between_the_regions_that_were_shown_is_lost(photo):
    record = {"box": (0, 0, 50, 10), "extra": {"shown_regions": [[0, 0, 10, 10], [40, 0, 50, 10]]}}
    assert measure(photo, ((20, 0, 30, 10),), **record)["target_kept"] == 0
    assert measure(photo, ((42, 2, 48, 8),), **record)["target_kept"] == 100


def test_nothing_is_measured_without_a_crop_or_a_target(photo):
    assert measure(photo, [(10, 10, 20, 20)]) == measure(photo, [], box=(0, 0, 50, 50)) == {}
    with pytest.raises(InputError, match="outside its 200x100 image"):
        measure(photo, [(10, 150, 20, 160)], box=(0, 0, 50, 50))


def read_target(here, value):
    (here / "data.jsonl").write_text(json.dumps({"image": "a.jpg", "question": "What?", "target": value}))
    return Custom(path="data.jsonl").samples()[0].target


@pytest.mark.parametrize("value", [[1, 2, 30.2, 40], [[1, 2, 30, 40]], "[1, 2, 30, 40]", "(1,2,30,40)", "1 2 30 40"])
def test_a_box_is_read_as_people_write_it(here, value):
    assert read_target(here, value) == ((1, 2, 30, 40),)


@pytest.mark.parametrize("value", ["dog", [1, 2, 30], [50, 50, 20, 20], [0.1, 0.2, 0.6, 0.9], "1 2 inf 40"])
def test_an_unclear_box_is_refused(here, value):
    with pytest.raises(InputError, match=r"line 1: `target` must be a box in pixels"):
        read_target(here, value)


def test_vstar_has_its_boxes(shared):
    targets = {sample.image.path.stem: sample.target for sample in Vstar(root=shared / "data").samples()}
    assert targets["sa_717"] == ((615, 634, 615 + 61, 634 + 58),)
    assert all(targets.values())
