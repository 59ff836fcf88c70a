import base64
import csv
import json

import pytest
from benchmark_servers import score, swatch
from hydra.utils import instantiate
from hypothesis import given
from hypothesis import strategies as st

from foveate import outputs
from foveate.benchmarks.base import Sample
from foveate.benchmarks.custom import Custom
from foveate.benchmarks.formats.entries import MAX_BYTES
from foveate.errors import InputError
from foveate.images import load_image
from foveate.store.formats.v1 import dataset_as_it_was

LETTER_INSTRUCTION = "Answer with the option's letter from the given choices directly."
CLEAN = """image,question,answer
a.jpg,Which agent?,007
a.jpg,Price in €?,1.50
café.jpg,何が見える?,None
b.jpg,<image> or ${x}?,N/A
"""


@pytest.fixture
def custom(tmp_path):
    def build(content, name="data.csv", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Custom(path=tmp_path / name, **settings)

    return build


def test_text_stays_text(custom, tmp_path):
    samples = custom(CLEAN).samples()
    assert [sample.answers for sample in samples] == [("007",), ("1.50",), ("None",), ("N/A",)]
    assert (samples[3].id, samples[3].question) == ("4", "<image> or ${x}?")
    assert samples[2].image.path == tmp_path / "café.jpg"
    (sample,) = custom('{"ID": 7, "image": "/a.jpg", "question": "?", "answer": 1.50}', "data.jsonl").samples()
    assert (sample.id, sample.image.name, sample.answers) == ("7", "/a.jpg", ("1.50",))


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("image,question,answer", "Image, QUESTION ,Answer"),
        CLEAN.replace("\n", ",,\n\n,,,,\n"),
        "Signs, second batch\n\n" + CLEAN.replace(",", ";"),
        'Image\n"Best" signs\n' + CLEAN,
    ],
)
def test_files_as_people_save_them_read_as_the_clean_one(custom, saved):
    assert custom(saved).samples() == custom(CLEAN).samples()


@given(st.text('a é,;"\n|[]0.').map(str.strip).filter(bool), st.sampled_from(",;\t"))
def test_any_text_survives_a_spreadsheet(tmp_path_factory, text, delimiter):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([["image", "question", "answer"], ["a.jpg", text, text]])
    (sample,) = Custom(path=path).samples()
    assert (sample.question, sample.answers) == (text, (text,))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "no header with a column named `image`"),
        ("image,question\n", "holds no samples"),
        ("image,ask\na.jpg,Why?", r"line 2: no `question` text \(fields: image, ask\)"),
        ("image,question,answer\n\na.jpg,Red, or blue?,red", "line 3: more cells"),
        ('image,question\na.jpg,"Why?\nb.jpg,How?', "line 2: not valid CSV"),
        ("image,question,answer,Answer\na.jpg,?,1,2", "more than one column named answer"),
        ("id,image,question\n1,a.jpg,?\n1,b.jpg,?", "duplicate ids: 1"),
        ("id,image,question\n1,a.jpg,?\n,b.jpg,?", "line 3: `id` is empty"),
        ("image,question,options,answer\na.jpg,?,red|blue,green", "neither the letter nor the text"),
        ("image,question,A,B,C\na.jpg,?,red,,blue", "would shift the letters"),
        ('image,question,answers\na.jpg,?,"[a, b]"', "write the list"),
    ],
)
def test_an_unclear_file_names_the_cause(custom, content, message):
    with pytest.raises(InputError, match=message):
        custom(content).samples()


def test_broken_json_and_oversized_files_are_refused(custom):
    benchmark = custom('{"image": "a.jpg"}\n\n{"image": }', "data.jsonl")
    with pytest.raises(InputError, match="line 3: not valid JSON"):
        benchmark.samples()
    with benchmark.path.open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 256 MB"):
        benchmark.samples()


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("007", "007.", "7"),
        ("None", "none", "0"),
        ("N/A", "n/a", "n"),
        ("A", "a.", ""),
        ("-5", " -5", "5"),
        ("C++", "**c++**", "C"),
        ("2", "Two", "twelve"),
        ("T-shirt", "A t shirt.", "shirt"),
        ("Café", "CAFE\u0301", "cave"),
    ],
)
def test_an_open_answer_is_matched_without_losing_its_meaning(answer, right, wrong):
    samples = [Sample("1", None, "?", "open", ("other", answer))] * 2
    assert [judged.score for judged in Custom().judge(samples, [right, wrong], "standard")] == [1, 0]


