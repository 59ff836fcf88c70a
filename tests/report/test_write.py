import io
import json
import re
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from report_sweeps import cell, fail_last, first, program, questions, read_csv, sweep, table1

from foveate.benchmarks.base import Judgement
from foveate.report.markup import escape_markdown, printable
from foveate.report.write import table_frame, write_report

HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    "50% & $x_1",
    "[red]a|b[/red]",
    r"\input{x} #~^ é 中",
    "@SUM(A1)\x1b[2J",
]


def test_table_csv(tmp_path):
    samples = questions(8, splits=("odd", "even"))
    carve = cell("carve", first(5, 8), samples=samples, settings={"p": 0.4})
    carve.latency_seconds = 1.5
    carve.rows[0].record.inactive = "no answer token"
    carve.rows[7] = carve.rows[7]._replace(judgement=Judgement({"n": 1, "right": 0}, 0, unparsed=True))
    write_report(sweep(carve), tmp_path)
    rows = read_csv(tmp_path / "table.csv")
    assert ", ".join(rows[0]) == "model, method, variant, protocol, dataset, split, metric, value, low, high, n"
    assert list(rows[0].values())[:5] == ["toy", "carve", "p=0.4", "standard", "quiz"]
    assert {(row["split"], row["metric"]): float(row["value"]) for row in rows} == {
        ("all", "accuracy"): 62.5,
        ("odd", "accuracy"): 75,
        ("even", "accuracy"): 50,
        ("all", "gpu_seconds"): 2,
        ("all", "latency_seconds"): 1.5,
        ("all", "unparsed"): 1,
        ("all", "failed"): 0,
        ("all", "inactive"): 1,
    }
    pd.testing.assert_frame_equal(table_frame(sweep(carve)), pd.read_csv(tmp_path / "table.csv"))
    assert "1 inactive: no answer token" in (tmp_path / "table.md").read_text()


def test_samples_jsonl(tmp_path):
    carve = fail_last(cell("carve", [True, False]), 1)
    carve.rows[0].record.box, carve.rows[0].record.prediction = (1, 2, 3, 4), "half a pair \ud83d\n"
    write_report(sweep(carve), tmp_path)
    done, failed = map(json.loads, (tmp_path / "samples.jsonl").read_text().splitlines())
    expected = {"id": "0", "prediction": "half a pair \ud83d\n", "token_ids": [1, 2], "box": [1, 2, 3, 4], "score": 1}
    assert done.items() >= (carve.label._asdict() | expected | {"question": "Is it 0?", "answers": ["yes"]}).items()
    assert (failed["id"], failed["prediction"], failed["error"]) == ("1", None, "cannot read image")


def test_an_incomplete_cell_is_marked_everywhere(tmp_path, capsys):
    cells = table1(["toy"], ["quiz"])
    fail_last(cells[1], 3)
    cells[2].rows, cells[2].error = [], "out of memory"
    write_report(sweep(*cells, name="carve_table1", note="A note."), tmp_path)
    shown = [(tmp_path / name).read_text() for name in ("table.md", "table.tex", "report.html")]
    for text in [*shown, capsys.readouterr().out]:
        assert all(part in text for part in ("37 of 40", "0 of 40", "out of memory", "3 failed: cannot", "A note."))
    assert read_csv(tmp_path / "paper.csv")[1]["quiz"].endswith("incomplete: 37 of 40")
    rows = [row for row in read_csv(tmp_path / "table.csv") if row["metric"] == "accuracy"]
    assert [row["split"] for row in rows] == ["all", "all (incomplete: 37 of 40)", "all"]


def test_a_difference_from_an_incomplete_baseline_is_marked(tmp_path):
    write_report(sweep(fail_last(cell("baseline", first(4, 9)), 2), cell("carve", first(6, 9))), tmp_path)
    assert "incomplete: 7 pairs" in (tmp_path / "table.md").read_text()
    assert read_csv(tmp_path / "comparisons.csv")[0]["split"] == "all (reference incomplete: 7 of 9)"


def test_a_cell_with_nothing_to_score(tmp_path, capsys):
    unscored = cell("baseline", [True])
    unscored.rows[0] = unscored.rows[0]._replace(judgement=Judgement({}))
    write_report(sweep(unscored), tmp_path)
    assert "unscored" in capsys.readouterr().out
    assert "accuracy" not in (tmp_path / "table.csv").read_text()


def timed(method):
    scored = cell(method, first(5, 8))
    scored.latency_seconds = 1.25
    return scored


