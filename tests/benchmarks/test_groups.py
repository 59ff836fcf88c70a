"""Metrics and groups in a user's own file."""

import json
from pathlib import Path

import pytest
from benchmark_servers import score
from cli_runs import Output, foveate

from foveate.benchmarks.base import select
from foveate.benchmarks.custom import Custom


def write(rows, name="questions.jsonl"):
    Path(name).write_text(
        "\n".join(json.dumps({"image": f"{n}.png", "question": "?"} | row) for n, row in enumerate(rows))
    )
    return name


@pytest.mark.parametrize(
    ("match", "answer", "reply", "expected"),
    [
        ("exact", "off-white", "Offwhite.", 100),
        ("exact", "circle", "a circle", 0),
        ("exact", "Cafe\u0301", "caf\u00e9", 100),
        ("anls", "abcd", "ABXY", 50),
        ("anls", "abcde", "ABXYZ", 0),
        ("anls", "Acme Inc.", "acme inc.", 100),
        ("relaxed", "100", "105", 100),
        ("relaxed", "100", "106", 0),
        ("relaxed", "0.57", "57%", 100),
        ("relaxed", "Yes", "Yes.", 100),
        ("contains", "3.14159", "about 3.14", 100),
        ("contains", "1200", "$1,200", 100),
        ("contains", "200", "$1,200", 0),
        ("contains", "K", "The letter K.", 100),
        ("contains", "K", "A kite", 0),
    ],
)
def test_each_rule_for_open_answers(here, match, answer, reply, expected):
    custom = Custom(path=write([{"answer": answer}]), match=match, task="open")
    assert score(custom, [reply]) == {"anls" if match == "anls" else "accuracy": pytest.approx(expected)}


def test_groups_and_categories(here):
    rows = [{"answer": "x", "pair": pair, "kind": kind} for pair, kind in zip("abcabc", "ppqppq", strict=True)]
    custom = Custom(path=write(rows), group="pair", mean_over="kind")
    samples = custom.samples()
    assert [sample.id for sample in samples] == list("142536")
    assert score(custom, list("xxxyxx")) == pytest.approx({"accuracy": 75, "row_accuracy": 500 / 6})
    for seed in range(5):
        assert len({sample.bundle for sample in select(samples, None, 3, seed)}) == 2
        assert len(select(samples, None, 3, seed)) == 4
    lacking = custom.judge(samples[1:], list("xxyxx"), "standard")
    assert sum(each.counts.get("accuracy groups", 0) for each in lacking) == 2


def test_intervals_draw_groups_and_the_images_that_link_them(here):
    def width(rows, *overrides):
        write([{"id": n, "prediction": "xy"[n // 10 % 2]} for n in range(200)], "replies.jsonl")
        Path("replies.jsonl").write_text(Path("replies.jsonl").read_text().replace('"image"', '"note"'))
        assert foveate("score", f"dataset.path={write(rows)}", "predictions=replies.jsonl", *overrides) == 0
        (row,) = (row for row in Output("outputs/score").table if row["metric"] == "accuracy")
        return float(row["high"]) - float(row["low"])

    rows = [{"id": n, "answer": "x", "ten": n // 10, "two": n // 2} for n in range(200)]
    alone, in_tens = width(rows), width(rows, "dataset.group=ten")
    assert in_tens > 2.5 * alone
    on_shared_images = [row | {"image": f"{row['ten']}.png"} for row in rows]
    assert width(on_shared_images, "dataset.group=two") == pytest.approx(in_tens)
