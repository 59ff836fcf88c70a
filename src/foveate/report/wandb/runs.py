"""Sweeps in Weights & Biases: one run a cell. Runs last, so whatever goes wrong here, the results are on disk."""

import hashlib
import json
import os
import shutil
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from packaging.version import Version

from foveate.errors import InputError, describe, require
from foveate.files import replacing
from foveate.report.cases import Case, right_answers, strip
from foveate.report.data import to_json
from foveate.report.inputs import Sweep
from foveate.report.statistics import Estimate
from foveate.report.summaries import Summary, short_names

OLDEST_WANDB = "0.28.2"  # that is known to have the settings which `Uploader.send` passes
SAMPLE_COLUMNS = ["id", "picture", "question", "reference", "baseline", "prediction", "score", "error", "tags"]


def logger_of(sweep: Sweep) -> dict[str, Any]:
    return (sweep.cells[0].config.get("logger") if sweep.cells else None) or {"name": "none"}


def check_logger(logger: dict[str, Any]) -> None:
    """Raise InputError now, rather than after the run, if the logger cannot work."""
    if logger["name"] != "wandb":
        return
    if logger["mode"] not in ("online", "offline", "disabled"):
        raise InputError(f"logger.mode is {logger['mode']!r}: choose online, offline or disabled")
    _wandb()
    if logger["dashboard"] and logger["mode"] == "online":
        require("wandb_workspaces", "wandb")


def _wandb() -> ModuleType:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # the user asked to send results, not telemetry
    wandb = require("wandb", "wandb")
    if Version(wandb.__version__) < Version(OLDEST_WANDB):
        raise InputError(f"wandb {wandb.__version__} is too old: run `pip install 'wandb>={OLDEST_WANDB}'`")
    return wandb


def _digest(*values: Any) -> str:
    return hashlib.sha256(to_json(values)).hexdigest()[:20]


def run_summary(cell: Summary) -> dict[str, Any]:
    """An incomplete cell's figures go under `partial/`, so that no chart sets them beside full ones."""
    prefix = "partial/" if cell.incomplete else ""
    values = _figures(prefix, cell.estimates | cell.costs)
    for split, estimates in cell.splits.items():
        values |= _figures(f"{prefix}{split}/", estimates)
    if cell.reference:
        prefix = "partial/difference/" if cell.incomplete or cell.reference.incomplete else "difference/"
        gains = {measure.metric: gain for measure, gain in cell.gains.items() if not measure.split}
        values |= _figures(prefix, {name: gain.estimate for name, gain in gains.items()})
        values |= {f"{prefix}{name}_p": gain.p_value for name, gain in gains.items()}
    progress = cell.progress
    values |= progress.tally | {"n": progress.answered, "expected": progress.expected}
    return values | {"status": "failed" if cell.incomplete else "complete", "error": progress.error or cell.incomplete}


def _figures(prefix: str, estimates: dict[str, Estimate]) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for name, estimate in estimates.items():
        figures[f"{prefix}{name}"] = estimate.value
        if estimate.low is not None:
            figures[f"{prefix}{name}_low"] = estimate.low
            figures[f"{prefix}{name}_high"] = estimate.high
    return figures


def _samples(wandb: ModuleType, cell: Summary, cases: list[Case], logger: dict[str, Any]) -> Any:
    rows = []
    for number, case in enumerate(cases[: logger["samples"]]):
        sample, ours = case.sample, case.ours
        picture = strip(case, cell) if number < logger["pictures"] else None
        row = {
            "id": sample.id,
            "picture": picture and wandb.Image(picture, file_type="jpg"),
            "question": sample.question,
            "reference": right_answers(sample),
            "baseline": case.theirs and case.theirs.record.prediction,
            "prediction": ours and ours.record.prediction,
            "score": ours and ours.judgement.score,
            "error": case.failure or None,
            "tags": " ".join(case.tags),
        }
        rows.append([row[column] for column in SAMPLE_COLUMNS])
    return wandb.Table(columns=SAMPLE_COLUMNS, data=rows)