def test_many_references_and_none(custom):
    content = "image,question,answer_1,answers\na.jpg,?,cat,cat|dog|cow\nb.jpg,?,,\n"
    assert score(custom(content), ["dog", "dog"]) == {"accuracy": 100}
    assert score(custom(content, match="vqa"), ["cat", "dog"]) == {"accuracy": 50}


def test_tasks_are_told_from_the_rows(custom):
    yes_no = custom("image,question,answer\na.jpg,?,Yes\na.jpg,?,FALSE")
    assert score(yes_no, ["yes!", "Yes."])["precision"] == 50
    rows = [{"image": "a.jpg", "question": "?", "options": ["red", "blue"], "answer": key} for key in ("b", "Blue")]
    choices = custom(json.dumps(rows), "data.json").samples()
    assert (
        choices == custom("image,question,Option A,Option B,answer\na.jpg,?,red,blue,B\na.jpg,?,red,blue,(b)").samples()
    )
    assert [(s.task, s.answers, s.options) for s in choices] == [("choice", ("B",), ("red", "blue"))] * 2


def test_a_folder_is_captioned_and_a_broken_image_fails_alone(tmp_path):
    (tmp_path / "more").mkdir()
    for name, data in {"b.PNG": swatch(1), "more/a.jpg": b"broken", "._b.png": b"", "notes.txt": b""}.items():
        (tmp_path / name).write_bytes(data)
    good, broken = Custom(path=tmp_path).samples()
    assert (good.id, good.task, good.question, load_image(good.image).size) == ("b.PNG", "caption", "", (4, 4))
    with pytest.raises(InputError, match=r"a\.jpg"):
        load_image(broken.image)
    assert score(Custom(path=tmp_path), ["a b a b", "c d"]) == pytest.approx(
        {"distinct_1": 0.75, "distinct_2": 5 / 6, "length": 3}
    )
    assert Custom(path=tmp_path, question="What?").samples()[0].task == "open"


def test_an_own_vocabulary_scores_hallucination(custom, tmp_path):
    words = tmp_path / "words.txt"
    words.write_text("Forklift, lift truck\ntruck\nshelf\nbox,carton,\nworker; workman\n")
    benchmark = custom("image,objects\na.jpg,forklift|Cartons\nb.jpg,shelf\nc.jpg,", vocabulary=words)
    caption = "Workmen lift. Truck and LIFT-TRUCKS carry boxes, not boxers."
    assert [(caption[m.start : m.end], m.category) for m in benchmark.mentions(caption)] == [
        ("Workmen", "worker"),
        ("Truck", "truck"),
        ("LIFT-TRUCKS", "Forklift"),
        ("boxes", "box"),
    ]
    metrics = score(benchmark, [caption, "Shelves.", "A truck."])
    assert [metrics[name] for name in ("chair_s", "chair_i", "precision", "recall")] == [50, 40, 60, 100]
    with pytest.raises(InputError, match=r"line 2 has objects .* lacks: crane"):
        custom("image,objects\na.jpg,crane", vocabulary=words).samples()
    words.write_text("box, carton\ncrate, box")
    with pytest.raises(InputError, match="'box' under 'box' and 'crate'"):
        Custom(vocabulary=words).mentions("")


def only_sample(custom, **fields):
    (sample,) = custom(json.dumps([{"image": "a.jpg", **fields}]), "data.json").samples()
    return sample


