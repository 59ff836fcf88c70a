"""`resume=true`, and what makes several processes one run."""

import os
import shlex
import socket
import time
from pathlib import Path

import psutil
import pytest
from cli_runs import Output, foveate, start, stored, write_questions

from foveate.store.store import Store

LOGGING = """
@dataclass(frozen=True)
class Mine(foveate.Method):
    log: str
    file: str

    def __call__(self, question):
        with open(self.log, "a") as log:
            print(question.wording, file=log)
        return (yield from question.answer(question.image.rotate(90)))
"""


@pytest.fixture
def sweep(toy_run, user_method):
    Path("w.txt").write_text("old")
    folder = user_method("turned", LOGGING, settings="log: log.txt\nfile: w.txt")[:2]
    return ["run", "-m", *toy_run, *folder, "method=baseline,turned", "decoding=sample", "batch_size=2"]


@pytest.fixture
def interrupted(sweep, monkeypatch):
    """Runs the sweep until its first answers are stored."""

    def run():
        def append_and_stop(store, lines, append=Store.append):
            append(store, lines)
            if len(stored()) >= 4:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Store, "append", append_and_stop)
            assert foveate(*sweep) == 130
        assert len(stored()) < 12

    return run


@pytest.mark.slow
def test_the_printed_command_gives_an_uninterrupted_runs_results(sweep, interrupted, caplog):
    interrupted()
    (command,) = (line.partition("this run: ")[2] for line in caplog.messages if "to continue" in line)
    assert foveate(*shlex.split(command)[1:]) == 0
    assert len(stored()) == 12
    assert foveate(*sweep, "store=whole", "output=expected") == 0
    assert (Output().answers, Output().scores) == (Output("expected").answers, Output("expected").scores)


@pytest.mark.slow
def test_resume_alone_repeats_the_saved_command(interrupted):
    assert "holds no run" in foveate("run", "resume=true")
    interrupted()
    assert foveate("run", "resume=true") == 0
    assert len(stored()) == len(Output().samples) == 12


@pytest.mark.slow
def test_resume_mixes_no_versions_of_the_source_or_of_a_named_file(sweep, user_method):
    assert foveate(*sweep, "limit=1") == 0
    Path("w.txt").write_text("new")
    assert "the file that method.file names has changed" in foveate(*sweep, "limit=1", "resume=true")
    user_method("turned", LOGGING.replace("90", "180"), settings="log: log.txt\nfile: w.txt")
    assert foveate(*sweep, "limit=1", "resume=true") == 0
    assert len(stored()) == 3


@pytest.mark.slow
def test_a_requeued_slurm_job_is_the_same_run_but_a_second_command_in_it_is_not(sweep, interrupted, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    interrupted()
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    for records in (12, 18):
        assert foveate(*sweep) == 0
        assert len(stored()) == records


@pytest.mark.slow
def test_unreferenced_answers_are_listed_and_removed(sweep, capsys):
    for output in ("first", "run", "run"):
        assert foveate(*sweep, "limit=1", f"name={output}") == 0
    Path("outputs/first").rename("outputs/renamed")
    capsys.readouterr()
    assert foveate("store") == 0
    listed = capsys.readouterr().out
    assert [listed.count(f"  {serves}  ") for serves in ("any run", "its run", "unreferenced")] == [1, 2, 1]
    assert foveate("store", "remove=unreferenced") == 0
    assert len(stored()) == 3
    assert foveate("report", "outputs/renamed") == foveate("report") == 0


@pytest.mark.slow
def test_a_read_only_store_serves_but_is_refused_if_it_lacks_answers(toy_run, loads, monkeypatch):
    assert foveate("run", *toy_run, "limit=1") == 0
    access = os.access  # permissions do not bind root, who often runs the tests
    monkeypatch.setattr(
        os, "access", lambda path, *mode, **more: Path(path).name != "v3" and access(path, *mode, **more)
    )
    assert foveate("run", *toy_run, "limit=1") == 0
    assert "lacks answers and is read-only" in foveate("run", *toy_run)
    assert len(loads) == 1


@pytest.mark.slow
@pytest.mark.parametrize("how", ["alone", "workers", "torchrun", "submitit"])
def test_a_killed_sweep_is_resumed_and_repeats_nothing(how, sweep):
    write_questions(20)
    assert foveate(*sweep, "store=whole", "output=expected", "method.log=other.txt") == 0

    def launch(*more):
        before = []
        if how == "torchrun":
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                port = probe.getsockname()[1]
            before = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
        spread = {"workers": ["workers=2"], "submitit": ["workers=2", "hydra/launcher=submitit_local"]}.get(how, [])
        return start(*sweep, *spread, *more, before=before)

    process, deadline = launch(), time.monotonic() + 300
    while len(stored()) < 8:
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for member in family:
        member.kill()
    process.communicate()
    assert len(stored()) < 80

    process = launch("resume=true")
    printed = process.communicate(timeout=300)
    assert process.returncode == 0, printed
    assert (Output().answers, Output().scores) == (Output("expected").answers, Output("expected").scores)
    assert len(stored()) == 80
