"""Sweeps in Weights & Biases: one run a cell. Runs last, so whatever goes wrong here, the results are on disk."""

import hashlib
import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from foveate.errors import InputError, describe, require
from foveate.files import replacing
from foveate.report.cases import references, showcase, strip
from foveate.report.data import to_json
from foveate.report.inputs import Sweep
from foveate.report.results import Result, names, summarise, tally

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
    return require("wandb", "wandb")


def _digest(*values: Any) -> str:
    return hashlib.sha256(to_json(values)).hexdigest()[:20]


def summary_of(result: Result) -> dict[str, Any]:
    """An incomplete cell's figures go under `partial/`, so that no chart sets them beside full ones."""
    parts = {"": result.estimates | result.costs} | {f"{split}/": each for split, each in result.splits.items()}
    parts["difference/"] = {name: gain.estimate for name, gain in result.gains.items()}
    partial = {prefix for prefix in parts if result.mark}
    partial |= {"difference/"} if result.baseline and result.baseline.mark else set()
    figures = {
        f"{'partial/' * (prefix in partial)}{prefix}{name}{suffix}": value
        for prefix, estimates in parts.items()
        for name, estimate in estimates.items()
        for suffix, value in zip(("", "_low", "_high"), estimate[:3], strict=True)
        if value is not None
    }
    cell = result.cell
    state = {"status": "failed" if result.mark else "complete", "error": cell.error or result.mark}
    return figures | tally(cell) | {"n": len(cell.rows), "expected": cell.expected} | state


def _samples(wandb: ModuleType, result: Result, logger: dict[str, Any]) -> Any:
    rows = []
    for number, case in enumerate(showcase(result, logger["samples"])):
        sample, ours = case.sample, case.ours
        picture = strip(case, result) if number < logger["pictures"] else None
        asked = sample.id, picture and wandb.Image(picture, file_type="jpg"), sample.question, references(sample)
        answer = (None, None, ours) if isinstance(ours, str) else (ours.record.prediction, ours.judgement.score, None)
        rows.append([*asked, case.theirs and case.theirs.record.prediction, *answer, " ".join(case.tags)])
    return wandb.Table(columns=SAMPLE_COLUMNS, data=rows)


class Uploader:
    """Logs a sweep's runs. `logged.json` remembers what was logged, so that a rerun sends only what changed."""

    def __init__(self, sweep: Sweep, output: Path) -> None:
        self.wandb, self.logger, self.output = _wandb(), logger_of(sweep), output
        self.mode, self.ledger = self.logger["mode"], output / "wandb" / "logged.json"
        self.identity = _digest(sorted(cell.identity for cell in sweep.cells))
        self.group = self.logger["group"] or f"{sweep.name}-{self.identity[:6]}"
        self.entity = self.logger["entity"]
        self.logged = json.loads(self.ledger.read_text()) if self.ledger.exists() else {}

    def stamp(self, content: Any) -> str:
        return _digest(content, self.logger | {"mode": self.mode})

    def remember(self, key: str, content: Any) -> None:
        self.logged[key] = self.stamp(content)
        with replacing(self.ledger) as scratch:
            scratch.write_text(json.dumps(self.logged))

    def log(self, result: Result, name: str) -> None:
        run_id, summary = _digest(self.group, result.cell.identity, *result.label), summary_of(result)
        if self.logged.get(run_id) == self.stamp(summary):
            return
        superseded = list(self.ledger.parent.glob(f"offline-run-*-{run_id}"))
        try:
            folder = self.send(result, name, run_id, summary)
        except Exception as error:
            if self.mode != "online":
                raise
            _warn(f"{describe(error)}. Logging offline; rerun, or use `wandb sync` on {self.ledger.parent}/offline-*")
            self.mode = "offline"
            if self.wandb.run is None:  # not under the caller's own run
                with suppress(Exception):
                    self.wandb.teardown()  # wandb's helper process keeps the failed run's id, or has died
            return self.log(result, name)
        for stale in set(superseded) - {folder}:
            shutil.rmtree(stale)
        self.remember(run_id, summary)

    def send(self, result: Result, name: str, run_id: str, summary: dict[str, Any]) -> Path:
        timeout = self.logger["timeout_seconds"]
        settings = self.wandb.Settings(
            **dict.fromkeys(("init_timeout", "login_timeout", "finish_timeout"), timeout),
            finish_timeout_raises=True,
            silent=True,
            console="off",
            x_disable_stats=True,  # they would describe the report, not the run
        )
        run = self.wandb.init(
            entity=self.entity,
            project=self.logger["project"],
            group=self.group,
            name=name,
            id=run_id,
            resume="allow" if self.mode == "online" else None,
            reinit="create_new",  # a run that the caller has open is left alone
            mode=self.mode,
            dir=self.output,
            config=result.config | {"cell": result.label._asdict()},
            settings=settings,
        )
        folder, failed = Path(run.dir).parent, True
        try:
            if self.mode == "online" and (run.disabled or run.offline):
                raise InputError("not logged in")
            self.entity = run.entity or self.entity
            for stale in [key for key in dict(run.summary) if key.startswith("partial/") and key not in summary]:
                del run.summary[stale]
            run.log(summary | {"samples": _samples(self.wandb, result, self.logger)})
            run.summary.update(summary)
            failed = bool(result.mark)
        finally:
            run.finish(exit_code=int(failed))
        return folder

    def save_dashboard(self, results: list[Result]) -> None:
        from foveate.report.dashboard import dashboard

        key = f"dashboard of {self.group}"
        if self.logged.get(key) != self.stamp(key):
            entity = self.entity or self.wandb.Api().default_entity
            dashboard(entity, self.logger["project"], self.group, results).save()
            self.remember(key, key)


def _warn(text: str) -> None:
    print(f"wandb: {text}", file=sys.stderr)


def log_sweep(sweep: Sweep, output: Path, results: list[Result] | None = None) -> None:
    """Never raises for wandb's sake: if the service fails, the runs are written offline under `output`."""
    logger = logger_of(sweep)
    check_logger(logger)
    if logger["mode"] == "disabled":
        return
    results = results or summarise(sweep)
    try:
        output.mkdir(parents=True, exist_ok=True)
        uploader = Uploader(sweep, output)
        for result, name in names(results).items():
            uploader.log(result, name)
        if logger["dashboard"] and uploader.mode == "online":
            uploader.save_dashboard(results)
    except Exception as error:
        _warn(f"{describe(error)}. The results are in {output}; rerun to log them")
