"""The store itself: damage, many cells, and `foveate store`."""

import resource
from pathlib import Path

import psutil
import pytest
from cli_runs import Output, foveate, stored


@pytest.mark.slow
def test_lines_that_are_no_records_are_passed_over(toy_run):
    assert foveate("run", *toy_run, "limit=2") == 0
    (file,) = Path("store").rglob("*.jsonl")
    damage = b'{}\n7\nnull\n[1]\n{"key": 1}\n{"key": "a"}\n\0\0\n'
    file.write_bytes(damage + file.read_bytes() + b'{"key":"b","prediction":"to')
    assert foveate("run", *toy_run) == 0
    assert len([line for line in stored() if b"token_ids" in line]) == len(Output().samples) == 6


@pytest.mark.slow
def test_more_cells_than_file_handles(toy_run):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 20, limits[1]))
    try:
        status = foveate("run", "-m", *toy_run, "method=iat", "method.alpha=range(30)", "limit=1", "max_new_tokens=1")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (status, len(stored())) == (0, 30)


@pytest.mark.slow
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
