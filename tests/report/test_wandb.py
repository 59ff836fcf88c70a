"""wandb runs offline or against a server of this file's own, on loopback."""

import json
import os
import struct
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf
from PIL import Image
from report_sweeps import cell, fail_last, first, questions, sweep

import foveate
from foveate.errors import InputError
from foveate.report.wandb.runs import OLDEST_WANDB, check_logger
from foveate.report.write import write_report

pytestmark = pytest.mark.usefixtures("without_plots")


class Service(BaseHTTPRequestHandler):
    """Just enough of wandb's API to accept runs and views."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = json.loads(body) if self.path == "/graphql" else {}
        self.server.requests.append(request)
        query, variables = request.get("query", ""), request.get("variables") or {}
        data = {"project": None}
        if "upsertBucket" in query and variables.get("name") in self.server.deleted:
            self.send_response(410)
            self.end_headers()
            self.wfile.write(b'{"errors": [{"message": "run was previously created and deleted"}]}')
            return
        if "upsertBucket" in query:
            project = {"name": "foveate", "entity": {"name": "me"}}
            data = {"upsertBucket": {"bucket": {"id": "id", "name": variables.get("name"), "project": project}}}
        elif "createRunFiles" in query:
            data = {"createRunFiles": {"runID": "id", "uploadHeaders": [], "files": []}}
        elif "createArtifact(" in query:
            data = {"createArtifact": {"artifact": {"id": "id", "state": "COMMITTED", "artifactSequence": {}}}}
        elif "upsertView" in query:
            data = {"upsertView": {"view": {"id": "id", "name": variables["name"]}}}
        elif "viewer" in query:
            data = {"viewer": {"id": "id", "entity": "me", "username": "me", "teams": {"edges": []}}}
        self.send_response(503 if self.server.down else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        home, address = str(tmp_path_factory.mktemp("wandb")), f"http://127.0.0.1:{server.server_port}"
        settings = dict.fromkeys(("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"), home)
        for name, value in (settings | {"BASE_URL": address, "API_KEY": "0" * 40, "ERROR_REPORTING": "false"}).items():
            patch.setenv(f"WANDB_{name}", value)
        patch.setenv("NETRC", f"{home}/netrc")
        yield server
        if "wandb" in sys.modules:
            sys.modules["wandb"].teardown()
        server.shutdown()


@pytest.fixture(autouse=True)
def service(server):
    server.requests, server.down, server.deleted = [], False, set()
    return server


def logger(**overrides):
    default = OmegaConf.load(Path(foveate.__file__).parent / "conf/logger/wandb.yaml")
    return OmegaConf.to_container(default, resolve=True) | overrides


def records(path):
    """A run's transaction log: LevelDB's format, in blocks of 32 KiB, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pending, at = pending + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(pending)
            pending = b""
        left_in_block = -at % 32768
        if left_in_block < 7:  # too little for a header, so it is padding
            at += left_in_block


def offline_runs(output):
    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    runs = []
    for path in output.glob("wandb/offline-run-*/*.wandb"):
        found = list(records(path))
        run = next(record.run for record in found if record.HasField("run"))
        code = next(record.exit.exit_code for record in found if record.HasField("exit"))
        summary = values(item for record in found for item in record.summary.update)
        config = values(run.config.update)
        runs.append({"run": run, "config": config, "summary": summary, "code": code, "files": path.parent / "files"})
    return sorted(runs, key=lambda each: each["run"].display_name)


def two_by_two(tmp_path, **overrides):
    Image.new("RGB", (64, 48), "teal").save(tmp_path / "a.png")
    samples = questions(8, images=[tmp_path / "a.png", tmp_path / "absent.png"])
    return [
        cell(method, first(right, 8), samples=samples, model=model, logger=logger(**overrides))
        for model in ("big", "small")
        for method, right in (("baseline", 4), ("carve", 6))
    ]


