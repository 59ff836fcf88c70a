import io
import json
import pickle
import shutil
import subprocess
import sys
import tarfile
from collections import Counter
from dataclasses import replace
from importlib.resources import files
from itertools import groupby

import pytest
from benchmark_servers import json_lines, parquet, score, swatch, totals
from hydra.utils import instantiate
from omegaconf import OmegaConf

from foveate.benchmarks.aokvqa import Aokvqa
from foveate.benchmarks.pope import SPLITS, Pope
from foveate.benchmarks.textvqa import Textvqa
from foveate.benchmarks.vstar import Vstar
from foveate.errors import InputError
from foveate.files import cache_dir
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
    samples = benchmark(path=shared / "data" / benchmark().layout.folder / "full").samples()
    assert Counter(sample.split for sample in samples) == splits
    assert len(samples) == benchmark().layout.questions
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
        ("pope", {"path": 2024}, "2024"),
        ("pope", {"images": "nowhere", "path": "."}, "dataset.images: .*nowhere is not a folder"),
        ("pope", {"images": "."}, "needs dataset.path"),
        ("pope", {"splits": ["hard"]}, "dataset.splits=hard is not one of"),
        ("pope", {"source": "vg"}, "dataset.source=vg is not one of"),
        ("mme", {"tasks": ["colour"]}, "dataset.tasks=colour is not one of"),
        ("amber", {"part": "all"}, "dataset.part=all is not one of"),
        ("hrbench", {"size": 4}, "dataset.size=4 is not one of"),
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
        rows = json.loads((full / Aokvqa().layout.file).read_text())
        for row in rows:
            del row["split"]
            row.update(image=image(row.pop("image_id")), direct_answers=repr(row["direct_answers"]))
        return rows
    if name == "vstar":
        return [row | {"image": image(row["image"])} for row in json_lines(full / Vstar.layout.file)]
    rows = json.loads((full / Textvqa.layout.file).read_text())["data"]
    return [row | {"image": image(row["image_id"]), "ocr_tokens": ["STOP"]} for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pope", "aokvqa", "vstar", "textvqa"])
def test_the_hub_copy_equals_the_official_files_and_then_works_offline(shared, site, name):
    hub = {"hub": ["HuggingFaceM4/A-OKVQA"]} if name == "aokvqa" else {}
    benchmark, rows = configured(name, **hub), hub_rows(shared, name)
    prefix = benchmark.layout.hub_files.removesuffix("*")
    shards = {f"{prefix}0.parquet": parquet(rows[:100]), f"{prefix}1.parquet": parquet(rows[100:])}
    site.add_dataset(benchmark.hub[-1], shards | {"data/train-0.parquet": b"not needed"})
    assert benchmark.missing() and not site.requests
    benchmark.prepare()
    assert not any("train" in path for path, _ in site.requests)

    site.requests.clear()
    offline, local = configured(name, **hub), type(benchmark)(path=shared / "data" / benchmark.layout.folder / "full")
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


@pytest.mark.slow
def test_imports_are_light_and_unpacking_needs_no_torch(shared, site, monkeypatch):
    site.add_dataset("lab/vstar", {"data/test-0.parquet": parquet(hub_rows(shared, "vstar"))})
    monkeypatch.setenv("HF_ENDPOINT", site.url)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    program = """
import sys
from foveate.benchmarks import amber, aokvqa, chair, custom, hrbench, mme, pope, textvqa, vstar
from foveate.benchmarks.formats import predictions
assert not {"torch", "nltk", "pyarrow", "openpyxl", "pandas", "pycocotools", "hydra"} & set(sys.modules)
assert len(vstar.Vstar(hub="lab/vstar").samples()) == 191 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_aokvqa_defaults_to_the_official_files_and_cocos_images(site):
    def serve(count):
        question = {"image_id": 7, "question": "What?", "direct_answers": ["cat"] * 10}
        text = json.dumps([question | {"question_id": f"q{number}"} for number in range(count)]).encode()
        buffer, member = io.BytesIO(), tarfile.TarInfo("aokvqa_v1p0_val.json")
        member.size = len(text)
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            archive.addfile(member, io.BytesIO(text))
        site.files["/aokvqa_v1p0.tar.gz"] = buffer.getvalue()

    site.files["/aokvqa_v1p0.tar.gz"] = b"not an archive"
    with pytest.raises(InputError, match="damaged"):
        configured("aokvqa").samples()
    serve(1144)
    with pytest.raises(InputError, match="1,144 questions, not 1,145"):
        configured("aokvqa").samples()
    shutil.rmtree(cache_dir())
    serve(1145)
    site.files["/val2017/000000000007.jpg"] = swatch(7)
    assert len(configured("aokvqa").missing()) == 2
    configured("aokvqa").prepare()
    assert configured("aokvqa").samples()[0].image.read() == swatch(7)
    assert configured("aokvqa").missing() == []


def serve_pope(shared, site, source):
    benchmark = configured("pope", source=source)
    for each in benchmark.layout.downloads:
        site.files[each.url.removeprefix(site.url)] = (
            shared / "data" / benchmark.layout.folder / "full" / each.name
        ).read_bytes()
    return benchmark


@pytest.mark.parametrize("source", ["aokvqa", "gqa"])
def test_popes_other_sources_are_downloaded_by_checksum(shared, site, source):
    benchmark = serve_pope(shared, site, source)
    assert benchmark.missing()
    samples = benchmark.samples()
    assert Counter(sample.split for sample in samples) == dict.fromkeys(SPLITS, 3000)
    assert len({sample.image for sample in samples}) == 500
    shutil.rmtree(cache_dir())
    site.files = {path: data + b" " for path, data in site.files.items()}
    with pytest.raises(InputError, match="SHA-256"):
        configured("pope", source=source).samples()


def test_gqas_images_are_asked_for(shared, site):
    benchmark = serve_pope(shared, site, "gqa")
    with pytest.raises(InputError, match=r"gqa/images\.zip"):
        benchmark.fetch_images(benchmark.samples())


@pytest.mark.slow
def test_repope_has_popes_own_images_and_is_scored_without_them(shared, site):
    repope = serve_pope(shared, site, "repope")
    assert len(repope.without_images().samples()) == 8185
    site.add_dataset("lmms-lab/POPE", {"data/test-0.parquet": parquet(hub_rows(shared, "pope"))})
    original = {sample.id: sample for sample in configured("pope").samples()}
    samples = repope.samples()
    assert all((each.image, each.question) == (original[each.id].image, original[each.id].question) for each in samples)
    assert sum(sample.answers != original[sample.id].answers for sample in samples) == 144 + 178 + 172


@pytest.mark.parametrize(("source", "count"), [("aokvqa", 54), ("gqa", 36), ("repope", 349)])
def test_the_data_folder_serves_popes_other_sources(shared, site, source, count):
    benchmark = configured("pope", str(shared / "data"), source=source)
    benchmark.prepare()
    assert (len(benchmark.samples()), site.requests) == (count, [])


def test_one_sources_files_are_not_taken_for_anothers(tmp_path):
    (tmp_path / "gqa_pope_random.json").write_text("[]")
    with pytest.raises(InputError, match=r"set dataset\.source=gqa"):
        Pope(path=tmp_path, splits="random").samples()
    with pytest.raises(InputError, match=r"no gqa_pope_seem_popular\.json"):
        Pope(path=tmp_path, source="gqa").samples()
