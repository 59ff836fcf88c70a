import base64
import math

import numpy as np
import pytest
from benchmark_servers import parquet, score, swatch
from PIL import Image

from foveate import focus
from foveate.benchmarks.hrbench import HrBench
from foveate.errors import InputError

COLOURS = ["red", "green", "blue", "None"]


def rows(questions):
    """As in the real table: the image is base64 text in each of a question's four rows. Red is always right."""
    table = []
    for order in range(4):
        options = COLOURS[-order:] + COLOURS[:-order] if order else COLOURS
        for number in range(questions):
            row = {"index": 4 * number + order, "question": "Which colour?", **dict(zip("ABCD", options, strict=True))}
            row |= {"answer": "ABCD"[order], "category": ("single", "cross")[number % 2], "cycle_category": order}
            table.append(row | {"image": base64.b64encode(swatch(number)).decode()})
    return table


def test_an_image_is_stored_once_for_its_four_orders(site, tmp_path):
    (tmp_path / "hr_bench_8k.parquet").write_bytes(parquet(rows(2)))
    benchmark = HrBench(path=tmp_path, size="8K")
    samples = benchmark.samples()
    assert [sample.id for sample in samples] == list("01234567")
    assert [sample.image.read() for sample in samples] == [swatch(0)] * 4 + [swatch(1)] * 4
    assert len(list(samples[0].image.path.parent.iterdir())) == len({sample.bundle for sample in samples}) == 2
    assert score(benchmark, ["A"] * 8) == {"accuracy": 25}
    assert score(benchmark, ["red"] * 8, "official") == {"accuracy": 100}


def test_each_size_comes_from_its_own_file_on_the_hub(site):
    site.add_dataset("lab/HR", {"hr_bench_4k.parquet": parquet(rows(200)), "hr_bench_8k.parquet": parquet(rows(3))})
    assert len(HrBench(hub="lab/HR").samples()) == 800
    assert not any("8k" in path for path, _ in site.requests)
    with pytest.raises(InputError, match="12 questions, not 800"):
        HrBench(hub="lab/HR", size="8k").samples()


def test_a_missing_order_another_size_and_another_format_are_refused(site, tmp_path):
    file = tmp_path / "hr_bench_4k.parquet"
    file.write_bytes(parquet(rows(2)[:-1]))
    with pytest.raises(InputError, match="index 4 has 3 rows"):
        HrBench(path=file).samples()
    with pytest.raises(InputError, match=r"set dataset\.size=4k"):
        HrBench(path=file, size="8k").samples()
    file.write_text("index\tquestion")
    with pytest.raises(InputError, match="as a parquet table"):
        HrBench(path=file).samples()


def test_a_huge_image_is_masked_like_a_small_one_and_not_enlarged_in_vain(monkeypatch):
    size = (301, 200)
    carved = focus.Focus(np.random.default_rng(0).random((6, 6)), (0, 0, *size), p=0.2)
    exact = carved.mask(size)
    monkeypatch.setattr(focus, "HUGE_PIXELS", 20_000)
    coarse = carved.mask(size)
    assert 0 < (coarse != exact).mean() < 0.01
    assert 19_000 < math.prod(focus.magnify(Image.new("RGB", size), coarse).size) <= 20_000
