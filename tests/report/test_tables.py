import re
from dataclasses import replace

import pytest
from report_sweeps import (
    HOSTILE,
    ONE_COLUMN,
    TWO_COLUMNS,
    cell,
    compiled,
    fail_last,
    first,
    lines,
    sweep,
    table1,
    three_benchmarks,
)

from foveate.report.render import latex
from foveate.report.render.markup import as_markdown
from foveate.report.summaries import summarise
from foveate.report.tables import make_tables


def tables_of(*cells, **options):
    made = sweep(*cells, **options)
    return make_tables(summarise(made), made)


def test_the_main_table():
    table = tables_of(*three_benchmarks()).main
    assert table.title == (
        "Results on POPE (540 samples on 90 images), V* (191 samples on 191 images) "
        "and CHAIR (100 samples on 100 images)"
    )
    assert [column.full_title for column in table.columns] == [
        *("POPE Rand.↑", "POPE Pop.↑", "POPE Adv.↑", "POPE Acc.↑", "V* Acc.↑"),
        *("CHAIR CS↓", "CHAIR CI↓", "CHAIR F1↑", "CHAIR D1↑", "CHAIR Length"),
    ]
    assert [(block, len(rows)) for block, rows in table.blocks()] == [("llava-1.5-7b", 4), ("qwen2.5-vl-7b", 4)]
    chair_s = [row.entries[5] for row in table.rows[:4]]
    assert [(entry.line, entry.best) for entry in chair_s] == [
        ("50.0", False),
        ("43.0", False),  # significant alone, but not among 60 comparisons
        ("36.0*", False),
        ("29.0*", True),
    ]
    assert "| **29.0**\\* |" in as_markdown(table)
    assert all(part in " ".join(table.caption) for part in ("hub/llava-1.5-7b", "from Baseline", "60 comparisons"))


def test_the_caption_names_the_test_over_seeds():
    cells = [cell(method, first(4, 8), seed=seed) for method in ("baseline", "pai") for seed in (0, 1)]
    caption = " ".join(tables_of(*cells).main.caption)
    assert "means over 2 seeds" in caption and "tests over images and seeds" in caption


def test_headings_name_what_was_really_run():
    tuned = cell("baseline", first(4, 8), model="llava-1.5-7b")
    tuned.config["model"]["path"] = "/runs/finetune"
    table = tables_of(tuned).main
    assert table.rows[0].block == "finetune (as llava-1.5-7b)"
    assert table.caption[0].startswith("We ran finetune (as llava-1.5-7b) with")


def test_cells_that_cannot_be_compared_get_their_own_block_or_columns():
    cells = [cell("baseline", first(4, 8)), cell("baseline", first(2, 8), decoding={"name": "sample"})]
    table = tables_of(*cells, cell("baseline", first(1, 4), limit=4)).main
    assert [column.group for column in table.columns] == ["quiz", "quiz, limit=4"]
    assert [row.block for row in table.rows[:2]] == ["toy, greedy decoding", "toy, sample decoding"]
    assert not any(entry.best or entry.mark for row in table.rows for entry in row.entries)


def test_a_methods_setting_may_be_called_model():
    cells = [cell("clip_crop", first(n, 8), settings={"model": name}) for n, name in ((2, "small"), (4, "big"))]
    assert [line[1:] for line in lines(tables_of(*cells).main)] == [
        ("CLIP crop, model=small", "25.0"),
        ("CLIP crop, model=big", "50.0"),
    ]


def test_names_that_print_alike_keep_their_own_rows():
    table = tables_of(cell("vcd", first(2, 8)), cell("VCD", first(4, 8))).main
    assert [line[1:] for line in lines(table)] == [("VCD, name=vcd", "25.0"), ("VCD, name=VCD", "50.0")]


def test_half_of_pai_says_so():
    table = tables_of(cell("pai", first(2, 8)), cell("pai_guided", first(4, 8))).main
    assert [line[1] for line in lines(table)] == ["PAI (attn. only)", "PAI (guided)"]


def test_a_partial_figure_is_never_the_best():
    cells = cell("baseline", first(2, 9)), cell("pai", first(3, 9)), fail_last(cell("carve", first(9, 9)), 1)
    entries = [row.entries[0] for row in tables_of(*cells).main.rows]
    assert [(entry.line, entry.best) for entry in entries] == [("22.2", False), ("33.3", True), ("100.0‡", False)]


