import json
import shutil
import subprocess
import sys

import pytest
from benchmark_servers import json_lines, swatch, totals, zipped
from hypothesis import example, given
from hypothesis import strategies as st

from foveate.benchmarks.base import Sample
from foveate.benchmarks.chair import Chair
from foveate.benchmarks.formats.predictions import read_predictions
from foveate.benchmarks.scoring.chair_words import ChairVocabulary
from foveate.benchmarks.sources import coco_truth
from foveate.errors import InputError


def ids(benchmark):
    return [int(sample.id) for sample in benchmark.samples()]


def pairs(mentions):
    return [[mention.word, mention.category] for mention in mentions]


@pytest.fixture(scope="module")
def chair(synonyms):
    return Chair(truth=synonyms.with_name("ground_truth.json"), vocabulary=synonyms)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["greedy", "pai", "adaiat"])
def test_released_captions_match_mention_for_mention(shared, chair, method):
    oracle, samples = shared / "oracles/chair", chair.samples()
    captions = read_predictions(oracle / f"captions/{method}.jsonl", chair, samples).by_id
    judged = chair.judge(samples, [captions[sample.id] for sample in samples], "official")
    assert {
        int(sample.id): (pairs(j.mentions), pairs(m for m in j.mentions if m.hallucinated))
        for sample, j in zip(samples, judged, strict=True)
    } == {r["image_id"]: (r["mentions"], r["hallucinated"]) for r in json_lines(oracle / f"expected/{method}.jsonl")}
    table = json.loads((oracle / "expected/table.json").read_text())[method]
    expected = {name: 100 * table[name] for name in ("chair_s", "chair_i", "precision", "recall", "f1")}
    expected |= {"distinct_1": table["distinct_1"], "distinct_2": table["distinct_2"], "length": table["mean_length"]}
    metrics = chair.metrics(totals(judged))
    assert 0.9 * metrics["chair_s"] < metrics.pop("chair_s_mended") < metrics["chair_s"]
    assert 0.9 * metrics["chair_i"] < metrics.pop("chair_i_mended") < metrics["chair_i"]
    assert metrics == pytest.approx(expected, abs=1e-9)


def test_edge_cases(shared, chair):
    for case in json_lines(shared / "oracles/chair/edge_cases.jsonl"):
        (judged,) = chair.judge([Sample("1", None, "", "caption")], [case["caption"]], "standard")
        assert pairs(judged.mentions) == case["mentions"]
        for name in ("distinct_1", "distinct_2"):
            assert judged.counts[name] == pytest.approx(case[name], abs=1e-9)


@pytest.mark.slow
@given(st.text("\"'`İß.,;()-* \ncannot") | st.text())
@example('İİ "hot" \'\'x\'\' ``y`` """ cannot')
def test_spans_point_into_the_caption_as_generated(chair, noise):
    caption = f"{noise} and two Teddy  Bears"
    last = chair.mentions(caption)[-1]
    assert (caption[last.start : last.end], last.category) == ("Teddy  Bears", "teddy bear")


def test_truth_from_annotations_equals_the_authors_and_is_cached(shared, synonyms, site, tmp_path, monkeypatch):
    source = shared / "data/coco_annotated"
    shutil.copytree(source / "annotations", tmp_path / "annotations", copy_function=shutil.copyfile)
    built = Chair(path=tmp_path, vocabulary=synonyms).samples()
    assert {s.id: list(s.answers) for s in built} == json.loads((source / "ground_truth.json").read_text())
    assert ids(Chair(path=tmp_path / "annotations", vocabulary=synonyms, count=2)) == [25560, 41888]
    with monkeypatch.context() as patch:
        patch.delattr(coco_truth, "_open")
        assert Chair(path=tmp_path, vocabulary=synonyms).samples() == built
    edited = {"annotations": [{"id": 1, "image_id": 25560, "caption": "A zebra."}]}
    (tmp_path / "annotations/captions_val2014.json").write_text(json.dumps(edited))
    assert "zebra" in Chair(path=tmp_path, vocabulary=synonyms).samples()[0].answers