class Uploader:
    """Logs a sweep's runs. `logged.json` remembers what was logged, so that a rerun sends only what changed."""

    def __init__(self, sweep: Sweep, output: Path, showcases: dict[Summary, list[Case]]) -> None:
        self.wandb = _wandb()
        self.logger = logger_of(sweep)
        self.output = output
        self.showcases = showcases
        self.mode = self.logger["mode"]
        self.state_file = output / "wandb" / "logged.json"
        self.identity = _digest(sorted(cell.identity for cell in showcases))
        self.group = self.logger["group"] or f"{sweep.name}-{self.identity[:6]}"
        self.entity = self.logger["entity"]
        self.logged = json.loads(self.state_file.read_text()) if self.state_file.exists() else {}

    def stamp(self, content: Any) -> str:
        return _digest(content, self.logger | {"mode": self.mode})

    def remember(self, key: str, content: Any) -> None:
        self.logged[key] = self.stamp(content)
        self.save_ledger()

    def save_ledger(self) -> None:
        with replacing(self.state_file) as scratch:
            scratch.write_text(json.dumps(self.logged))

    def log(self, cell: Summary, name: str) -> None:
        key = _digest(self.group, cell.identity, *cell.label.texts.values())
        summary = run_summary(cell)
        if self.logged.get(key) == self.stamp(summary):
            return
        superseded = list(self.state_file.parent.glob(f"offline-run-*-{self.run_id(key)}"))
        try:
            folder = self.send(self.start(cell, name, key), cell, summary)
        except Exception as error:
            if self.mode != "online":
                raise
            _warn(
                f"{describe(error)}. Logging offline; rerun, or use `wandb sync` on {self.state_file.parent}/offline-*"
            )
            self.mode = "offline"
            self.forget_failure()
            return self.log(cell, name)
        for stale in set(superseded) - {folder}:
            shutil.rmtree(stale)
        self.remember(key, summary)

    def run_id(self, key: str) -> str:
        return self.logged.get(f"id of {key}", key)

    def forget_failure(self) -> None:
        if self.wandb.run is None:  # not under the caller's own run
            with suppress(Exception):
                self.wandb.teardown()  # wandb's helper process keeps the failed run's id, or has died

    def start(self, cell: Summary, name: str, key: str) -> Any:
        """The cell's run. The server never takes a deleted run's id again, so a refused id gives way to a new one."""
        try:
            return self.open_run(cell, name, self.run_id(key))
        except self.wandb.errors.CommError:
            if self.mode != "online":
                raise
        self.forget_failure()
        run = self.open_run(cell, name, uuid.uuid4().hex[:20])
        _warn(f"the server refused the run {self.run_id(key)}, which may have been deleted; {run.id} takes its place")
        self.logged[f"id of {key}"] = run.id
        self.save_ledger()
        return run

    def open_run(self, cell: Summary, name: str, run_id: str) -> Any:
        timeout = self.logger["timeout_seconds"]
        settings = self.wandb.Settings(
            **dict.fromkeys(("init_timeout", "login_timeout", "finish_timeout"), timeout),
            finish_timeout_raises=True,
            silent=True,
            console="off",
            x_disable_stats=True,  # they would describe the report, not the run
        )
        return self.wandb.init(
            entity=self.entity,
            project=self.logger["project"],
            group=self.group,
            name=name,
            id=run_id,
            resume="allow" if self.mode == "online" else None,
            reinit="create_new",  # a run that the caller has open is left alone
            mode=self.mode,
            dir=self.output,
            config=cell.config | {"cell": cell.label.texts},
            settings=settings,
        )

    def send(self, run: Any, cell: Summary, summary: dict[str, Any]) -> Path:
        folder = Path(run.dir).parent
        failed = True
        try:
            if self.mode == "online" and (run.disabled or run.offline):
                raise InputError("not logged in")
            self.entity = run.entity or self.entity
            for stale in [key for key in dict(run.summary) if key.startswith("partial/") and key not in summary]:
                del run.summary[stale]
            run.log(summary | {"samples": _samples(self.wandb, cell, self.showcases[cell], self.logger)})
            run.summary.update(summary)
            failed = bool(cell.incomplete)
        finally:
            run.finish(exit_code=int(failed))
        return folder

    def save_dashboard(self) -> None:
        from foveate.report.wandb.dashboard import dashboard

        key = f"dashboard of {self.group}"
        if self.logged.get(key) != self.stamp(key):
            entity = self.entity or self.wandb.Api().default_entity
            dashboard(entity, self.logger["project"], self.group, list(self.showcases)).save()
            self.remember(key, key)


def _warn(text: str) -> None:
    print(f"wandb: {text}", file=sys.stderr)


def log_sweep(sweep: Sweep, output: Path, showcases: dict[Summary, list[Case]]) -> None:
    """Never raises for wandb's sake: if the service fails, the runs are written offline under `output`."""
    logger = logger_of(sweep)
    check_logger(logger)
    if logger["mode"] == "disabled":
        return
    try:
        output.mkdir(parents=True, exist_ok=True)
        uploader = Uploader(sweep, output, showcases)
        for cell, name in short_names(list(showcases)).items():
            uploader.log(cell, name)
        if logger["dashboard"] and uploader.mode == "online":
            uploader.save_dashboard()
    except Exception as error:
        _warn(f"{describe(error)}. The results are in {output}; rerun to log them")
