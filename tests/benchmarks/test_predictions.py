import datetime
import json

import openpyxl
import pytest

from foveate.benchmarks.custom import Custom
from foveate.benchmarks.formats.known_formats import Fields
from foveate.benchmarks.formats.predictions import read_predictions
from foveate.benchmarks.pope import Pope
from foveate.errors import InputError
from foveate.thoughts import is_unfinished

QUESTIONS = "id,image,question,answer\n42,a.jpg,What is the price?,2\n007,b.jpg,Who is it?,Bond\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "questions.csv").write_text(QUESTIONS)

    def read(content, benchmark=None, name="predictions.jsonl", **chosen):
        benchmark = benchmark or Custom(path=tmp_path / "questions.csv")
        if content is not None:
            (tmp_path / name).write_text(content, encoding="utf-8")
        return read_predictions(tmp_path / name, benchmark, benchmark.samples(), Fields(**chosen))

    return read


@pytest.fixture
def pope(tmp_path):
    for split in ("random", "popular", "adversarial"):
        entry = {"question_id": 1, "image": "COCO_val2014_000000000007.jpg", "text": "Is there an owl in the image?"}
        (tmp_path / f"coco_pope_{split}.json").write_text(json.dumps(entry | {"label": "no"}))
    return lambda **settings: Pope(path=tmp_path, **settings)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("foveate", '{"model": "m", "id": "42", "prediction": "1.50", "answers": ["2"], "token_ids": [1]}'),
        ("plain", '\ufeff{"ID": 42, "Prediction": 1.50}\r\n\r\n{"id": "007", "prediction": null}\r\n'),
        ("plain", '[\n {"question_id": 42,\n  "answer": "1.50"}\n]'),
        ("plain", '{"question_id": 42.0, "text": "what is the price? Be brief.", "answer": "2", "pred": "1.50"}'),
        ("plain", '{"id": 42, "question_id": 42, "image_id": "a", "output": "1.50"}'),
        ("plain", '{"image": "photos/A.JPG", "response": "1.50"}'),
        ("plain", '{"42": "1.50"}'),
        ("COCO", '{"annotations": [{"id": 1, "image_id": 42, "caption": "1.50"}]}'),
        ("LLaVA", '{"question_id": "a", "prompt": "What is the price?\\nOCR", "text": "1.50", "answer_id": "x"}'),
        ("LLaVA or VCD", '{"question_id": 42, "prompt": "What is the price?", "text": "1.50", "model_id": "m"}'),
        ("PAI", '{"query": "What is the price?", "label": 1, "ans": "1.50", "question": "USER:", "file_path": "x"}'),
        ("lmms-eval", '{"doc_id": 0, "doc": {"question_id": "42"}, "target": "2", "filtered_resps": ["1.50"]}'),
        ("lmms-eval", '{"doc_id": 0, "input": "What is the price?\\nBe brief.", "filtered_resps": "1.50"}'),
        ("VLMEvalKit", '{"index": 42, "question": "What is the price?", "answer": "2", "prediction": "1.50"}'),
        ("A-OKVQA", '{"42": {"multiple_choice": "9", "direct_answer": "1.50"}}'),
    ],
)
def test_formats_are_read_and_named(read, name, content):
    replies, notes = read(content)
    assert replies == {"42": "1.50"}
    assert notes[0].startswith(f"read as {name}")


def test_predictions_are_kept_as_written(read):
    assert read('{"id": "007", "prediction": " no\u2028\\n"}').by_id == {"007": " no\u2028\n"}
    assert read("id;prediction\n007;N/A\n42;", name="predictions.csv").by_id == {"007": "N/A", "42": ""}


