"""What a paper needs of a report: names, columns, spreads, costs, and no local path."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from cli_runs import Output, foveate, stored, write_pope
from report_sweeps import (
    TWO_COLUMNS,
    captions,
    cell,
    compiled,
    fail_last,
    first,
    lines,
    questions,
    sweep,
    three_benchmarks,
)

from foveate.errors import InputError
from foveate.records import Record
from foveate.report.local_paths import PathHider
from foveate.report.plots import make_plots
from foveate.report.render import latex
from foveate.report.render.drawing import make_figure
from foveate.report.summaries import summarise
from foveate.report.tables import make_tables
from foveate.report.write import write_report


def tables_of(*cells, **settings):
    made = replace(sweep(*cells), **settings)
    return make_tables(summarise(made), made)


def names(table):
    return [row.keys[0] for row in table.rows]


def methods(*presets, **config):
    return [cell(name, first(4 + number, 9), **config) for number, name in enumerate(presets)]


def test_no_table_plot_or_caption_holds_a_local_path(tmp_path):
    cells = []
    for checkpoint in ("/home/ann lee/lr4/final", "/home/ann lee/lr5/final", "ann/tuned"):
        model = {"name": "toy", "path": checkpoint, "hub_id": "hub/toy"}
        its = [cell("adaiat", first(5, 9), settings={"stats": f"/home/ann lee/{name}.json"}) for name in "ab"]
        its += [*methods("baseline"), fail_last(cell("vcd", first(4, 9)), 1, "cannot read image /data/ann/1.jpg")]
        cells += [replace(each, config=each.config | {"model": model}) for each in its]
    made = sweep(*cells[:8], *cells[10:])
    write_report(made, tmp_path)
    texts = [(tmp_path / name).read_text() for name in ("table.tex", "efficiency.tex", "details.tex", "table.md")]
    texts += [path.name + str(path.read_bytes()[-2000:]) for path in (tmp_path / "plots").glob("*.pdf")]
    texts.append(repr(PathHider.of(made.cells)(make_plots(summarise(made)))))
    texts += re.findall("<(?:title|h1)>.*", (tmp_path / "report.html").read_text())
    assert len(texts) > 7
    assert not [text for text in texts if "ann lee" in text or "ann/" in text or "/home" in text]
    assert all(part in texts[3] for part in ("final (lr4)", "final (lr5)", "stats=a.json", "read image 1.jpg"))


def test_text_with_slashes_that_is_no_path_stays():
    hide = PathHider([{"method": {"prompt": "yes/no", "model": "openai/clip"}}])
    text = "yes/no, openai/clip, ms/token, a / b, </b>, https://example.org/a/b"
    assert hide(text) == text


def test_a_file_in_a_folder_of_the_settings_keeps_only_its_own_name():
    assert PathHider([{"data": "/home/ann lee"}])("cannot read /home/ann lee/coco/1.jpg") == "cannot read 1.jpg"


def test_every_main_table_of_captions_gives_their_length():
    cells = captions("baseline", [4] * 9, [1] * 9, [56] * 9), captions("pai", [1] * 9, [0] * 9, [13] * 9)
    assert [line[-1].rstrip("*") for line in lines(tables_of(*cells).main)] == ["56.0", "13.0"]
    chosen = tables_of(*cells, columns=["chair_s"]).main
    assert [column.title for column in chosen.columns] == ["CS↓"]
    assert "Captions on CHAIR average 13.0 (PAI" in " ".join(chosen.notes)


def test_captions_have_a_length_even_if_their_benchmark_counts_no_words():
    samples = [replace(sample, task="caption") for sample in questions(2)]
    scored = cell("baseline", [True, True], samples=samples)
    scored.rows[0].record.prediction = "<think>Let me see.</think>A dog sleeps."
    table = tables_of(scored).main
    assert (table.columns[-1].title, table.rows[0].entries[-1].text) == ("Length", "2.0")


def test_the_caption_names_the_methods_that_nobody_tuned_for_the_model():
    def remark(*cells):
        return [note for note in tables_of(*cells).main.notes if "tuned" in note]

    presets = "baseline", "vcd", "dola", "zoom", "mine"
    assert remark(*methods(*presets, model="smolvlm-256m")) == [
        "VCD and DoLa ran at defaults that were not tuned for smolvlm-256m."
    ]
    assert remark(*methods(*presets, model="llava-1.5-7b"))[0].startswith("DoLa and Zoom ran at")
    assert remark(*methods("vcd", changed=["method.alpha"]), *methods("dola", changed=["model.dola.exits"])) == []
    assert remark(*methods("adaiat", changed=["method.stats"])) != []
    (declared,) = methods("vcd")
    declared.config["model"]["tuned"] = ["vcd"]
    assert remark(declared) == []


def test_a_mean_over_seeds_has_its_standard_deviation(tmp_path):
    cells = [cell("baseline", first(right, 20), seed=seed) for seed, right in enumerate((10, 12, 14))]
    table = tables_of(*cells, cell("vcd", first(5, 20), seed=0)).main
    assert [line[-1] for line in lines(table)] == ["60.0±10.0", "25.0"]
    assert "60.0±10.0" in compiled(latex.paper_file(table), TWO_COLUMNS, tmp_path)[0]


@pytest.mark.parametrize(
    ("rights", "images", "reason"),
    [((3, 0), 3, "fewer than 5 images"), ((55, 50), 100, "fewer than 6 images differ"), ((50, 50), 100, None)],
)
def test_the_footnote_gives_the_reasons_of_the_verdicts_above_it(rights, images, reason):
    table = tables_of(cell("vcd", first(rights[0], images)), cell("baseline", first(rights[1], images))).evidence[0]
    footnotes = [note for note in table.fine_print if note.startswith("Too few")]
    assert table.rows[0].entries[-1].text == ("too few to tell" if reason else "within noise")
    assert [reason in note for note in footnotes] == ([True] if reason else [])


def test_samples_jsonl_holds_a_methods_extra(tmp_path, without_plots):
    (scored,) = methods("opera")
    scored.rows[0].record.extra = {"rollbacks": 2}
    write_report(sweep(scored), tmp_path)
    assert [line["extra"] for line in Output(tmp_path).samples[:2]] == [{"rollbacks": 2}, None]


def timed(scored, times, hardware="H100"):
    for row in scored.rows:
        row.record.solo_seconds, row.record.image_tokens = 0.5 * times, 576 / times
    timing = Record("", seconds=times, hardware=hardware, token_seconds=0.02 * times, peak_bytes=times * 14 * 10**9)
    return replace(scored, timing=replace(timing, first_token_seconds=0.1 * times), hardware=[hardware])


def test_the_efficiency_table(tmp_path):
    baseline, vcd, dola = methods("baseline", "vcd", "dola")
    table = tables_of(timed(baseline, 1), timed(vcd, 2), timed(dola, 2, "A100")).efficiency
    assert [line[2:] for line in lines(table)] == [
        tuple(f"{text} (1.00×)" for text in ("0.500", "250.0", "1.00", "20.0", "100", "14.00", "576")),
        (*(f"{text} (2.00×)" for text in ("1.000", "500.0", "2.00", "40.0", "200", "28.00")), "288 (0.50×)"),
        ("1.000", "500.0", "2.00", "40.0", "200", "28.00", "288 (0.50×)"),
    ]
    assert compiled(latex.paper_file(table), TWO_COLUMNS, tmp_path)[0].count("2.00×") == 6
    assert not table.advice and "latency=8" in tables_of(*methods("baseline")).efficiency.advice


def test_labels():
    assert names(tables_of(*methods("baseline", "vcd", label="Ours")).main) == ["Baseline", "Ours"]
    assert names(tables_of(*methods("baseline", label="Plain")).main) == ["Plain"]
    assert names(tables_of(*methods("baseline", "vcd", "dola", label={"dola": "Ours"})).main)[1:] == ["VCD", "Ours"]
    swept = [cell("vcd", first(4, 9), settings={"alpha": alpha}, label="Ours") for alpha in (1, 2)]
    assert names(tables_of(*swept).main) == ["Ours, alpha=1", "Ours, alpha=2"]
    swept[1].config["label"] = "Ours (strong)"
    assert names(tables_of(*swept).main) == ["Ours", "Ours (strong)"]


@pytest.mark.parametrize(
    ("label", "message"),
    [("Ours", "would name vcd and dola"), ({"vcd": "DoLa"}, "2 rows would be called DoLa"), ({"x": "y"}, "not among")],
)
def test_a_label_must_name_one_method(label, message):
    with pytest.raises(InputError, match=message):
        tables_of(*methods("baseline", "vcd", "dola", label=label))


def test_the_user_chooses_columns_and_orders_rows():
    columns = ["chair/length", "chair/chair_s", "pope/popular/accuracy", "pope/solo_seconds"]
    tables = tables_of(*three_benchmarks(["toy"]), columns=columns, rows=["adaiat", "vcd"])
    assert [column.full_title for column in tables.main.columns][:3] == ["CHAIR Length", "CHAIR CS↓", "POPE Pop.↑"]
    assert lines(tables.main)[0][1:] == ("AdaIAT", "53.0*", "29.0*", "82.2*", "270.00")
    assert names(tables.main)[:3] == names(tables.efficiency)[:3] == ["AdaIAT", "VCD", "Baseline"]
    assert "V*" not in tables.main.title and "9 comparisons" in " ".join(tables.main.notes)
    with pytest.raises(InputError, match="there is no pope/acuracy; the metrics are accuracy"):
        tables_of(*three_benchmarks(["toy"]), columns=["pope/acuracy"])


def test_differences_plots_and_cards_follow_the_users_rows_and_label(tmp_path, without_plots):
    made = replace(sweep(*methods("baseline", "vcd", "dola", label={"dola": "Ours"})), rows=["Ours"])
    findings = write_report(made, tmp_path)
    assert names(make_tables(findings, made).evidence[0]) == ["Ours", "VCD"]
    assert list(make_plots(findings)[0].differences) == ["Ours", "VCD"]
    assert '"methods":["baseline","Ours"]' in (tmp_path / "report.html").read_text()


def test_any_split_can_be_a_column_with_its_verdict():
    samples = questions(60, splits=("ocr", "maths"))
    cells = cell("baseline", first(0, 60), samples=samples), cell("vcd", [True, False] * 30, samples=samples)
    table = tables_of(*cells, columns=["quiz/ocr/accuracy", "quiz/maths/accuracy"]).main
    assert ([column.title for column in table.columns], lines(table)[1][2:]) == (
        ["ocr Acc.↑", "maths Acc.↑"],
        ("100.0*", "0.0"),
    )


def test_latex_labels_differ_between_runs_and_tables():
    one, again, other = (tables_of(*methods("baseline", name)) for name in ("vcd", "vcd", "dola"))
    assert one.main.label == again.main.label != other.main.label
    assert len({table.label for table in one.all}) == len(one.all)
    assert tables_of(*methods("vcd"), name="my table").main.label == "my-table"


def test_the_cost_plot_says_that_its_axis_is_logarithmic():
    (plot,) = [each for each in make_plots(summarise(sweep(*methods("baseline", "vcd")))) if "cost" in each.title]
    assert make_figure(plot).axes[0].get_xlabel() == "GPU time per sample (s), logarithmic scale"


def test_labels_rows_and_columns_generate_nothing_again(toy_run, without_plots):
    run = "run", "-m", *toy_run, "method=baseline,iat,vcd"
    for slip, message in (("label=Ours", "say which"), ("rows=[x]", "not among"), ("columns=[x/f1]", "datasets")):
        assert message in foveate(*run, slip)
    assert stored() == [] and foveate(*run) == 0
    answers = stored()
    assert foveate(*run, "label={iat:Ours}", "rows=[vcd,Ours]", "columns=accuracy", "reference=Ours") == 0
    assert stored() == answers
    for more, order in (([], ["VCD", "Ours", "Baseline"]), (["rows=[Ours]"], ["Ours", "Baseline", "VCD"])):
        assert foveate("report", "outputs/run", *more) == 0
        rows = [line.split(" & ") for line in Path("outputs/run/table.tex").read_text().splitlines() if " & " in line]
        assert [(name, len(figures)) for name, *figures in rows[2:]] == [(name, 1) for name in order]
    assert {row["method"] for row in Output().table} == {"baseline", "iat", "vcd"}


@pytest.mark.slow
def test_a_co_author_rebuilds_a_table_with_the_data_elsewhere(toy_run, here, without_plots, monkeypatch):
    (here / "mine").mkdir()
    monkeypatch.chdir("mine")
    write_pope(Path("data"))
    model = [text for text in toy_run if not text.startswith("dataset")]
    assert foveate("run", *model, "dataset=pope", "data=data", "name=pope") == 0
    assert foveate("run", *model, "dataset=custom", f"dataset.path={here / 'questions.jsonl'}", "name=own") == 0
    table = Path("outputs/pope/table.tex").read_text()
    monkeypatch.chdir(here)
    shutil.move("mine", "theirs")
    monkeypatch.chdir("theirs")
    shutil.move("data", here / "datasets")
    (here / "questions.jsonl").rename(here / "asked.jsonl")

    assert "data/pope: set data=" in foveate("report", "outputs/pope")
    assert "data=absent does not exist" in foveate("report", "outputs/pope", "data=absent")
    assert foveate("report", "outputs/pope", "data=../datasets") == 0
    assert Path("outputs/pope/table.tex").read_text() == table
    moved = "data=../datasets", "dataset=custom", "dataset.path=../asked.jsonl"
    assert foveate("report", "outputs/pope", "outputs/own", *moved) == 0
    assert len(Output("outputs/report").samples) == 12


@pytest.mark.parametrize("benchmarks", [8, 9, 10, 11])
def test_a_wide_table_with_spreads_stays_within_the_margins(benchmarks, tmp_path):
    cells = [
        cell(method, first(right + 3 * seed, 12), dataset=f"b{number}", seed=seed)
        for method, right in (("baseline", 3), ("a-longer-name", 5))
        for number in range(benchmarks)
        for seed in (0, 1)
    ]
    (page,) = compiled(latex.paper_file(tables_of(*cells).main), TWO_COLUMNS, tmp_path)
    assert page.count("±17.7") == 2 * benchmarks