@pytest.mark.slow
def test_a_sweep_with_a_failing_cell_gives_four_offline_runs_once(tmp_path, service):
    cells = two_by_two(tmp_path, mode="offline", pictures=2)
    fail_last(cells[3], 5).error = "out of memory"
    write_report(sweep(*cells), tmp_path)
    runs = offline_runs(tmp_path)
    assert [each["run"].display_name for each in runs] == ["big baseline", "big carve", "small baseline", "small carve"]
    assert [each["code"] for each in runs] == [0, 0, 0, 1]
    assert len({each["run"].run_group for each in runs}) == 1
    carve, failed = runs[1]["summary"], runs[3]["summary"]
    assert runs[1]["config"].items() >= cells[1].config.items()
    assert carve["accuracy_low"] < carve["accuracy"] == 75 < carve["accuracy_high"]
    assert (carve["difference/accuracy"], carve["gpu_seconds"]) == (25, 2)
    assert (failed["status"], failed["error"], failed["n"]) == ("failed", "out of memory", 3)
    assert "accuracy" not in failed and "partial/accuracy" in failed
    table = json.loads(next(runs[1]["files"].glob("media/table/*")).read_text())
    assert len(table["data"]) == 8
    assert sum(row[table["columns"].index("picture")] is not None for row in table["data"]) == 1

    write_report(sweep(*two_by_two(tmp_path, mode="offline", pictures=2)), tmp_path)
    resumed = offline_runs(tmp_path)
    assert resumed[:3] == runs[:3]
    assert [(each["run"].run_id, each["code"]) for each in resumed] == [(each["run"].run_id, 0) for each in runs]
    assert service.requests == []


def test_an_outage_loses_nothing(tmp_path, service, capsys):
    service.down = True
    write_report(sweep(*two_by_two(tmp_path, timeout_seconds=1)[:2]), tmp_path)
    assert [each["summary"]["accuracy"] for each in offline_runs(tmp_path)] == [50, 75]
    assert capsys.readouterr().err.count("Logging offline") == 1
    assert service.requests


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Pydantic V1 style")
def test_online_runs_and_their_dashboard_are_sent_once(tmp_path, service):
    for _ in range(2):
        write_report(sweep(*two_by_two(tmp_path, group="mine", timeout_seconds=20)[:2]), tmp_path)
    sent = [request.get("variables") or {} for request in service.requests]
    assert {each["displayName"] for each in sent if each.get("groupName") == "mine"} == {"baseline", "carve"}
    (view,) = [each for each in sent if "spec" in each]
    assert (view["entityName"], view["projectName"]) == ("me", "foveate")
    assert all(part in view["spec"] for part in ('"mine"', "difference/accuracy_low", "solo_seconds", "samples"))
    assert offline_runs(tmp_path) == []
    assert len(list(tmp_path.glob("wandb/run-*"))) == 2


def test_a_run_that_was_deleted_on_the_server_gets_a_new_id_and_keeps_it(tmp_path, service):
    def ids_sent(samples):
        service.requests.clear()
        write_report(sweep(two_by_two(tmp_path, samples=samples, dashboard=False, timeout_seconds=20)[0]), tmp_path)
        sent = [request["variables"] for request in service.requests if "upsertBucket" in request.get("query", "")]
        return {each["name"] for each in sent if each.get("name")}

    service.deleted = ids_sent(samples=1)
    (new_id,) = ids_sent(samples=2) - service.deleted
    assert ids_sent(samples=3) == {new_id}
    assert offline_runs(tmp_path) == []


def test_the_logger_is_checked_before_a_run(monkeypatch):
    with pytest.raises(InputError, match=r"logger\.mode"):
        check_logger(logger(mode="ofline"))
    monkeypatch.setitem(sys.modules, "wandb", None)
    check_logger({"name": "none"})
    with pytest.raises(InputError, match=r"\[wandb\]"):
        check_logger(logger())


def test_the_extra_asks_for_a_wandb_that_has_our_settings():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert f"wandb>={OLDEST_WANDB}" in project["optional-dependencies"]["wandb"]


def test_an_older_wandb_is_refused_before_a_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(__version__="0.25.0"))
    with pytest.raises(InputError, match=r"wandb 0\.25\.0 is too old"):
        check_logger(logger(mode="offline"))
