"""What releases 0.1.0 and 0.2.0 stored opens whole. Their own code wrote the folders beside this file."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from cli_runs import Output, foveate
from hydra.utils import instantiate

from foveate.benchmarks.base import Benchmark, Sample, select
from foveate.config.building import build
from foveate.config.settings import CellSpec, Component
from foveate.plan.planner import image_digest
from foveate.runs.saved import read_run
from foveate.store.formats.v1 import dataset_as_it_was
from foveate.store.formats.v2 import renamed
from foveate.store.identity import digest

# Written by release 0.1.0 with RELEASE_COMMAND, on a toy LLaVA. `model` is a stand-in that cannot be loaded.
RELEASE = Path(__file__).with_name("release_0_1")
RELEASE_COMMAND = json.loads((RELEASE / "outputs/run/run.json").read_text())["command"]
RELEASE_ARGUMENTS = [word.strip("'") for word in RELEASE_COMMAND.split()[1:]]
OLD_SCENES = "d222197f0bc32e41fe14e8b38229c6a9"  # a hash of its demo's six images

SECOND_RELEASE = Path(__file__).with_name("release_0_2")  # on the oracles' tiny LLaVA, with a trainer's file beside it
TINY_LLAVA = Path(__file__).parents[1] / "oracles/checkpoints/tiny-llava"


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


@pytest.mark.slow
def test_report_gives_the_releases_tables(release):
    shutil.move("store", "moved")
    assert "24 answers of this run cannot be found" in foveate("report")
    shutil.move("moved", "store")
    for _ in range(2):
        assert foveate("report") == 0
        assert same_as_the_release()
    assert "GPU time" not in Path("outputs/run/report.html").read_text()  # format v1 did not record the device


@pytest.mark.slow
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


def test_an_old_run_keeps_the_scenes_and_photos_that_it_had(here):
    def images(target, **settings):
        dataset = dataset_as_it_was({"_target_": f"foveate.benchmarks.{target}", **settings})
        return [sample.image for sample in instantiate(dataset).samples()]

    scenes = images("demo.Demo")
    assert digest([image_digest(image.read()) for image in scenes]) == OLD_SCENES
    for name in ("a.jpg", "b.jfif"):
        Path(name).write_bytes(scenes[0].read())
    assert [Path(image.name).name for image in images("custom.Custom", path=".")] == ["a.jpg"]


def test_the_store_command_lists_the_releases_cells(release, capsys):
    assert foveate("store") == 0
    assert "6 cells with 24 answers" in capsys.readouterr().out


@pytest.fixture
def second_release(here):
    shutil.copytree(SECOND_RELEASE, here, dirs_exist_ok=True, copy_function=shutil.copyfile)
    shutil.copytree(TINY_LLAVA, "model", copy_function=shutil.copyfile)
    Path("model/trainer_state.json").write_text('{"step": 1}\n')


def same_as_the_second_release(folder):
    then, now = Output(SECOND_RELEASE / folder), Output(folder)
    assert now.answers == then.answers
    assert [sample["score"] for sample in now.samples] == [sample["score"] for sample in then.samples]
    return True


@pytest.mark.slow
@pytest.mark.parametrize("name", ["run", "steered", "demo", "score"])
def test_the_second_releases_runs_are_reported_and_reused(name, second_release):
    folder = f"outputs/{name}"
    command = shlex.split(json.loads(Path(folder, "run.json").read_text())["command"])
    assert foveate("report", folder) == 0
    assert same_as_the_second_release(folder)
    if command[1] == "run":
        assert foveate(*command[1:], "reuse=any") == 0
        assert same_as_the_second_release(folder)
    assert not Path("store/v3").exists()


def test_the_second_releases_store_is_listed_and_not_trusted_unasked(second_release, capsys):
    assert foveate("store", "remove=unreferenced") == foveate("store") == 0
    assert "5 cells with 19 answers in" in capsys.readouterr().out
    command = shlex.split(json.loads(Path("outputs/run/run.json").read_text())["command"])
    assert foveate(*command[1:], "--dry-run") == 0
    assert "12 answers are stored: foveate 0.2.0 made them (reuse=any" in capsys.readouterr().out


@pytest.mark.parametrize("folder", [RELEASE, SECOND_RELEASE], ids=["0.1.0", "0.2.0"])
def test_every_dataset_can_be_built_as_older_runs_describe_it(folder, second_release):
    for config in json.loads((folder / "datasets.json").read_text()):
        assert isinstance(build(Component.parse(renamed(config))), Benchmark)


def test_an_older_runs_limit_still_cuts_a_bundle(second_release):
    pair = [Sample(name, None, "?", bundle="pair") for name in "ab"]
    (config,) = read_run(Path("outputs/steered")).configs
    assert select(pair, 1, whole_bundles=CellSpec.of(config).whole_bundles) == pair[:1]
