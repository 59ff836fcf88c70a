"""How each metric is named, rounded and read."""

from collections.abc import Collection
from typing import NamedTuple


class Metric(NamedTuple):
    title: str
    digits: int = 2
    better: int = 0  # 1 if higher is better, -1 if lower is, 0 if neither
    rate: bool = False  # a percentage
    finer: bool = False  # its differences need one more digit

    def show(self, value: float, sign: str = "") -> str:
        return f"{value + 0.0:{sign}.{self.digits + (self.finer and bool(sign))}f}"


METRICS = {
    "accuracy": Metric("Accuracy", 1, 1, rate=True),
    "precision": Metric("Precision", 1, 1, rate=True),
    "recall": Metric("Recall", 1, 1, rate=True),
    "f1": Metric("F1", 1, 1, rate=True),
    "yes_rate": Metric("Yes rate", 1, rate=True),
    "target_kept": Metric("Target kept", 1, 1, rate=True),
    "magnification": Metric("Magnification", 1),
    "chair_s": Metric("CS", 1, -1, rate=True),
    "chair_i": Metric("CI", 1, -1, rate=True),
    "distinct_1": Metric("D1", 2, 1, finer=True),
    "distinct_2": Metric("D2", 2, 1, finer=True),
    "length": Metric("Length", 1),
    "latency_seconds": Metric("Latency (s)", 2, -1),
    "accuracy_std": Metric("Std dev", 1),
    "relative_gain": Metric("Relative gain (%)", 2, 1),
}
CAPTION_METRICS = ("chair_s", "chair_i", "f1", "distinct_1")


def metric(name: str) -> Metric:
    return METRICS.get(name) or Metric(name)


def tabled(names: Collection[str]) -> list[str]:
    """The metrics that tables have room for. table.csv has them all."""
    return [name for name in CAPTION_METRICS if name in names] if "chair_s" in names else list(names)