@pytest.mark.parametrize(
    "fields",
    [
        {"question": "Which?\n(A) cat\n(B) dog", "answer": "B"},
        {"question": "Which? (A) cat (B) dog", "answer": "dog"},
        {"question": "Which?\r\nOptions:\r\na) cat\r\nb) dog", "answer": "(b)"},
        {"text": f"<image>\nWhich?\nA. cat\nB. dog\n{LETTER_INSTRUCTION}", "label": "B"},
        {"question": "Which?\n<image>", "options": ["A. cat", "B. dog"], "answer": "B. dog"},
        {"question": "Which?", "choices": "['cat' 'dog']", "answer": "B"},
        {"conversations": [{"value": "Which?\nA. cat\nB. dog"}, {"value": "The answer is B."}]},
    ],
)
def test_options_are_found_wherever_they_stand(custom, fields):
    sample = only_sample(custom, **fields)
    assert (sample.task, sample.question, sample.options, sample.answers) == (
        "choice",
        "Which?",
        ("cat", "dog"),
        ("B",),
    )


def test_what_only_looks_like_options_or_a_list_stays_text(custom):
    question = "Of (a) the cat and (b) the dog, how many sleep?"
    sample = only_sample(custom, question=question, answer="[1, 2]")
    assert (sample.task, sample.question, sample.answers) == ("open", question, ("[1, 2]",))
    assert only_sample(custom, question="How many?", answer=1).task == "open"


def test_other_tools_names_for_the_fields(custom):
    sample = only_sample(custom, question_id=9, text="A cat? Please answer yes or no.", label=1, hint="Look up.")
    assert (sample.id, sample.question, sample.answers) == ("9", "Look up.\nA cat?", ("yes",))
    assert only_sample(custom, question="?", answer=str(["dog", "it's"])).answers == ("dog", "it's")
    with pytest.raises(InputError, match="one question and its answer"):
        only_sample(custom, conversations=[{"value": "?"}] * 4)


def test_a_table_may_hold_its_images(custom):
    photo = swatch(9) + bytes(200_000)
    table = f"index\tquestion\timage\n5\tWhat?\t{base64.b64encode(photo).decode()}\n6\tWho?\t5\n"
    first, second = custom(table, "data.tsv").samples()
    assert (first.image.read(), first.image) == (photo, second.image)
    assert first.image.name.endswith("data.tsv, line 2")


def test_a_folder_gives_every_photo_and_none_of_foveates_pictures(tmp_path):
    folder, elsewhere = tmp_path / "photos", tmp_path / "elsewhere"
    for path in (folder / "a.jfif", folder / "b.HEIC", elsewhere / "c.png", folder / "old/pictures/cell1_x.png"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(swatch(1))
    (folder / "old/run.json").write_text("{}")
    (folder / "linked").symlink_to(elsewhere)
    (folder / "loop").symlink_to(folder)
    with outputs.writing(folder / "drawn.png") as scratch:
        scratch.write_bytes(swatch(2))
    assert [sample.id for sample in Custom(path=folder).samples()] == ["a.jfif", "b.HEIC", "linked/c.png"]


def test_a_colour_is_not_an_object(tmp_path):
    (tmp_path / "words.txt").write_text("light\nsky\ncoffee\ncup\n")
    caption = "A light brown cup, a Sky-blue, coffee-colored or light colored wall, the sky, and a light. Brown too."
    assert [found.word for found in Custom(vocabulary=tmp_path / "words.txt").mentions(caption)] == [
        "cup",
        "sky",
        "light",
    ]


def test_a_run_of_the_first_release_keeps_the_wording_of_its_stored_answers(custom):
    question = f"<image>\nWhich?\n(A) cat\n(B) dog\n{LETTER_INSTRUCTION}"
    entry = {"question_id": 9, "image": "a.jpg", "hint": "Look.", "question": question, "answer": "B"}
    path = custom(json.dumps(entry), "data.jsonl").path
    config = {"_target_": "foveate.benchmarks.custom.Custom", "path": path}
    (sample,) = instantiate(dataset_as_it_was(config)).samples()
    assert (sample.id, sample.task, sample.question) == ("1", "open", question)
