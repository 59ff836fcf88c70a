"""No run costs the user a file or a table."""

import shutil
from pathlib import Path

import pytest
from cli_runs import Output, foveate, write_questions


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def earlier_runs():
    return [Output(folder) for folder in sorted(Path("outputs/run/earlier").glob("*"))]


@pytest.mark.parametrize("name", ["samples.jsonl", "paper.csv", "run.json"])
def test_a_users_file_is_never_replaced_or_deleted(name, toy_run, loads):
    data = write_questions(name="samples.jsonl" if name == "samples.jsonl" else "questions.jsonl")
    with Path(name).open("a") as file:
        file.write("\n")
    before = contents(".")
    assert f"{name} would be overwritten" in foveate("run", *toy_run, *data, "output=.")
    assert (contents("."), loads) == (before, [])


@pytest.mark.slow
def test_an_edited_table_and_a_users_picture_stay(toy_run):
    assert foveate("run", *toy_run, "method=carve", "pictures=1", "limit=1") == 0
    picture = Path("outputs/run/pictures/cell1_mine.png")
    picture.write_text("mine")
    assert foveate("report") == 0
    assert picture.read_text() == "mine"
    Path("outputs/run/table.tex").write_text("polished")
    assert "table.tex would be overwritten" in foveate("report")
    assert Path("outputs/run/table.tex").read_text() == "polished"


@pytest.mark.slow
def test_a_different_run_keeps_the_earlier_tables_and_the_same_run_adds_none(toy_run, caplog):
    assert foveate("run", *toy_run) == 0
    first = Output().table
    assert foveate("run", *toy_run, "batch_size=2") == 0
    assert not earlier_runs()
    assert foveate("run", *toy_run, "method=pai") == 0
    (earlier,) = earlier_runs()
    assert str(earlier.folder) in caplog.text
    assert foveate("report", f"output={earlier.folder}") == 0
    assert earlier.table == first
    assert {row["method"] for row in Output().table} == {"pai"}


@pytest.mark.slow
def test_two_different_runs_at_once_each_keep_their_tables(toy_run, monkeypatch):
    from foveate.workers import worker

    load_model = worker.load_model

    def let_another_run_start_and_end(*arguments):
        monkeypatch.setattr(worker, "load_model", load_model)
        assert foveate("run", *toy_run, "method=pai") == 0
        return load_model(*arguments)

    monkeypatch.setattr(worker, "load_model", let_another_run_start_and_end)
    assert foveate("run", *toy_run) == 0
    assert foveate("report") == 0
    assert [{row["method"] for row in run.table} for run in (Output(), *earlier_runs())] == [{"baseline"}, {"pai"}]


@pytest.mark.slow
def test_report_leaves_good_tables_alone_once_the_store_or_photos_have_moved(toy_run):
    assert foveate("run", *toy_run) == 0
    before, table = contents("outputs"), Output().table
    for name, cause in (("store", "set store="), ("1.png", "1.png"), ("questions.jsonl", "questions.jsonl")):
        shutil.move(name, "moved")
        message = foveate("report")
        assert contents("outputs") == before
        assert cause in message
        shutil.move("moved", name)
    shutil.move("store", "moved")
    assert foveate("report", "store=moved") == 0
    assert Output().table == table
    write_questions(images=4)
    assert "has gained samples" in foveate("report", "store=moved")
    assert Output().table == table
