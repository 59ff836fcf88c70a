"""Judged benchmarks through the commands."""

import hashlib
import io
import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from benchmark_servers import parquet, swatch, zipped
from cli_runs import Output, foveate, start, stored
from judged_runs import BETWEEN_SLOTS, SCORED, figures, prompt_with, slots_of, write_lines, write_mmhal
from stand_in_judge import REPORTED_MODEL, completion, error

from foveate import InputError
from foveate.benchmarks.base import Sample
from foveate.benchmarks.judging.prompts import PinnedPrompt
from foveate.benchmarks.mmhal import Mmhal
from foveate.benchmarks.openchair import TABLE_NAME
from foveate.benchmarks.shr import Shr
from foveate.benchmarks.sources.fetched_images import extract_images
from foveate.benchmarks.sources.question_set import Download
from foveate.images import ImageFile

KEY = "sk-made-up-for-a-test"


@pytest.fixture
def scoring(judge):
    return ["score", *write_mmhal(["Two.", "Three.", "None."]), "predictions=answers.json", *judge.overrides]


@pytest.fixture
def running(judge, toy_run):
    """`toy_run` has written the images."""
    overrides = [text for text in toy_run if not text.startswith("dataset")]
    return ["run", *overrides, *write_mmhal(["", "", ""]), "dataset.images=."]


def table(folder="outputs/score"):
    return Path(folder, "table.md").read_text()


def test_a_second_scoring_sends_no_request(judge, scoring):
    judge.answer = lambda prompt: "Right.\nRating: 6" if slots_of(prompt)[3] == "Two." else "Wrong.\nRating: 0"
    assert foveate(*scoring) == 0
    assert figures() == pytest.approx({"rating": 2, "hal": 200 / 3}, abs=1e-4)
    assert SCORED.samples[0]["reason"] == "Right.\nRating: 6"
    assert REPORTED_MODEL in table() and REPORTED_MODEL in Path("outputs/score/table.tex").read_text()
    assert foveate(*scoring, "protocol.scorer=official") == 0
    assert foveate("report", "outputs/score") == 0
    assert len(judge.bodies) == 3


def test_the_dry_run_counts_distinct_requests_that_are_not_on_disk(judge, scoring, capsys):
    assert foveate(*scoring, "limit=1") == 0
    write_mmhal(["Two.", "Three.", "Nine."], "other.json")
    assert foveate(*scoring, "predictions=answers.json,other.json", "--dry-run") == 0
    assert "would get 3 requests; verdicts on disk: 1" in capsys.readouterr().out
    assert len(judge.bodies) == 1
    assert foveate(*scoring, "predictions=answers.json,other.json") == 0
    assert len(judge.bodies) == 4


@pytest.mark.parametrize("scorer", ["standard", "official"])
def test_a_failure_is_never_a_score(judge, scoring, scorer, caplog):
    judge.first = [completion("Rating: 0, or rather", "length")]
    assert foveate(*scoring, f"protocol.scorer={scorer}") == 1
    assert figures() == {}
    assert figures(split="all (incomplete: 2 of 3)") == {"rating": 4, "hal": 0}
    assert "incomplete: 2 of 3" in table() and "cut off" in table() and "cut off" in caplog.text
    assert SCORED.samples[0]["prediction"] == "Two." and "cut off" in SCORED.samples[0]["error"]
    assert foveate(*scoring, f"protocol.scorer={scorer}") == 0
    assert len(judge.bodies) == 4


@pytest.mark.slow
@pytest.mark.parametrize("again", ["report", "score"])
def test_a_report_that_lacks_the_earlier_verdicts_keeps_the_earlier_files(judge, scoring, again):
    command = scoring if again == "score" else ["report", "outputs/score"]
    assert foveate(*scoring) == 0
    shutil.rmtree("cache/verdicts")
    judge.answer = lambda prompt: error(404, "The model is retired.")
    assert foveate(*command) == foveate(*command) == 1
    (earlier,) = Path("outputs/score/earlier").iterdir()
    assert figures(Output(earlier))["rating"] == 4 and Output(earlier).samples[0]["reason"] == "Rating: 4"


def test_mmhal_refuses_answers_that_are_numbered_in_another_order(judge, scoring):
    rows = [{"question_id": n, "question": f"How many dogs are in photo {2 - n}?", "prediction": "2"} for n in range(3)]
    assert "but the dataset's question id0 is" in foveate(*scoring, f"predictions={write_lines('other.jsonl', rows)}")
    assert judge.bodies == []


