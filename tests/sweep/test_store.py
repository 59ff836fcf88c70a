"""The store itself: damage, many cells, `foveate store`, and what release 0.1.0 wrote."""

import json
import resource
import shutil
from pathlib import Path

import psutil
import pytest
from cli_runs import Output, foveate, stored
from hydra.utils import instantiate

from foveate.plan.planner import image_digest
from foveate.store.formats.v1 import dataset_as_it_was
from foveate.store.identity import digest

# Written by release 0.1.0 with RELEASE_COMMAND, on a toy LLaVA. `model` is a stand-in that cannot be loaded.
RELEASE = Path(__file__).with_name("release_0_1")
RELEASE_COMMAND = json.loads((RELEASE / "outputs/run/run.json").read_text())["command"]
RELEASE_ARGUMENTS = [word.strip("'") for word in RELEASE_COMMAND.split()[1:]]
RELEASED_SCENES = "d222197f0bc32e41fe14e8b38229c6a9"  # a hash of its demo's six images


def test_lines_that_are_no_records_are_passed_over(toy_run):
    assert foveate("run", *toy_run, "limit=2") == 0
    (file,) = Path("store").rglob("*.jsonl")
    damage = b'{}\n7\nnull\n[1]\n{"key": 1}\n{"key": "a"}\n\0\0\n'
    file.write_bytes(damage + file.read_bytes() + b'{"key":"b","prediction":"to')
    assert foveate("run", *toy_run) == 0
    assert len([line for line in stored() if b"token_ids" in line]) == len(Output().samples) == 6


def test_more_cells_than_file_handles(toy_run):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 20, limits[1]))
    try:
        status = foveate("run", "-m", *toy_run, "method=iat", "method.alpha=range(30)", "limit=1", "max_new_tokens=1")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (status, len(stored())) == (0, 30)


def test_the_store_command_lists_and_removes(toy_run, capsys):
    def listed(*options):
        capsys.readouterr()
        assert foveate("store", *options) == 0
        return [line.split() for line in capsys.readouterr().out.splitlines()[1:-1]]

    assert foveate("run", "-m", *toy_run, "method=baseline,pai", "method.alpha=0.25,2", "latency=1") == 0
    assert sorted(row[1:4] for row in listed()) == [["llava-1.5-7b", name, "6"] for name in ("baseline", "pai", "pai")]
    (strong,) = (row for row in listed("method=pai") if "alpha=2" in row)
    assert {"torch", "transformers", "cpu", "dtype=float32", "layers=[1,2]"} <= set(strong)

    assert "nothing was removed" in foveate("store", f"remove={strong[0]},0000zzzz")
    assert "needs model= or method=" in foveate("store", "remove=listed")
    assert len(listed(f"remove={strong[0]}")) == 1
    assert len(listed("method=baseline", "remove=listed")) == 1
    assert [("alpha=0.25" in row) for row in listed()] == [True]


@pytest.fixture
def release(here):
    shutil.copytree(RELEASE, here, dirs_exist_ok=True, copy_function=shutil.copyfile)
    Path("outputs/run/report.html").touch()


def values(output):
    names = ("method", "variant", "split", "metric")
    return {tuple(row[name] for name in names): (row["value"], row["n"]) for row in output.table}


def same_as_the_release():
    then = Output(RELEASE / "outputs/run")
    assert sorted(Output().answers) == sorted(then.answers)
    assert values(then).items() <= values(Output()).items()
    return True


def test_report_gives_the_releases_tables(release):
    shutil.move("store", "moved")
    assert "24 answers of this run cannot be found" in foveate("report")
    shutil.move("moved", "store")
    for _ in range(2):
        assert foveate("report") == 0
        assert same_as_the_release()
    assert "GPU time" not in Path("outputs/run/report.html").read_text()  # format v1 did not record the device


def test_reuse_any_accepts_the_releases_store(release, capsys):
    assert foveate(*RELEASE_ARGUMENTS, "--dry-run") == 0
    assert "24 answers are stored: foveate 0.1.0 made them" in capsys.readouterr().out
    assert foveate(*RELEASE_ARGUMENTS, "reuse=any") == 0
    assert same_as_the_release()
    assert "24 of these answers come from other code or versions" in Path("outputs/run/table.md").read_text()
    assert not Path("store/v3").exists()
    assert len(list(Path("outputs/run/earlier").glob("*/table.csv"))) == 1
    assert foveate("report") == 0
    assert same_as_the_release()


def test_columns_that_the_release_ignored_hide_none_of_its_answers(release):
    rows = map(json.loads, Path("questions.jsonl").read_text().splitlines())
    widened = [row | {"question_id": 50 + n, "hint": "Look.", "target": "cat"} for n, row in enumerate(rows)]
    Path("questions.jsonl").write_text("\n".join(map(json.dumps, widened)))
    assert foveate("report") == 0
    assert same_as_the_release()


def test_a_released_run_keeps_the_scenes_and_photos_that_it_had(here):
    def images(target, **settings):
        dataset = dataset_as_it_was({"_target_": f"foveate.benchmarks.{target}", **settings})
        return [sample.image for sample in instantiate(dataset).samples()]

    scenes = images("demo.Demo")
    assert digest([image_digest(image.read()) for image in scenes]) == RELEASED_SCENES
    for name in ("a.jpg", "b.jfif"):
        Path(name).write_bytes(scenes[0].read())
    assert [Path(image.name).name for image in images("custom.Custom", path=".")] == ["a.jpg"]


def test_the_store_command_lists_the_releases_cells(release, capsys):
    assert foveate("store") == 0
    assert "6 cells with 24 answers" in capsys.readouterr().out
