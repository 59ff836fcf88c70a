"""What a method costs on one sample at a time, at batch 1 and with nothing cached: the figures that papers print."""

from collections.abc import Sequence
from statistics import fmean

from foveate.engine.driver import Engine, Outcome
from foveate.engine.jobs import Scene
from foveate.engine.memory import Budget
from foveate.hardware import device_name
from foveate.models.base import Model
from foveate.records import Record
from foveate.workers.peak import PeakMemory


def measure_latency(model: Model, scenes: Sequence[Scene]) -> Record:
    """Each scene holds one job. The first also runs beforehand, which measures the memory and warms everything up."""
    with model.running():
        with PeakMemory(model.device.type) as peak:
            _run(Engine(model, 1, Budget(0, 0)), scenes[0])  # without a budget, the pool has no spare pages
        engine = Engine(model, 1, Budget.of(model)._replace(cache_bytes=0))
        outcomes = [_run(engine, scene) for scene in scenes]

    seconds = fmean(outcome.seconds for outcome in outcomes)
    record = Record("", seconds=seconds, hardware=device_name(str(model.device)), peak_bytes=peak.bytes)
    answering = [outcome.answering for outcome in outcomes if outcome.answering]
    if len(answering) == len(outcomes):
        later_seconds = sum(passes.later_seconds for passes in answering)
        later_tokens = sum(passes.later_tokens for passes in answering)
        record.first_token_seconds = seconds - later_seconds / len(outcomes)
        record.token_seconds = later_seconds / later_tokens if later_tokens else None
    return record


def _run(engine: Engine, scene: Scene) -> Outcome:
    ((outcome,),) = engine.run([scene])
    if outcome.error:
        raise outcome.error
    return outcome
