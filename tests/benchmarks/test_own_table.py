"""A user's own benchmark: a local table, and a YAML file that describes it."""

import re
from pathlib import Path

import pytest
from benchmark_servers import parquet, swatch
from cli_runs import foveate

from foveate.benchmarks.custom import Custom
from foveate.benchmarks.table import Table
from foveate.errors import InputError

ROWS = "image,question,A,B,answer,pair,level\n0.png,Why?,red,blue,A,p,1\n1.png,How?,red,blue,B,p ,p\n"


@pytest.fixture
def table(here):
    Path("data").mkdir()
    for number in range(2):
        Path(f"data/{number}.png").write_bytes(swatch(number))
    Path("data/t.csv").write_text(ROWS)
    return lambda path="data/t.csv", **settings: Table(file="mine", path=path, options=["A", "B"], **settings)


def test_a_local_table_names_its_images_by_path(table):
    names, *rows = (line.split(",") for line in ROWS.splitlines())
    Path("data/t.parquet").write_bytes(parquet([dict(zip(names, row, strict=True)) for row in rows]))
    samples = table().samples()
    assert [(each.answers, each.image.read()) for each in samples] == [(("A",), swatch(0)), (("B",), swatch(1))]
    assert table("data/t.parquet").samples() == samples
    Path("data/0.png").write_bytes(swatch(5))
    assert table().samples()[0].image.read() == swatch(5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"answer": "{{ 'ABCD'[answer | int] }}"}, "invalid literal for int.*'A'"),
        ({"group": "{pair}/{level}"}, "no column `{pair}/{level}`"),
        ({"prompt": "{question} Be brief."}, "the same for every row"),
        ({"letters": "AB"}, "needs a dataset.prompt"),
        ({"report_by": ["pair", "level"]}, "`pair` and `level` both have the value 'p'"),
    ],
)
def test_a_description_that_would_mislead_is_refused(table, settings, message):
    with pytest.raises(InputError, match=message):
        table(**settings).samples()


def test_splits_and_groups_compare_as_trimmed_texts(table):
    benchmark = table(report_by="level", unions={"low": [0, 1]}, group="pair")
    first, second = benchmark.samples()
    assert benchmark.splits_of(first) == ("1", "low")
    assert first.bundle == second.bundle


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path: data/t.csv\n", r"needs `defaults: \[table, _self_\]`"),
        ("defaults: [table, _self_]\nprompt: {{ question }}\n", "mine.yaml.*line 2.*in quotes"),
    ],
)
def test_a_slip_in_the_yaml_file_is_named(table, text, message):
    Path("mine/dataset").mkdir(parents=True)
    Path("mine/dataset/mine.yaml").write_text(text)
    assert re.search(message, foveate("prepare", "dataset=mine", "--config-dir", "mine"))


@pytest.mark.parametrize("row", [",Is <image 1> red?", "0.png|1.png,Is <image 3> red?", ",Is <image\u00a01> red?"])
def test_a_mark_without_its_image_is_refused(table, row):
    Path("data/q.csv").write_text(f"images,question\n{row}\n", encoding="utf-8")
    with pytest.raises(InputError, match="no such image"):
        Custom(path="data/q.csv").samples()


def test_an_empty_image_cell_hides_no_other_column(table):
    Path("data/q.csv").write_text("image,images,question\n0.png,,Why?\n,0.png|1.png,How?\n")
    assert [len(each.images) for each in Custom(path="data/q.csv").samples()] == [1, 2]
