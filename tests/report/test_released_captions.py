"""The authors' released captions, scored together as `foveate score` does."""

import re

import pytest
from report_sweeps import read_csv

from foveate.benchmarks.chair import Chair
from foveate.benchmarks.formats.predictions import read_predictions
from foveate.cells import Label, Variant
from foveate.records import Record
from foveate.report.inputs import Scored, ScoredCell, Sweep
from foveate.report.write import write_report

# Differences with their intervals over 10,000 resamples, from the oracles' SCORING.md.
EXPECTED = {
    ("greedy", "chair_s"): (-17.6, -22.0, -13.4, "better"),
    ("greedy", "chair_i"): (-5.0, -6.3, -3.9, "better"),
    ("greedy", "f1"): (1.5, 0.3, 2.8, "within noise"),  # the F1 gains have p-values of 0.01 to 0.02, before correction
    ("pai", "chair_s"): (-0.4, -4.8, 4.0, "within noise"),
    ("pai", "chair_i"): (0.5, -0.8, 1.7, "within noise"),
    ("pai", "f1"): (1.7, 0.4, 3.1, "within noise"),
}


def released(shared):
    folder = shared / "oracles/chair"
    ids = shared / "data/coco/adaiat_500_ids.txt"
    files = {"truth": folder / "ground_truth.json", "vocabulary": folder / "synonyms.txt"}
    chair = Chair(ids=ids, images=shared / "data/coco/val2014", **files)
    samples, cells = chair.samples(), []
    config = {"dataset": {"name": "chair"}, "protocol": {"name": "adaiat"}, "limit": None, "logger": {"name": "none"}}
    for name in ("pai", "greedy", "adaiat"):
        captions = read_predictions(folder / f"captions/{name}.jsonl", chair, samples).by_id
        texts = [captions[sample.id] for sample in samples]
        rows = list(map(Scored, samples, map(Record, texts), chair.judge(samples, texts, "standard")))
        cells.append(
            ScoredCell(Label("llava-1.5-7b", name, Variant(), "adaiat", "chair"), config, name, chair, 500, rows)
        )
    return Sweep("score", "foveate score", cells)


@pytest.mark.slow
def test_adaiat_beats_greedy_and_ties_with_pai(shared, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("nltk.data.path", [str(shared / "nltk_data")])
    write_report(released(shared), tmp_path)
    rows = read_csv(tmp_path / "comparisons.csv")
    ours = {(row["against"], row["metric"]): row for row in rows if row["method"] == "adaiat"}
    for key, (value, low, high, verdict) in EXPECTED.items():
        row = ours[key]
        assert (round(float(row["difference"]), 1), row["verdict"]) == (value, verdict)
        assert (float(row["low"]), float(row["high"])) == pytest.approx((low, high), abs=0.05 * (high - low))
    assert [row["verdict"] for row in rows if row["against"].startswith("AdaIAT Table 1")] == ["consistent"] * 12

    assert 0.005 < float(ours["pai", "f1"]["p_value"]) < 0.02

    assert re.search(r"AdaIAT +31.4\* +8.3\* +79.4\*? +0.60", capsys.readouterr().out)
    assert re.search(r"swap places on CS \(29\.\d against 29\.\d\)", (tmp_path / "table.md").read_text())
    assert "CS against Distinct-1" in (tmp_path / "report.html").read_text()
    assert "gpu_seconds" not in (tmp_path / "table.csv").read_text()
