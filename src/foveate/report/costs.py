"""A cell's time, memory and tokens, from its records."""

from statistics import fmean

from foveate.report.inputs import ScoredCell
from foveate.report.statistics import Estimate


def costs_of(cell: ScoredCell) -> dict[str, Estimate]:
    records = [row.record for row in cell.rows]
    shared = [record.seconds for record in records if record.seconds is not None]
    solo = [record.solo_seconds for record in records if record.solo_seconds is not None]
    image_tokens = [record.image_tokens for record in records if record.image_tokens is not None]
    tokens = sum(len(record.token_ids) for record in records)

    costs: dict[str, float | None] = {}
    if solo and len(solo) == len(records):  # a part of the total would pass for a cheap method
        costs["solo_seconds"] = sum(solo)
        costs["sample_seconds"] = fmean(solo)
        costs["batched_token_seconds"] = sum(solo) / tokens if tokens else None
    if image_tokens and len(image_tokens) == len(records):
        costs["image_tokens"] = fmean(image_tokens)
    if timing := cell.timing:
        costs["latency_seconds"] = timing.seconds
        costs["token_seconds"] = timing.token_seconds
        costs["first_token_seconds"] = timing.first_token_seconds
        costs["peak_bytes"] = timing.peak_bytes

    in_the_sweep = {"gpu_seconds": Estimate(sum(shared), n=len(shared))} if shared else {}
    return in_the_sweep | {name: Estimate(value, n=len(records)) for name, value in costs.items() if value is not None}
