import io
import json
import re
import subprocess
import sys
import weakref

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from report_sweeps import HOSTILE, cell, fail_last, first, questions, read_csv, sweep, table1, three_benchmarks

from foveate.benchmarks.base import Judgement
from foveate.errors import InputError
from foveate.records import Record
from foveate.report.inputs import LazyCell
from foveate.report.render.markup import escape_markdown, printable
from foveate.report.render.terminal import print_tables
from foveate.report.summaries import summarise
from foveate.report.tables import make_tables
from foveate.report.write import table_frame, write_report

pytestmark = pytest.mark.usefixtures("without_plots")


def test_table_csv(tmp_path):
    samples = questions(8, splits=("odd", "even"))
    carve = cell("carve", first(5, 8), samples=samples, settings={"p": 0.4})
    carve.timing = Record("", seconds=1.5)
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
        ("all", "solo_seconds"): 4,
        ("all", "sample_seconds"): 0.5,
        ("all", "batched_token_seconds"): 0.25,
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
    assert done.items() >= (carve.label.texts | expected | {"question": "Is it 0?", "answers": ["yes"]}).items()
    assert (failed["id"], failed["prediction"], failed["error"]) == ("1", None, "cannot read image")


def test_an_incomplete_cell_is_marked_everywhere(tmp_path, capsys):
    cells = table1(["toy"], ["quiz"])
    fail_last(cells[1], 3)
    cells[2].rows, cells[2].error = [], "out of memory"
    write_report(sweep(*cells, name="carve_table1", note="A note."), tmp_path)
    shown = [(tmp_path / name).read_text() for name in ("table.md", "report.html")]
    shown.append((tmp_path / "table.tex").read_text() + (tmp_path / "details.tex").read_text())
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
    scored.timing = Record("", seconds=1.25)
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


def figures(text):
    return sorted(re.findall(r"(?<![\w.-])\d+\.\d+(?![\w.-])", text))


@pytest.mark.parametrize(("columns", "encoding"), [(80, "utf-8"), (50, "ascii")])
def test_the_terminal_cuts_no_figure(columns, encoding, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("LINES", "24")
    piped = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(piped, encoding))
    made = sweep(*three_benchmarks())
    tables = make_tables(summarise(made), made)
    print_tables(tables)
    lines = [line for line in piped.getvalue().decode(encoding).splitlines() if re.search(r"\d\*? *$", line)]
    assert figures("\n".join(lines)) == sorted(entry.text for row in tables.main.rows for entry in row.entries)
    assert max(map(len, lines)) <= columns


@pytest.mark.slow
@pytest.mark.parametrize(("width", "height", "titles"), [(100, 26, 1), (100, 56, 2), (220, 200, 4)])
def test_the_terminal_adds_only_what_fits_its_screen(width, height, titles, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("LINES", str(height))
    made = sweep(*three_benchmarks())
    print_tables(make_tables(summarise(made), made))
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith("Results on POPE (540 samples on 90 images)")
    assert lines.count("") == titles
    assert sum(1 + len(line) // (width + 1) for line in lines) <= height - 3


def test_the_users_files_are_neither_replaced_nor_deleted(tmp_path):
    cells = cell("baseline", first(4, 8)), cell("carve", first(5, 8))
    write_report(sweep(*cells), tmp_path)
    mine = [tmp_path / "plots/mine.pdf", tmp_path / "paper.csv", tmp_path / "pictures/cell1_mine.png"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    write_report(sweep(*cells), tmp_path)
    assert [path.read_text() for path in mine] == ["mine"] * 3

    before = (tmp_path / "table.csv").read_text()
    (tmp_path / "table.tex").write_text("edited")
    with pytest.raises(InputError, match=r"table\.tex would be overwritten"):
        write_report(sweep(cells[0]), tmp_path)
    assert ((tmp_path / "table.tex").read_text(), (tmp_path / "table.csv").read_text()) == ("edited", before)


def test_only_a_cell_and_its_reference_are_in_memory(tmp_path):
    scored, most_alive = [], []

    def stored(method, dataset):
        def score():
            most_alive.append(sum(each() is not None for each in scored))
            made = cell(method, first(4, 8), dataset=dataset)
            scored.append(weakref.ref(made))
            return made

        planned = cell(method, [], dataset=dataset)
        return LazyCell(planned.label, planned.config, score)

    cells = [stored(method, dataset) for method in ("a", "b", "c", "d", "baseline") for dataset in ("one", "two")]
    findings = write_report(sweep(*cells), tmp_path)
    assert [each.label for each in findings.cells] == [each.label for each in cells]
    assert len(scored) == 10 and max(most_alive) <= 2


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


@pytest.mark.slow
@given(st.text("\\`*_[]()<>|&$~#!:;ab \n", min_size=1).filter(str.strip) | st.sampled_from(HOSTILE))
def test_text_stays_text_in_markdown(text):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(f"| {escape_markdown(text)} |\n| --- |")
    (inline,) = [token for token in tokens if token.type == "inline"]
    assert [(child.type, child.content) for child in inline.children] == [("text", printable(text))]


def test_a_report_imports_nothing_heavy():
    code = "import sys, foveate.report.write; print(*{'torch', 'pandas', 'matplotlib', 'wandb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
