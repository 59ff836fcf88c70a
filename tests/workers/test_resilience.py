"""Real processes, really killed. `make crash-test` does the same at many more moments."""

import resource
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from cli_runs import Output, foveate, start, stored, write_questions

from foveate.workers import cluster, worker


@pytest.fixture
def sweep(toy_run):
    """A sweep, with its undisturbed result in `expected`."""

    def make(images):
        write_questions(images)
        overrides = ["-m", *toy_run, "method=baseline,carve", "decoding=sample", "batch_size=2"]
        assert foveate("run", *overrides, "store=undisturbed", "output=expected") == 0
        return overrides

    return make


def finished_as_expected(once=True):
    assert (Output().answers, Output().scores) == (Output("expected").answers, Output("expected").scores)
    assert not once or len(stored()) == len(stored("undisturbed"))
    return True


def wait_for_records(process, count):
    deadline = time.monotonic() + 120
    while len(stored()) < count:
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
def test_a_run_goes_on_after_any_kind_of_stop(sweep):
    overrides = sweep(30)
    for kind, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)):
        process = start("run", *overrides, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
        wait_for_records(process, len(stored()) + 5)
        process.send_signal(kind)
        _, errors = process.communicate(timeout=60)
        assert (process.returncode, "Traceback" in errors) == (status, False)
    assert len(stored()) < len(stored("undisturbed"))
    assert foveate("run", *overrides) == 0
    assert finished_as_expected()


@pytest.mark.slow
def test_a_full_disk_ends_the_run_clearly_and_tears_only_the_last_record(sweep):
    overrides = sweep(20)
    room = (12_000, 12_000)  # bytes a file: enough for run.json
    process = start("run", *overrides, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, room))
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 1
    assert errors.splitlines()[-1].startswith("foveate: cannot write to the store")
    torn = [line for line in stored() if not line.endswith(b"}")]
    assert foveate("run", *overrides) == 0
    assert finished_as_expected(once=False)
    assert len(stored()) - len(torn) == len(stored("undisturbed"))


def test_a_dead_worker_ends_the_run_and_other_workers_complete_it(sweep):
    overrides = sweep(30)
    process = start("run", *overrides, "workers=2")
    wait_for_records(process, 3)
    workers = [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]
    workers[0].kill()
    _, errors = process.communicate(timeout=30)
    assert process.returncode == 1
    assert "ended with exit code -9" in errors.splitlines()[-1]
    assert not any(child.is_running() for child in workers)
    assert foveate("run", *overrides, "workers=1") == 0
    assert finished_as_expected()


@pytest.mark.slow
def test_an_image_edited_during_the_run_is_not_stored_under_its_old_content(sweep, monkeypatch):
    overrides, load_model = sweep(2), worker.load_model
    original = Path("0.png").read_bytes()

    def edit_then_load(*arguments):
        Path("0.png").write_bytes(Path("1.png").read_bytes())
        return load_model(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(worker, "load_model", edit_then_load)
        assert foveate("run", *overrides) == 1
    assert "0.png changed during the run" in Path("outputs/run/samples.jsonl").read_text()
    Path("0.png").write_bytes(original)
    assert foveate("run", *overrides) == 0
    assert finished_as_expected()


@pytest.mark.slow
def test_more_workers_than_images(sweep):
    assert foveate("run", *sweep(2), "workers=4") == 0
    assert finished_as_expected()
    assert len(list(Path("store").rglob("*.jsonl"))) == 2 * 2  # two workers had work, for two cells


def test_two_torchrun_nodes(sweep):
    overrides = sweep(3)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [start("run", *overrides, before=[*torchrun, f"--node-rank={rank}"]) for rank in range(2)]
    printed = [node.communicate(timeout=180) for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], printed
    assert sum("report.html" in out for out, _ in printed) == 1
    assert finished_as_expected()


@pytest.mark.slow
def test_submitit(sweep):
    process = start("run", *sweep(3), "hydra/launcher=submitit_local", "workers=2")
    printed = process.communicate(timeout=180)
    assert process.returncode == 0, printed
    assert finished_as_expected()
    assert len(list(Path("store").rglob("*.jsonl"))) == 2 * 2


def job_processes(process):
    return [
        child for child in psutil.Process(process.pid).children(recursive=True) if "submitit" in str(child.cmdline())
    ]


@pytest.mark.slow
def test_ctrl_c_cancels_a_launchers_jobs(toy_run):
    write_questions(60)
    process = start(
        *("run", *toy_run, "hydra/launcher=submitit_local", "batch_size=1", "max_new_tokens=200"),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    deadline = time.monotonic() + 120
    while len(job_processes(process)) < 2:  # submitit's controller, and the job
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.2)
    jobs = job_processes(process)
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=30) == 130
    _, alive = psutil.wait_procs(jobs, timeout=5)
    running = [job for job in alive if job.status() != psutil.STATUS_ZOMBIE]
    for job in running:
        job.kill()
    assert not running


def test_a_launchers_timeout_ends_the_job(toy_run, monkeypatch):
    """A launcher that runs its job in this process, with a signal handler like submitit's."""
    submitted = []

    def time_out(*_):
        raise RuntimeError("timed out")

    def launch(command, arguments, job):
        submitted.extend(arguments)
        folder = next(text for text in arguments if "jobs_folder" in text).split("'")[1]
        job(SimpleNamespace(jobs_folder=folder, job=0))

    monkeypatch.setattr(cluster, "run_hydra", launch)
    monkeypatch.setattr(worker, "load_model", lambda *_: signal.raise_signal(signal.SIGUSR2))
    before = signal.signal(signal.SIGUSR2, time_out)
    try:
        assert "a job failed (timed out)" in foveate("run", *toy_run, "hydra/launcher=submitit_slurm")
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert {"hydra.launcher.cpus_per_task=8", "hydra.launcher.mem_gb=64"} <= set(submitted)


@pytest.mark.slow
def test_two_runs_at_once_on_one_store(sweep):
    overrides = sweep(10)
    runs = [start("run", *overrides) for _ in range(2)]
    assert [(run.communicate(timeout=120), run.returncode)[1] for run in runs] == [0, 0]
    assert finished_as_expected()


def test_the_gpu_benchmark_runs_at_toy_size_without_hydra():
    scripts = Path(__file__).parents[2] / "scripts"
    absent = ("hydra", "omegaconf", "datasets", "nltk", "xxhash", "orjson", "pandas")
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); import bench_gpu; bench_gpu.main()"
    command = [sys.executable, "-c", f"import sys; sys.path.append('../testbed'); {script}", "--toy"]
    done = subprocess.run(command, cwd=scripts, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "in float32 the answers equal all peers'" in done.stdout, done.stderr