def test_a_workbook_is_read(read, tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Results"], [], ["Index", "Prediction"], [42, 2], ["007", None]):
        workbook.active.append(row)
    workbook.save(tmp_path / "predictions.xlsx")
    assert read(None, name="predictions.xlsx").by_id == {"42": "2", "007": ""}
    with pytest.raises(InputError, match="as a workbook"):
        read("text", name="predictions.xlsx")


def write_workbook(path, value, layout):
    workbook = openpyxl.Workbook()
    for row in (["image", "question", "answer", "checked"], ["a.jpg", "What?", value, datetime.date(2024, 3, 5)]):
        workbook.active.append(row)
    workbook.active["C2"].number_format = layout
    workbook.save(path)
    return workbook


@pytest.mark.parametrize(
    ("value", "layout"),
    [
        (datetime.time(10, 30), "h:mm"),
        (datetime.date(2024, 3, 5), "yyyy-mm-dd"),
        (0.5, "0%"),
        (1.5, "0.00"),
        (7, "000"),
        (0.00001, "General"),
        ("=6*2", "General"),
    ],
)
def test_a_cell_that_shows_something_else_than_it_holds_is_named(tmp_path, value, layout):
    write_workbook(tmp_path / "questions.xlsx", value, layout)
    with pytest.raises(InputError, match="`answer`: cell C2 holds"):
        Custom(path=tmp_path / "questions.xlsx").samples()


@pytest.mark.parametrize(("value", "shown"), [("007", "007"), (12.0, "12"), (0.1 + 0.2, "0.3")])
def test_plain_cells_are_read_and_unused_ones_do_no_harm(tmp_path, value, shown):
    write_workbook(tmp_path / "questions.xlsx", value, "General")
    assert Custom(path=tmp_path / "questions.xlsx").samples()[0].answers == (shown,)


def test_data_on_a_later_sheet_is_named(tmp_path):
    workbook = write_workbook(tmp_path / "questions.xlsx", "red", "General")
    workbook.create_sheet("Cover", 0).append(["Our questions"])
    workbook.save(tmp_path / "questions.xlsx")
    with pytest.raises(InputError, match="later sheet 'Sheet'"):
        Custom(path=tmp_path / "questions.xlsx").samples()


def test_a_reference_is_a_letter_even_if_an_option_is_that_letter(tmp_path):
    (tmp_path / "questions.csv").write_text("image,question,options,answer\na.jpg,Which point?,B|A,A\n")
    assert Custom(path=tmp_path / "questions.csv").samples()[0].answers == ("A",)


def test_a_whole_number_that_pandas_wrote_with_a_decimal_is_the_same_answer(tmp_path):
    (tmp_path / "questions.csv").write_text("image,question,answer\na.jpg,How many?,12.0\n")
    benchmark = Custom(path=tmp_path / "questions.csv")
    judged = benchmark.judge(benchmark.samples() * 4, ["12", "12.0", "120", "12.5"], "standard")
    assert [each.score for each in judged] == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"id": 42, "prediction": "a"}\n{"id": "42", "prediction": "b"}', "duplicate ids: 42"),
        ('{"id": 42, "prediction": "a"}\n{"id": 7, "prediction": "a"}', "dataset lacks.*: 7"),
        ('{"id": 42, "said": "a"}', r"none of its fields \(id, said\)"),
        ('{"id": 42, "text": "Why?", "answer": "a"}', "set reply_field="),
        ('{"id": 42, "answer": "2", "said": "3"}', "set reply_field="),
        ('{"id": 42, "response": "It is 2", "pred": "2"}', "`response` and `pred` could each be the reply"),
        ('{"id": 42, "question_id": "007", "pred": "2"}', "`id` and `question_id` could each be the id"),
        ('{"id": 42, "question": "What is the price?", "answer": "2"}', "set reply_field="),
        ('{"id": 42, "text": "What is the price?", "label": "2"}', "set reply_field="),
        ('{"id": 42, "question": "What is the price of tea?", "pred": "2"}', "answers 'What is the price of tea"),
        ('{"id": 42, "image": "b.jpg", "pred": "2"}', r"about the image b\.jpg"),
        ('{"id": 42, "input": "Who is it?", "pred": "2"}', "answers 'Who is it"),
        ('{"index": 42, "text": "Who is it?", "prediction": "2"}', "answers 'Who is it"),
        ('{"id": 42, "image_file": "b.jpg", "pred": "2"}', r"about the image b\.jpg"),
        ('{"index": 42, "question_id": "007", "prediction": "2"}', "`question_id` and `index` could each be the id"),
        ('{"image_id": 42, "caption": "a", "new_caption": "b"}', "`caption` and `new_caption` could each be the reply"),
        ('{"id": 42, "output": "2", "said": "3"}\n{"id": "007", "output": "Bond", "said": "Q"}', "reply_field="),
        ('{"id": 42, "answer": "2", "model": "3"}\n{"id": "007", "answer": "Bond", "model": "Q"}', "reply_field="),
        ('{"query": "Who is it?", "ans": "2"}', "answers 'Who is it"),
        ('{"prediction": "2"}', "no id, question or image"),
        ('{"id": 42, "prediction": ["a", "b"]}', "must be text"),
        ("\n", "no predictions"),
    ],
)
def test_a_doubtful_file_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_perfect_run_is_not_mistaken_for_the_references(read):
    content = "id,answer,response,model\n42,2,2,ours\n007,Bond,Bond,ours\n"
    assert read(content, name="predictions.csv").by_id == {"42": "2", "007": "Bond"}