def test_a_judge_that_never_gives_a_verdict_gives_no_score(judge, scoring):
    judge.answer = lambda prompt: ""
    assert foveate(*scoring, "protocol.scorer=official") == 1
    assert "rating" not in {row["metric"] for row in SCORED.table}


def test_a_judges_thinking_is_no_verdict(judge, scoring):
    judge.answer = lambda prompt: "<think>Perhaps rating: 1.</think>\nRating: 5"
    assert foveate(*scoring) == 0
    assert figures()["rating"] == 5


def test_a_reply_stays_text_in_the_prompt(judge, scoring):
    reply = "{} {0} {cap} ${oc.env:HOME} %s \\1"
    write_mmhal([reply])
    Path("prompt.txt").write_text('\ufeff{}|{}|{}|{}|Answer as {"rating": 3}')
    assert foveate(*scoring) == 0
    assert judge.prompts == [f'Dog, Ball|How many dogs are in photo 0?|Two.|{reply}|Answer as {{"rating": 3}}']


def test_the_key_reaches_no_file_and_no_message(judge, scoring, monkeypatch, capsys, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    judge.first = [error(400, f"Bad header: Bearer {KEY}"), f"You sent {KEY}. Rating: 3", error(401, KEY[:12])]
    assert foveate(*scoring, "judge.concurrency=1") == 1
    assert KEY not in foveate(*scoring, f"judge.url={judge.url.replace('//', f'//me:{KEY}@')}")
    assert "none may hold the key" in foveate(*scoring, f"judge.url={judge.url}/{KEY}")
    assert "none may hold the key" in foveate(*scoring, f"judge.url='{judge.url}/${{oc.env:OPENAI_API_KEY}}'")
    assert "none may hold the key" in foveate(*scoring, f"judge.url={judge.url}/{KEY}", *judge.overrides)
    written = b"".join(file.read_bytes() for file in Path().rglob("*") if file.is_file())
    assert KEY[:12] not in written.decode(errors="replace") + "".join(capsys.readouterr()) + caplog.text


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("judge.url=null", "name both"),
        ("judge.url=localhost", "expected an address"),
        ("judge.url='http://127.0.0.1:1/v1\t'", "expected an address"),
        ("judge.concurrency=0", "judge.concurrency=0"),
        ("judge.prompt=answers.json", "has 0 slots"),
        ("judge.prompt=nowhere.txt", "cannot read"),
        ("predictions=response_template.json", "fill in `model_answer`"),
    ],
)
def test_bad_input_is_refused_before_any_request(judge, scoring, override, message, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", judge.url)
    assert message in foveate(*scoring, override)
    assert judge.bodies == []


def test_scoring_needs_a_judge_and_a_judge_needs_a_judged_benchmark(judge, scoring, toy_run):
    assert "judge.url=" in foveate(*scoring[:-2])
    assert "judge.url has no effect" in foveate("run", *toy_run, *judge.overrides)


@pytest.mark.slow
def test_a_run_without_a_judge_is_judged_later(judge, running, capsys, caplog):
    assert foveate(*running, *judge.overrides, "--dry-run") == 0
    assert "would get about 3 requests" in capsys.readouterr().out
    assert foveate(*running) == 0
    assert "foveate report outputs/run judge.url=" in caplog.text
    assert len(stored()) == 3 and figures(Output()) == {} and judge.bodies == []

    assert foveate("report", "outputs/run", *judge.overrides, "--dry-run") == 0
    assert "would get 3 requests" in capsys.readouterr().out and judge.bodies == []
    assert foveate("report", "outputs/run", *judge.overrides) == 0
    assert foveate("report", "outputs/run") == 0  # the run now has its judge
    assert figures(Output())["rating"] == 4
    assert foveate(*running, *judge.overrides) == 0
    assert foveate("score", *write_mmhal(["", "", ""]), "predictions=outputs/run/samples.jsonl", *judge.overrides) == 0
    assert len(judge.bodies) == 3


@pytest.mark.slow
def test_a_judge_is_tried_before_the_model_loads(judge, running):
    judge.first = [error(404, "The model is retired.")]
    assert "The model is retired." in foveate(*running, *judge.overrides)
    assert stored() == []
    assert foveate(*running, *judge.overrides) == 0
    assert len(judge.bodies) == 1 + 1 + 3


def compared(folder="outputs/score"):
    return len(Path(folder, "comparisons.csv").read_text().splitlines()) > 1


@pytest.mark.slow
def test_rows_of_different_judges_are_not_compared(judge, scoring):
    write_mmhal(["A.", "B.", "C."], "other.json")
    both = [*scoring, "predictions=answers.json,other.json"]
    assert foveate(*both) == 0
    assert compared()

    # One name, behind which the model has changed.
    write_mmhal(["D.", "E.", "F."], "other.json")
    judge.answer = lambda prompt: completion("Rating: 6", model="successor")
    assert foveate(*both) == 0
    assert not compared()
    assert "successor" in table() and REPORTED_MODEL in table() and "**6.00**" not in table()

    assert foveate(*scoring, "predictions=other.json", "judge.temperature=1", "name=warm") == 0
    assert foveate(*scoring, "predictions=answers.json", "judge.model=second", "name=cold") == 0
    assert foveate("report", "outputs/warm", "outputs/cold") == 0
    assert not compared("outputs/report")
    assert (
        foveate("report", "outputs/warm", "outputs/cold", *judge.overrides, "judge.model=second", "judge.temperature=0")
        == 0
    )
    assert compared("outputs/report")


def test_a_figure_of_another_judge_is_not_comparable(judge, scoring):
    Path("answers.json").rename("baseline.json")
    assert foveate(*scoring, "predictions=baseline.json", "model=llava-1.5-7b") == 0
    assert "another judge" in table()


@pytest.mark.parametrize(
    "source",
    [
        'raise SystemExit("never run")\ntemplate = """{{A}} {} B {}\n"""',
        "def make(cap, obj):\n    template = f'{{A}} {cap} B {obj}\\n'",
    ],
)
def test_an_official_prompt_is_read_from_its_pinned_file(judge, server, source):
    server.files["/eval.py"] = source.encode()
    pinned = PinnedPrompt(f"{server.url}/eval.py", hashlib.sha256(source.encode()).hexdigest(), "template", 2)
    assert pinned.load().fill(["{}", "y"]) == pinned.load().fill(["{}", "y"]) == "{A} {} B y\n"
    assert len(server.requests) == 1
    with pytest.raises(InputError, match="SHA-256"):
        pinned._replace(sha256="0" * 64).load()


def test_prepare_fetches_the_official_prompt(judge, server, running, monkeypatch):
    server.files["/eval.py"] = source = b'template = "Rate {}, {}, {} and {}"'
    pinned = Mmhal.prompt._replace(url=f"{server.url}/eval.py", sha256=hashlib.sha256(source).hexdigest())
    monkeypatch.setattr(Mmhal, "prompt", pinned)
    dataset = write_mmhal(["One."])[:2]
    assert foveate("prepare", *dataset, "dataset.images=.") == 0
    server.files.clear()
    assert foveate("score", *dataset, "predictions=answers.json", *judge.overrides) == 0
    assert judge.prompts == ["Rate Dog, Ball, How many dogs are in photo 0?, Two. and One."]


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@pytest.mark.parametrize(("name", "pack"), [("data.zip", zipped), ("data.tar.gz", tarred)])
def test_images_are_taken_from_anywhere_in_an_archive(here, server, name, pack):
    server.files[f"/{name}"] = pack({"deep/inside/a.jpg": swatch(1), "b.jpg": swatch(2)})
    folder = here / "set/images"
    extract_images(f"{server.url}/{name}", folder, [Sample("a", ImageFile(folder / "a.jpg"), "")])
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {"a.jpg": swatch(1)}
    assert not (folder.parent / name).exists()


def test_shr_under_standard_leaves_out_an_unreadable_image(judge, caplog):
    regions = {"regions": [{"x": 0, "y": 5, "width": 5, "height": 5, "phrase": "a dog"}, {"phrase": ""}]}
    records = [
        {"image_id": number, "image": {"url": f"site/VG/{number}.jpg", "width": 10, "height": 10}, "regions": regions}
        for number in (1, 2, 3)
    ]
    Path("val_images_final.json").write_text(json.dumps(records))
    write_lines("shr_factual_part1.jsonl", [{"1": ["It is day."]}])
    write_lines("shr_factual_part2.jsonl", [{"9": []}])
    captions = ["<think>Hm.</think>A dog. A red cat.", "A cow.", ""]
    write_lines("captions.jsonl", [{"image_id": number, "caption": text} for number, text in enumerate(captions, 1)])
    Path("prompt.txt").write_text("{}|{}|{}")
    judge.answer = lambda prompt: (
        "Who knows." if "cow" in prompt else "Judgement:\n1. correct: a.\n2. hallucination: b."
    )
    scoring = ["score", "dataset=shr", "dataset.path=.", "predictions=captions.jsonl", "judge.prompt=prompt.txt"]
    assert foveate(*scoring, *judge.overrides) == 0
    assert judge.prompts[0] == "[0.0, 0.5, 0.5, 1.0]: a dog\n|It is day.\n|1. A dog\n2. A red cat\n"
    assert [figures()[name] for name in ("shr", "hwr", "hal_sents_per_image")] == [50, 60, 0.5]
    assert SCORED.samples[0]["hallucinated"] == ["A red cat"]

    assert foveate(*scoring, *judge.overrides, "protocol.scorer=official") == 1
    assert "not in the official form in 5 attempts" in caplog.text
    assert sum("cow" in prompt for prompt in judge.prompts) == 1 + 5
    judge.answer = lambda prompt: "Judgement:\n1. correct: a."
    assert foveate(*scoring, *judge.overrides, "protocol.scorer=official") == 0


@pytest.mark.slow
def test_the_manuals_own_benchmark(judge, running):
    page = (Path(__file__).parents[2] / "docs/judge.md").read_text()
    for name, text in re.findall(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", page, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Path("photos").mkdir()
    for number in range(3):
        Path(f"{number}.png").rename(f"photos/{number}.jpg")
    judge.answer = lambda prompt: "Yes."
    model = [text for text in running if not text.startswith(("dataset", "judge"))]
    assert foveate(*model, "--config-dir", "mine", "dataset=politeness", *judge.overrides) == 0
    assert figures(Output()) == {"polite": 100}
    assert judge.prompts[-1].startswith("Question: What is this?\nReply: ")
    assert "cannot be tuned" in foveate("tune", *running[1:], "method=pai", "+search.alpha=[0.1,0.2]")


@pytest.mark.slow
def test_openchair_runs_from_a_parquet_file(judge, running, spacy_model):
    rows = [{"image": {"bytes": Path(f"{number}.png").read_bytes()}, "text": "A dog."} for number in range(2)]
    Path("test.parquet").write_bytes(parquet(rows))
    Path(TABLE_NAME).write_text("Word\tConc.M\r\ndog\t4.85\r\ncat\t4.86\r\nday\t4.5\r\nphoto\t4.9\r\n")
    dataset = ["dataset=openchair", "dataset.path=test.parquet", prompt_with(2), *judge.overrides]
    judge.answer = lambda prompt: "Yes." if slots_of(prompt)[-1] == "dog" else "**No**"
    assert foveate(*(text for text in running if not text.startswith(("dataset", "judge"))), *dataset) == 0
    assert [line["id"] for line in Output().samples] == ["0", "1"]

    write_lines("captions.jsonl", [{"caption": "A photo of two Dogs and a cat by day."}, {"caption": "A dog."}])
    assert foveate("score", *dataset, "predictions=captions.jsonl") == 0
    assert figures()["openchair"] == pytest.approx(100 / 3, abs=1e-4)
    assert SCORED.samples[0]["reason"] == "dog: Yes.\ncat: **No**"
    assert judge.prompts.count(f"A dog.{BETWEEN_SLOTS}dog") == 1

    write_lines("captions.jsonl", [{"caption": "A dog."}])
    assert "each row needs a caption" in foveate("score", *dataset, "predictions=captions.jsonl")


def test_shrs_images_come_from_their_own_addresses(judge, server, monkeypatch):
    images = {1: "/VG_100K/1.jpg", 2: "/VG_100K_2/2.jpg"}
    records = [{"image_id": key, "image": {"url": server.url + path}} for key, path in images.items()]
    server.files = {"/records": json.dumps(records).encode()} | {path: swatch(key) for key, path in images.items()}
    download = Download(f"{server.url}/records", Shr.layout.file)
    monkeypatch.setattr(Shr, "layout", Shr.layout._replace(questions=2, downloads=(download,)))
    assert len(Shr().missing()) == 2
    Shr().prepare()
    assert Shr().missing() == []
    assert [sample.image.read() for sample in Shr().samples()] == [swatch(1), swatch(2)]


@pytest.mark.slow
def test_judging_imports_no_torch(judge, spacy_model):
    write_lines("rows.jsonl", [{"text": "A dog."}])
    write_lines("captions.jsonl", [{"caption": "A dog."}])
    Path(TABLE_NAME).write_text("Word\tConc.M\ndog\t4.85\n")
    judge.answer = lambda prompt: "Yes."
    scoring = ["score", "dataset=openchair", "dataset.path=rows.jsonl", "predictions=captions.jsonl", prompt_with(2)]
    process = start(*scoring, *judge.overrides, before=["-X", "importtime"])
    imports = process.communicate()[1]
    assert process.returncode == 0 and "spacy.tokens" in imports and "torch.nn" not in imports
