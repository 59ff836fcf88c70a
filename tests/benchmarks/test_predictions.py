import pytest

from foveate.benchmarks.base import Sample
from foveate.benchmarks.formats.predictions import read_predictions
from foveate.errors import InputError

SAMPLES = [Sample("42", None, ""), Sample("007", None, "")]
POPE = [Sample(f"{split}/1", None, "", split=split) for split in ("random", "popular")]


@pytest.fixture
def read(tmp_path):
    def read(content, samples=SAMPLES, name="predictions.jsonl"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return read_predictions(tmp_path / name, samples)

    return read


@pytest.mark.parametrize(
    "content",
    [
        '{"model": "m", "id": "42", "prediction": "1.50", "answer": "2", "token_ids": [1]}',
        '\ufeff{"ID": 42, "Prediction": 1.50}\r\n\r\n{"id": "007", "prediction": null}\r\n',
        '[{"id": 1, "image_id": 42, "caption": "1.50"}]',
        '{"question_id": 42, "prompt": "Price?", "text": "1.50"}',
        '[\n {"question_id": 42,\n  "answer": "1.50"}\n]',
    ],
)
def test_the_usual_formats_are_read(read, content):
    assert read(content) == {"42": "1.50"}


def test_predictions_are_kept_as_written(read):
    assert read('{"id": "007", "prediction": " no\u2028\\n"}') == {"007": " no\u2028\n"}
    assert read("id;prediction\n007;N/A\n42;", name="predictions.csv") == {"007": "N/A", "42": ""}


def test_pope_ids_need_a_split_only_when_there_are_several(read):
    assert read('{"question_id": 1, "category": "popular", "text": "no"}', POPE) == {"popular/1": "no"}
    assert read('{"question_id": 1, "text": "no"}', POPE[:1]) == {"random/1": "no"}
    with pytest.raises(InputError, match=r"look like random/1\): 1"):
        read('{"question_id": 1, "text": "no"}', POPE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"id": 42, "prediction": "a"}\n{"id": "42", "prediction": "b"}', "duplicate ids: 42"),
        ('{"id": 7, "prediction": "a"}', "dataset lacks.*: 7"),
        ('{"id": 42, "output": "a"}', "line 1: needs one of prediction"),
        ('{"id": 42, "text": "Why?", "answer": "a"}', "both `answer` and `text`"),
        ('{"id": 42, "prediction": ["a"]}', "must be text"),
        ("\n", "no predictions"),
    ],
)
def test_nothing_is_dropped_silently(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
