import pytest
from report_sweeps import cell, fail_last, first, read_csv, sweep, table1

from foveate.report.metrics import Measure
from foveate.report.paper import Paper
from foveate.report.published import agreements, published_figures
from foveate.report.summaries import summarise
from foveate.report.write import write_report

pytestmark = pytest.mark.usefixtures("without_plots")

ACCURACY = Measure("accuracy")
PAPER = {
    "model": "llava-1.5-7b",
    "dataset": "vstar",
    "protocol": "carve",
    "settings": {"steps": "end", "layers": [20, 25]},
}


def verdict(scored):
    (found,) = agreements(summarise(sweep(scored)).cells[0], ACCURACY, None)
    return found.published.value, found.verdict, "; ".join(found.reasons)


def test_the_figures_are_the_papers(shared):
    def row(figure):
        settings = {"general": figure.settings["general"]} if "general" in figure.settings else figure.settings
        variant = " ".join(f"{key}={value}".replace(", ", ",") for key, value in settings.items())
        variant = "decoding=sample" if figure.decoding == "sample" else variant
        dataset = f"{figure.dataset}-1000" if figure.table.name == "carve_table4" else figure.dataset
        name = figure.measure.metric.replace("latency_seconds", "gpu_seconds_a6000")
        return figure.table.name, figure.model, figure.method, variant, dataset, name, figure.value

    reference = [list(line.values()) for line in read_csv(shared / "reference/published.csv")]
    papers = [figure for figure in published_figures() if figure.table.name.startswith(("carve", "adaiat"))]
    assert sorted(map(row, papers)) == sorted((*line[:-1], float(line[-1])) for line in reference)


def test_consistent_or_differs():
    changed = ["method.steps", "dataset.path", "batch_size"]
    assert verdict(cell("carve_released", first(120, 191), changed=changed, **PAPER)) == (66.5, "consistent", "")
    assert verdict(cell("carve_released", first(100, 191), **PAPER)) == (66.5, "differs", "")


@pytest.mark.parametrize(
    ("scored", "reason"),
    [
        (cell("carve_released", first(127, 191), **PAPER | {"model": "smolvlm-256m"}), "another model"),
        (cell("carve_released", first(127, 191), **PAPER | {"protocol": "standard"}), "another protocol"),
        (cell("carve_released", first(127, 191), changed=["method.p"], **PAPER), "other settings (method.p)"),
        (cell("carve", first(127, 191), **PAPER), "another preset"),
        (cell("carve_released", first(66, 100), **PAPER), "a subset"),
        (fail_last(cell("carve_released", first(127, 191), **PAPER), 1), "incomplete"),
    ],
)
def test_not_comparable(scored, reason):
    value, found, reasons = verdict(scored)
    assert (value, found) == (66.5, "not comparable")
    assert reasons.startswith(reason) and ";" not in reasons


def test_another_checkpoint_is_not_comparable():
    scored = cell("carve_released", first(127, 191), **PAPER)
    scored.config["model"]["path"] = "my/finetune"
    assert verdict(scored) == (66.5, "not comparable", "another checkpoint")


def test_table_1_shows_the_three_cells_where_the_paper_disagrees_with_itself(tmp_path):
    models = "qwen2.5-vl-3b", "qwen2.5-vl-7b", "llava-1.5-7b", "llava-1.5-13b"
    write_report(sweep(*table1(models, count=8), name="carve_table1"), tmp_path)
    notes = [line for line in (tmp_path / "table.md").read_text().splitlines() if line.startswith("†")]
    pairs = ("56.5", "57.1"), ("57.9", "58.2"), ("76.5", "76.9")
    for note, (one, two) in zip(notes, pairs, strict=True):
        assert f"{one} in CARVE Table 1" in note and f"{two} in CARVE Table 2" in note
    assert sum(row["kind"] == "published" for row in read_csv(tmp_path / "comparisons.csv")) == 64 + 3


@pytest.mark.parametrize(("right", "expected"), [(720, "consistent"), (680, "differs")])
def test_table_4_is_compared_as_a_mean_over_seeds(right, expected):
    setup = {"model": "qwen2.5-vl-3b", "dataset": "textvqa", "protocol": "carve", "subset": 1000}
    table4 = sweep(*(cell("baseline", first(right + s, 1000), seed=s, **setup) for s in range(3)), name="carve_table4")
    findings, paper = summarise(table4), Paper.from_config(table4.paper)
    (found,) = agreements(findings.placed[0], ACCURACY, paper)
    assert (found.published.value, found.verdict) == (72.4, expected)
    assert agreements(findings.cells[0], ACCURACY, paper) == []


def test_table_1_on_another_model_shows_table_1s_figures(tmp_path):
    cells = table1(["smolvlm-256m"], ["pope", "textvqa"], count=8)
    for each in cells:
        if each.label.method != "baseline":
            each.config["method"]["layers"] = [19, 23]
    write_report(sweep(*cells, name="carve_table1"), tmp_path)
    rows = [row for row in read_csv(tmp_path / "comparisons.csv") if "Table 1" in row["against"]]
    assert [float(row["reference"]) for row in rows] == [83.6, 86.8, 89.0, 89.0, 47.8, 57.9, 58.2, 57.9]
    assert {row["verdict"] for row in rows} == {"not comparable"}
    assert "Table 3" not in (tmp_path / "table.md").read_text()


def test_another_edition_of_a_dataset_has_no_counterpart():
    scored = cell("baseline", first(4, 8), model="llava-1.5-7b", dataset="pope")
    scored.config["dataset"]["source"] = "gqa"
    assert "CARVE Table 1" not in [
        each.published.table.title for each in agreements(summarise(sweep(scored)).cells[0], ACCURACY, None)
    ]


def test_two_papers_figures_are_not_called_one_papers(tmp_path):
    write_report(sweep(cell("baseline", first(90, 191), model="llava-1.5-7b", dataset="vstar")), tmp_path)
    text = (tmp_path / "table.md").read_text()
    assert "Papers with different protocols differ" in text
    assert "disagrees with itself" not in text
