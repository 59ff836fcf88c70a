import io
import json
import pickle
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from importlib.resources import files
from itertools import groupby

import pytest
from benchmark_servers import json_lines, score, swatch, totals
from hydra.utils import instantiate
from omegaconf import OmegaConf

from foveate.benchmarks.aokvqa import Aokvqa
from foveate.benchmarks.pope import SPLITS, Pope
from foveate.benchmarks.textvqa import Textvqa
from foveate.benchmarks.vstar import Vstar
from foveate.errors import InputError
from foveate.images import load_image


def configured(name, data=None, **overrides):
    dataset = OmegaConf.create((files("foveate") / f"conf/dataset/{name}.yaml").read_text())
    config = OmegaConf.to_container(OmegaConf.create({"data": data, "dataset": dataset}), resolve=True)["dataset"]
    assert config.pop("name") == name
    return instantiate(config | overrides, _convert_="all")


@pytest.mark.parametrize(
    ("benchmark", "splits", "images"),
    [
        (Pope, dict.fromkeys(SPLITS, 3000), 500),
        (Aokvqa, {"": 1145}, 1122),
        (Vstar, {"direct_attributes": 115, "relative_position": 76}, 191),
        (Textvqa, {"": 5000}, 3166),
    ],
)
def test_full_files_have_their_official_counts_with_each_image_together(shared, benchmark, splits, images):
    samples = benchmark(path=shared / "data" / benchmark.folder / "full").samples()
    assert Counter(sample.split for sample in samples) == splits
    assert len(samples) == benchmark.count
    assert len(list(groupby(sample.image for sample in samples))) == images


@pytest.mark.parametrize(("name", "count"), [("pope", 378), ("aokvqa", 30), ("vstar", 5), ("textvqa", 2)])
def test_one_data_folder_serves_every_benchmark(shared, site, name, count):
    benchmark = configured(name, str(shared / "data"))
    benchmark.prepare()
    samples = pickle.loads(pickle.dumps(benchmark.samples()))
    assert (len(samples), benchmark.missing(), site.requests) == (count, [], [])
    assert load_image(samples[0].image).mode == "RGB"


def test_vstar_questions_lose_their_options_and_instruction(shared):
    samples = Vstar(path=shared / "data/vstar_bench/full").samples()
    assert samples[0].question == "What is the material of the glove?"
    assert samples[0].options == ("rubber", "cotton", "kevlar", "leather")
    assert Counter(len(sample.options) for sample in samples) == {2: 84, 4: 107}
    assert Counter(sample.answers[0] for sample in samples) == {"A": 71, "B": 70, "C": 27, "D": 23}


def test_aokvqa_scorers_differ_as_documented(shared):
    direct, choice = (Aokvqa(path=shared / "data/aokvqa/full", mode=mode) for mode in ("direct", "choice"))
    right = [sample.options["ABCD".index(sample.answers[0])] for sample in choice.samples()]
    assert score(choice, right) == {"accuracy": 100}
    verbatim = sum(min(1, 0.3 * s.answers.count(text)) for s, text in zip(direct.samples(), right, strict=True))
    assert round(100 * verbatim / 1145, 1) == 73.1
    # Normalising adds matches to two questions ("none" and "zero", "post-its" and "post its"), worth 1 in all.
    assert score(direct, right, "vicrop")["accuracy"] == pytest.approx(100 * (verbatim + 1) / 1145, abs=1e-9)
    assert totals(direct.judge(direct.samples(), right, "official"))["questions"] == 1075


def test_pope_takes_some_splits_or_one_file(shared):
    assert {s.split for s in Pope(root=shared / "data", splits="popular").samples()} == {"popular"}
    old = Pope(path=shared / "data/pope/old_2910/coco_pope_random.json").samples()
    assert (len(old), old[0].id) == (2910, "random/1")


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("pope", {"path": 2024}, "cannot read .*2024"),
        ("pope", {"images": "nowhere", "path": "."}, "dataset.images: .*nowhere is not a folder"),
        ("pope", {"images": "."}, "needs dataset.path"),
        ("pope", {"splits": ["hard"]}, "dataset.splits=hard is not one of"),
        ("aokvqa", {"mode": "mc"}, "dataset.mode=mc is not one of"),
        ("chair", {"count": "all"}, "dataset.count=all"),
        ("chair", {"ids": [42], "count": 1}, "neither dataset.count"),
        ("custom", {}, "needs dataset.path"),
    ],
)
def test_bad_settings_are_named(site, name, overrides, message):
    with pytest.raises(Exception, match=message) as caught:
        configured(name, **overrides).samples()
    assert InputError in (type(caught.value), type(caught.value.__cause__))


def test_scoring_needs_no_image_folder_but_a_run_does(shared):
    benchmark = Textvqa(path=shared / "data/textvqa/first100")
    samples = benchmark.samples()
    with pytest.raises(InputError, match=r"no image folder .*train_images"):
        benchmark.fetch_images(samples)