def test_any_default_set_but_adaiats_is_announced(shared, synonyms, caplog):
    coco = shared / "data/coco"
    adaiat = Chair(truth=synonyms.with_name("ground_truth.json"), vocabulary=synonyms)
    assert ids(adaiat) == [int(line) for line in (coco / "adaiat_500_ids.txt").read_text().split()]
    assert len(ids(Chair(root=shared / "data", vocabulary=synonyms, ids=coco / "chair_ids.txt"))) == 54
    assert not caplog.text
    local = {"images": coco / "train2014", "truth": coco / "ground_truth.json", "vocabulary": synonyms}
    assert len(ids(Chair(split="train2014", **local))) == 24
    assert "24 train2014 images" in caplog.text
    with pytest.raises(InputError, match=r"only 24 images .*dataset.count=10000"):
        Chair(split="train2014", count=10000, **local).samples()
    with pytest.raises(InputError, match=r"see dataset\.split"):
        Chair(**local).samples()


def test_a_seeded_sample_ignores_the_order_of_the_file(synonyms, tmp_path):
    def drawn(order, seed):
        (tmp_path / "truth.json").write_text(json.dumps({image: [] for image in order}))
        return ids(Chair(truth=tmp_path / "truth.json", vocabulary=synonyms, count=5, seed=seed))

    assert drawn(range(100), 0) == drawn(reversed(range(100)), 0) != drawn(range(100), 1)


def test_ids_come_in_any_usual_form(chair, tmp_path):
    def listed(value):
        return ids(Chair(truth=chair.truth, vocabulary=chair.vocabulary, ids=value))

    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbf73\r\n\r\nCOCO_val2014_000000000042.jpg\r\n")
    assert listed(str(tmp_path / "ids.txt")) == listed([73, "42"]) == [73, 42]
    assert listed(42) == [42]
    for value, message in [([42, 42], "duplicate ids: 42"), ([42, 1], "lacks: 1"), (["x"], "'x' is not a COCO")]:
        with pytest.raises(InputError, match=message):
            listed(value)


def test_a_vocabulary_or_truth_that_would_misscore_is_refused(synonyms, tmp_path):
    (tmp_path / "words.txt").write_bytes(b"\xef\xbb\xbf" + synonyms.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert ChairVocabulary(tmp_path / "words.txt").digest == ChairVocabulary(synonyms).digest
    (tmp_path / "words.txt").write_text("dog,puppy")
    with pytest.raises(InputError, match="a comma and a space"):
        ChairVocabulary(tmp_path / "words.txt")
    (tmp_path / "truth.json").write_text('{"42": ["Dog"]}')
    with pytest.raises(InputError, match="lacks: Dog"):
        Chair(truth=tmp_path / "truth.json", vocabulary=synonyms).samples()


def test_prepare_fetches_what_a_run_needs(shared, synonyms, site):
    annotations = (shared / "data/coco_annotated/annotations").iterdir()
    site.files = {
        "/synonyms.txt": synonyms.read_bytes(),
        "/annotations/annotations_trainval2014.zip": zipped(
            {f"annotations/{f.name}": f.read_bytes() for f in annotations}
        ),
        "/val2014/COCO_val2014_000000025560.jpg": swatch(1),
    }
    assert len(Chair(count=1).missing()) == 3
    with pytest.raises(InputError, match="vocabulary: run `foveate prepare dataset=chair`"):
        Chair(count=1).check()
    assert not site.requests
    Chair(count=1).prepare()
    assert Chair(count=1).missing() == []
    assert Chair(count=1).samples()[0].image.read() == swatch(1)
    assert sorted(path for path, _ in site.requests) == sorted(site.files)
    with pytest.raises(InputError, match=r"12 val2014 images.* not AdaIAT's 500"):
        Chair().samples()


@pytest.mark.slow
def test_nltk_data_is_demanded_then_fetched(shared, site):
    data = shared / "nltk_data"
    site.files["/corpora/wordnet.zip"] = (data / "corpora/wordnet.zip").read_bytes()
    for package in ("tokenizers/punkt_tab", "taggers/averaged_perceptron_tagger_eng"):
        members = (path for path in (data / package).rglob("*") if path.is_file())
        site.files[f"/{package}.zip"] = zipped(
            {str(f.relative_to((data / package).parent)): f.read_bytes() for f in members}
        )
    program = f"""
import nltk, pytest
from foveate.benchmarks.scoring import english
nltk.data.path.clear()
english.NLTK_SITE = {site.url!r}
with pytest.raises(ValueError, match="foveate prepare dataset=chair"):
    english.english()
english.download_nltk_data()
assert english.english().lemma("mice", "n") == "mouse"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
