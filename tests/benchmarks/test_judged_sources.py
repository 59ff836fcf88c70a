import json

from benchmark_servers import parquet, swatch, zipped

from foveate.benchmarks import openchair
from foveate.benchmarks.mmhal import Mmhal
from foveate.benchmarks.sources.question_set import Download


def test_openchair_from_the_hub(site, monkeypatch):
    rows = [{"image": {"bytes": swatch(shade), "path": None}, "text": f"Shade {shade}."} for shade in (1, 2)]
    site.add_dataset("owner/OpenCHAIR", {"data/test-00000-of-00001.parquet": parquet(rows)})
    monkeypatch.setattr(openchair, "REVISIONS", {2: None})
    samples = openchair.OpenChair(hub="owner/OpenCHAIR", rows=2).samples()
    assert [(sample.id, sample.answers) for sample in samples] == [("0", ("Shade 1.",)), ("1", ("Shade 2.",))]
    assert samples[1].image.read() == swatch(2)


def test_mmhals_images_are_fetched_for_a_run_but_not_for_scoring(site, monkeypatch):
    row = {
        "image_id": "a",
        "image_src": "photos/1.jpg",
        "question": "Who?",
        "gt_answer": "Me.",
        "question_type": "other",
    }
    site.files["/questions"] = json.dumps([row]).encode()
    site.files["/datasets/Shengcao1006/MMHal-Bench/resolve/main/test_data.zip"] = zipped({"images/1.jpg": swatch(1)})
    download = Download(f"{site.url}/questions", Mmhal.layout.file)
    monkeypatch.setattr(Mmhal, "layout", Mmhal.layout._replace(questions=1, downloads=(download,)))
    (sample,) = Mmhal().samples()
    assert len(site.requests) == len(Mmhal().missing()) == 1
    Mmhal().fetch_images([sample])
    assert sample.image.read() == swatch(1) and Mmhal().missing() == []
