import json
import re
import shutil
from collections import Counter

import pytest
from benchmark_servers import json_lines, totals

from foveate.benchmarks.amber import Amber
from foveate.benchmarks.formats.predictions import read_predictions
from foveate.benchmarks.scoring.amber_words import SIMILAR
from foveate.benchmarks.scoring.english import english
from foveate.config.compose import compose
from foveate.errors import InputError

COUNTERS = {
    "mentions": "mentions",
    "hallucinated": "hallucinated_mentions",
    "covered": "present_objects_named",
    "truths": "present_objects",
    "targets_hit": "tempting_objects_named",
    "targets": "tempting_objects",
}


@pytest.fixture(scope="module")
def amber(shared, nltk_data):
    return Amber(root=shared / "data")


def judged(amber, path):
    replies = read_predictions(path, amber, amber.samples()).by_id
    samples = [sample for sample in amber.samples() if sample.id in replies]
    return samples, amber.judge(samples, [replies[sample.id] for sample in samples], "official")


def printed(path):
    return [float(number) for number in re.findall(r"\d+\.\d", path.with_suffix(".expected.txt").read_text())]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llava_generative", "written_generative"])
def test_captions_match_the_official_script_count_for_count(shared, amber, name):
    path = shared / f"oracles/amber/{name}.json"
    samples, judgements = judged(amber, path)
    ours = [
        {"id": int(sample.id)} | {theirs: judgement.counts[name] for theirs, name in COUNTERS.items()}
        for sample, judgement in zip(samples, judgements, strict=True)
    ]
    assert ours == json_lines(path.with_suffix(".counts.jsonl"))
    assert list(amber.metrics(totals(judgements)).values()) == pytest.approx(printed(path), abs=1e-9)


def test_questions_match_the_official_script_in_every_split(shared, amber):
    path = shared / "oracles/amber/written_discriminative.json"
    pairs, ours = list(zip(*judged(amber, path), strict=True)), []
    for split in ("discriminative", "existence", "attribute", "state", "number", "action", "relation"):
        ours += amber.metrics(totals(each for sample, each in pairs if split in amber.splits_of(sample))).values()
    assert ours == pytest.approx(printed(path), abs=1e-9)


def test_similar_words_are_spacys(shared):
    assert (
        set(map(frozenset, json.loads((shared / "oracles/amber/similar_pairs.json").read_text())["3.8.0"])) == SIMILAR
    )


def test_tagging_some_words_gives_the_tags_of_tagging_all(shared, nltk_data):
    for answer in json.loads((shared / "oracles/amber/llava_generative.json").read_text())[:20]:
        words = english().words(answer["response"])
        assert english().tags_at(words, range(0, len(words), 7)) == english().tags(words)[::7]


@pytest.mark.slow
def test_the_files_are_downloaded_by_checksum_and_the_images_asked_for(shared, site):
    amber = Amber(part="discriminative")
    for each in amber.layout.downloads:
        site.files[each.url.removeprefix(site.url)] = (shared / "data/amber/data" / each.name).read_bytes()
    assert len(amber.missing()) == 5
    splits = Counter(split for sample in amber.samples() for split in amber.splits_of(sample))
    expected = {"existence": 4924, "state": 4764, "number": 2072, "action": 792, "attribute": 7628, "relation": 1664}
    assert splits == expected
    (images,) = amber.missing()
    assert "drive.google.com" in images
    with pytest.raises(InputError, match=r"drive\.google\.com.*dataset\.images="):
        amber.fetch_images(amber.samples())


def test_one_part_is_scored_from_a_file_of_both(shared, tmp_path):
    amber = Amber(root=shared / "data", part="generative")
    (tmp_path / "answers.json").write_text('[{"id": 1, "response": "A lake."}, {"id": 1005, "response": "No"}]')
    assert read_predictions(tmp_path / "answers.json", amber, amber.samples()).by_id == {"1": "A lake."}


def test_a_copy_that_lacks_annotations_is_refused(shared, tmp_path):
    shutil.copytree(shared / "data/amber/data/query", tmp_path / "query", copy_function=shutil.copyfile)
    (tmp_path / "annotations.json").write_text('[{"id": 1, "type": "generative"}]')
    with pytest.raises(InputError, match="15,220 queries and 1 annotations"):
        Amber(path=tmp_path).samples()


def test_ambers_questions_ask_for_yes_or_no():
    amber, pope = (config["protocol"]["suffix"] for config in compose("run", ["dataset=amber,pope"]))
    assert (amber["yes_no"], pope["yes_no"]) == ("\nPlease answer yes or no.", pope["open"])