def time_columns(*cells):
    table = tables_of(*cells).evidence[-1]
    return {
        column.title: [row.entries[at].text for row in table.rows] for at, column in enumerate(table.columns[4:], 4)
    }


def test_the_time_is_that_of_the_cell_alone():
    assert time_columns(cell("baseline", first(4, 8))) == {"GPU time (s)": ["4.00"]}


def test_shared_time_stands_in_only_under_its_own_name():
    old = cell("baseline", first(4, 8))
    old.rows[0].record.solo_seconds = None
    assert time_columns(old) == {"GPU time, shared (s)": ["2.00"]}


@pytest.mark.parametrize(("device", "title"), [("cpu", "Wall time on CPU (s)"), (None, "Time (s)")])
def test_stored_cpu_seconds_are_never_called_gpu_time(device, title):
    scored = replace(cell("baseline", first(4, 8)), device=device)
    assert scored.config["device"] == "cuda"
    assert list(time_columns(scored)) == [title]


def test_times_from_different_hardware_say_so():
    on_cpu = replace(cell("baseline", first(4, 8)), device="cpu", hardware=["Xeon"])
    columns = time_columns(on_cpu, replace(cell("carve", first(4, 8)), hardware=["H100"]))
    assert columns == {"Time (s)": ["4.00", "4.00"], "Hardware": ["Xeon", "H100"]}


def test_remarks_on_the_scoring_are_shown_once():
    cells = [cell(method, first(4, 8)) for method in ("a", "b")]
    for each in cells:
        each.notes, each.config["protocol"]["scorer"] = ["read as LLaVA's answers"], "official"
    row = cells[1].rows[0]
    cells[1].rows[0] = row._replace(judgement=replace(row.judgement, misread=True))
    notes = tables_of(*cells).evidence[-1].notes
    assert notes[0] == "a, b: read as LLaVA's answers"
    assert notes[1].startswith("b: the official scorer misreads 1 of the replies")


@pytest.mark.slow
def test_two_models_four_methods_and_three_benchmarks_fit_a_two_column_page(tmp_path):
    table = tables_of(*three_benchmarks()).main
    source = latex.paper_file(table)
    assert source.count(r"\begin{tabular}") == source.count(r"\label{tab:run-") == 1
    (page,) = compiled(source, TWO_COLUMNS, tmp_path)
    rows = [line for line in page.splitlines() if re.match(r" *(Baseline|VCD|PAI[ a-z().]*|AdaIAT) +\d", line)]
    assert [re.findall(r"\d+\.\d+", row) for row in rows] == [[each.text for each in row.entries] for row in table.rows]


def test_a_small_table_takes_one_column(tmp_path):
    source = latex.paper_file(tables_of(*table1(["toy"], ["vstar"])).main)
    assert r"\begin{table}" in source and len(compiled(source, TWO_COLUMNS, tmp_path)) == 1


def test_a_table_too_wide_and_too_long_for_a_page_loses_nothing(tmp_path):
    cells = [cell(f"m{m}", first(1, 4), dataset=f"a-benchmark-{d}") for m in range(30) for d in range(12)]
    pages = compiled(latex.paper_file(tables_of(*cells).main), TWO_COLUMNS, tmp_path)
    assert "".join(pages).count("25.0") == 360


def test_the_details_of_a_whole_paper_table_compile(tmp_path):
    tables = tables_of(*table1(["qwen2.5-vl-3b", "qwen2.5-vl-7b", "llava-1.5-7b"], count=8), name="carve_table1")
    pages = compiled(latex.appendix_file([*tables.paper, *tables.evidence]), ONE_COLUMN, tmp_path)
    assert "".join(pages).count("87.5 (↑75.00)") == 12


def test_text_stays_text_in_latex(tmp_path):
    tables = tables_of(*(cell(text, first(2, 4)) for text in [*HOSTILE, "a--b"]), note=HOSTILE[4], name="a_b%")
    text = "".join(compiled(latex.paper_file(tables.main), TWO_COLUMNS, tmp_path))
    for part in ("<script>alert(1)</script>", "=1+1", "50% & $x", "[red]a|b[/red]", r"\input{x} #", "(U+4E2D)", "a--b"):
        assert part in text