@pytest.mark.parametrize(
    "layout", ["index,question,A,B,prediction\n1,Which?,{},{},A", 'id,prompt,response\n1,"Which?\nA. {}\nB. {}",A']
)
def test_letters_for_options_in_another_order_are_refused(read, tmp_path, layout):
    (tmp_path / "choices.csv").write_text("id,image,question,A,B,answer\n1,a.jpg,Which?,cat,dog,A\n")
    benchmark = Custom(path=tmp_path / "choices.csv")
    assert read(layout.format("The cat.", "a dog"), benchmark, "predictions.csv").by_id == {"1": "A"}
    with pytest.raises(InputError, match="options in another order"):
        read(layout.format("dog", "cat"), benchmark, "predictions.csv")


def test_the_user_settles_which_fields_are_meant(read):
    content = '{"Key": 42, "id": "007", "answer": "2", "said": {"first": "3"}}'
    assert read(content, id="Key", reply="said.first").by_id == {"42": "3"}
    with pytest.raises(InputError, match="reply_field=told is not among its fields"):
        read(content, reply="told")


def test_pope_ids_need_a_split_only_when_there_are_several(read, pope):
    assert read('{"question_id": 1, "category": "Popular", "text": "no"}', pope()).by_id == {"popular/1": "no"}
    old = '{"question_id": 1, "image_id": 7, "prompt": "Is there an owl in the imange?", "text": "no"}'
    assert read(old, pope(splits="random")).by_id == {"random/1": "no"}
    with pytest.raises(InputError, match=r"set dataset\.splits="):
        read(old, pope())


def test_llavas_pope_ids_are_read_for_one_split_too(read, pope):
    content = "question_id,text\n1,a\n10000001,r\n20000001,p\n"
    assert read(content, pope(), "p.csv").by_id == {"adversarial/1": "a", "random/1": "r", "popular/1": "p"}
    assert read(content, pope(splits="popular"), "p.csv").by_id == {"popular/1": "p"}


@pytest.fixture
def unfinished(read, tmp_path):
    def unfinished(replies):
        (tmp_path / "many.csv").write_text("id,image,question\n" + "".join(f"{n},a.jpg,Why?\n" for n in range(20)))
        records = json.dumps([{"id": number, "response": reply} for number, reply in enumerate(replies)])
        return sum(map(is_unfinished, read(records, Custom(path=tmp_path / "many.csv")).by_id.values()))

    return unfinished


def test_a_stray_closing_tag_does_not_make_other_replies_unfinished(unfinished):
    closed, whole, cut = "Hm.</think>Yes", "Yes, there is a dog in the image.", "Let me look at the left, where the"
    assert unfinished([closed, *[whole] * 18, cut]) == 0
    assert unfinished([closed, whole]) == 0
    assert unfinished([closed, cut, cut, cut, whole]) == 4  # a limit may fall just after a full stop
    with pytest.raises(InputError, match="put <think> before every reply"):
        unfinished([closed, *[cut] * 19])
    assert unfinished([f"<think>{reply}" for reply in (closed, *[cut] * 19)]) == 19