def carves(*settings, **config):
    return [cell("baseline", first(4, 8), **config)] + [
        cell("carve_released", first(5, 8), settings=each, **config) for each in settings
    ]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        (
            "carve_table1",
            table1(["toy"], ["pope", "vstar"], 8)[:2] + table1(["toy"], ["vstar"], 8)[:2],
            ["Model,Steps,POPE,V*", "toy,w/o CARVE,50.0,50.0", "toy,start,62.5 (↑25.00),62.5 (↑25.00)"],
        ),
        (
            "carve_table2",
            carves({"layers": [14, 14]}, {"layers": [10, 15]}),
            ["Model,Layers,quiz", "toy,w/o CARVE,50.0", "toy,14,62.5 (↑25.00)", "toy,[10, 15],62.5 (↑25.00)"],
        ),
        (
            "carve_table3",
            [timed("baseline"), timed("sam_crop")],
            ["Model,Measure,Original,SAM", "toy,Accuracy,62.5,62.5", "toy,Latency (s),1.25,1.25"],
        ),
        (
            "carve_table4",
            [each for seed in (0, 1) for each in carves({"general": "Look."}, seed=seed, subset=8)],
            [
                "Model,General instruction,Accuracy,Std dev,Relative gain (%)",
                "toy,w/o CARVE,50.0,0.0,-",
                "toy,Look.,62.5,0.0,+25.00",
            ],
        ),
        (
            "carve_figure7",
            carves({"p": 0.2, "k": 1}, {"p": 0.2, "k": 2}, {"p": 0.4, "k": 1})[1:],
            ["Model,p,K = 1,K = 2", "toy,0.2,62.5,62.5", "toy,0.4,62.5,-"],
        ),
    ],
)
def test_paper_layouts(name, cells, expected, tmp_path):
    write_report(sweep(*cells, name=name), tmp_path)
    assert re.sub(r' \[.*?\]|"', "", (tmp_path / "paper.csv").read_text()).splitlines() == expected


def test_a_layout_drops_no_cell_that_it_has_no_place_for(tmp_path):
    cells = carves({"steps": "end", "p": 0.2}, {"steps": "end", "p": 0.4})
    write_report(sweep(*cells, name="carve_table1"), tmp_path)
    assert ["p=0.4" in row["Cell"] for row in read_csv(tmp_path / "paper.csv")] == [False, False, True]


@pytest.mark.parametrize(("columns", "encoding"), [(80, "utf-8"), (50, "ascii")])
def test_the_terminal_cuts_no_figure(columns, encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(piped := io.BytesIO(), encoding))
    write_report(sweep(*table1(["a-model-with-quite-a-long-name", "llava-1.5-7b"]), name="carve_table1"), tmp_path)
    printed = piped.getvalue().decode(encoding)
    rows = [row for row in read_csv(tmp_path / "table.csv") if row["metric"] == "accuracy"]
    intervals = [f"[{float(row['low']):.1f}, {float(row['high']):.1f}]" for row in rows]
    assert sorted(re.findall(r"\[[\d.]+, [\d.]+\]", printed)) == sorted(intervals)
    assert printed.count("published 66.5") == 4 and "…" not in printed


@pytest.fixture
def hostile(tmp_path):
    cells = [cell(text, first(2, 4)) for text in HOSTILE]
    return sweep(*cells, fail_last(cell("baseline", first(2, 4)), 1, HOSTILE[2]), note=HOSTILE[4])


def test_text_stays_text_in_spreadsheets_and_the_terminal(hostile, tmp_path, capsys):
    write_report(hostile, tmp_path)
    for name in ("table.csv", "comparisons.csv"):
        methods = {row["method"] for row in read_csv(tmp_path / name)}
        assert methods >= {"'=1+1", "50% & $x_1"} and not any(each[0] in "=@" for each in methods)
    printed = capsys.readouterr().out
    assert "[red]a|b[/red]" in printed and "\x1b" not in printed


@given(st.text("\\`*_[]()<>|&$~#!:;ab \n", min_size=1).filter(str.strip) | st.sampled_from(HOSTILE))
def test_text_stays_text_in_markdown(text):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(f"| {escape_markdown(text)} |\n| --- |")
    (inline,) = [token for token in tokens if token.type == "inline"]
    assert [(child.type, child.content) for child in inline.children] == [("text", printable(text))]


def compiled(folder):
    (folder / "main.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    done = subprocess.run([program("pdflatex"), "-halt-on-error", "main"], cwd=folder, capture_output=True, input=b"")
    assert done.returncode == 0 and b"too large" not in done.stdout, done.stdout.decode(errors="replace")
    return subprocess.check_output([program("pdftotext"), "-layout", "main.pdf", "-"], cwd=folder, text=True)


def test_text_stays_text_in_latex(hostile, tmp_path):
    write_report(hostile, tmp_path)
    text = compiled(tmp_path)
    for part in ("<script>alert(1)</script>", "=1+1", "50% & $x", "[red]a|b[/red]", r"\input{x} #", "(U+4E2D)"):
        assert part in text


def test_a_whole_paper_table_compiles(tmp_path):
    write_report(
        sweep(*table1(["qwen2.5-vl-3b", "qwen2.5-vl-7b", "llava-1.5-7b"], count=8), name="carve_table1"), tmp_path
    )
    assert compiled(tmp_path).count("87.5 (↑75.00)") == 12


def test_a_report_imports_nothing_heavy():
    code = "import sys, foveate.report.write; print(*{'torch', 'pandas', 'matplotlib', 'wandb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