def test_only_the_coco_images_needed_are_fetched_and_an_absent_one_fails_alone(shared, site):
    benchmark = Pope(path=shared / "data/pope")
    first, second = benchmark.samples()[:36:18]
    site.files["/val2014/COCO_val2014_000000429109.jpg"] = swatch(7)
    assert benchmark.missing() == [f"21 images from {site.url}/val2014"]
    benchmark.fetch_images([first, first, second])
    assert (len(site.requests), first.image.read()) == (2, swatch(7))
    with pytest.raises(InputError, match="cannot read image"):
        second.image.read()
    with pytest.raises(InputError, match=r"images missing .*: 20"):
        benchmark.prepare()
    site.errors = [503] * 9
    with pytest.raises(InputError, match="foveate prepare dataset=pope"):
        benchmark.fetch_images([second])


def parquet(rows):
    """As the hub stores it: the image column is a struct that `datasets` would decode."""
    import datasets

    buffer = io.BytesIO()
    datasets.Dataset.from_list(rows).cast_column("image", datasets.Image()).to_parquet(buffer)
    return buffer.getvalue()


def hub_rows(shared, name):
    """The full files with the hub's columns and quirks. Images are told apart by their bytes alone."""
    full = shared / "data" / {"vstar": "vstar_bench"}.get(name, name) / "full"

    def image(key):
        return {"bytes": swatch(0) + str(key).encode(), "path": None}

    if name == "pope":
        return [
            {
                "id": str(3000 * SPLITS.index(split) + row["question_id"]),
                "question_id": str(row["question_id"]),
                "question": row["text"].replace("image", "imange") if " an " in row["text"] else row["text"],
                "answer": row["label"],
                "image_source": row["image"].removesuffix(".jpg"),
                "image": image(row["image"]),
                "category": split,
            }
            for split in SPLITS
            for row in json_lines(full / f"coco_pope_{split}.json")
        ]
    if name == "aokvqa":
        rows = json.loads((full / Aokvqa.file).read_text())
        for row in rows:
            del row["split"]
            row.update(image=image(row.pop("image_id")), direct_answers=repr(row["direct_answers"]))
        return rows
    if name == "vstar":
        return [row | {"image": image(row["image"])} for row in json_lines(full / Vstar.file)]
    rows = json.loads((full / Textvqa.file).read_text())["data"]
    return [row | {"image": image(row["image_id"]), "ocr_tokens": ["STOP"]} for row in rows]


@pytest.mark.parametrize("name", ["pope", "aokvqa", "vstar", "textvqa"])
def test_the_hub_copy_equals_the_official_files_and_then_works_offline(shared, site, name):
    benchmark, rows = configured(name), hub_rows(shared, name)
    prefix = benchmark.hub_files.removesuffix("*")
    shards = {f"{prefix}0.parquet": parquet(rows[:100]), f"{prefix}1.parquet": parquet(rows[100:])}
    site.add_dataset(benchmark.hub[-1], shards | {"data/train-0.parquet": b"not needed"})
    assert benchmark.missing() and not site.requests
    benchmark.prepare()
    assert not any("train" in path for path, _ in site.requests)

    site.requests.clear()
    offline, local = configured(name), type(benchmark)(path=shared / "data" / benchmark.folder / "full")
    samples = offline.samples()
    assert [replace(s, image=None) for s in samples] == [replace(s, image=None) for s in local.samples()]
    assert len({s.image for s in samples}) == len({s.image for s in local.samples()})
    assert samples[0].image.read() == rows[0]["image"]["bytes"]
    replies = [sample.answers[0] for sample in samples]
    assert score(offline, replies, "official") == score(local, replies, "official")
    assert (offline.missing(), site.requests) == ([], [])


def test_a_hub_copy_that_is_absent_or_short_is_refused(shared, site):
    with pytest.raises(InputError, match="foveate prepare dataset=vstar"):
        Vstar(hub="lab/vstar").samples()
    site.add_dataset("lab/vstar", {"data/test-0.parquet": parquet(hub_rows(shared, "vstar")[1:])})
    with pytest.raises(InputError, match="190 questions, not 191"):
        Vstar(hub="lab/vstar").samples()
    assert Vstar(hub="lab/vstar").missing()


def test_imports_are_light_and_unpacking_needs_no_torch(shared, site, monkeypatch):
    site.add_dataset("lab/vstar", {"data/test-0.parquet": parquet(hub_rows(shared, "vstar"))})
    monkeypatch.setenv("HF_ENDPOINT", site.url)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    program = """
import sys
from foveate.benchmarks import aokvqa, chair, custom, pope, textvqa, vstar
from foveate.benchmarks.formats import predictions
assert not {"torch", "nltk", "datasets", "pandas", "pycocotools", "hydra"} & set(sys.modules)
assert len(vstar.Vstar(hub="lab/vstar").samples()) == 191 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
