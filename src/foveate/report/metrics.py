"""How each metric is named, rounded and read, and which ones the main table shows."""

from collections.abc import Collection
from typing import NamedTuple


class Metric(NamedTuple):
    title: str
    digits: int = 2
    better: int = 0  # 1 if higher is better, -1 if lower is, 0 if neither
    rate: bool = False  # a percentage
    finer: bool = False  # its differences need one more digit
    meaning: str = ""  # spells out an abbreviated title
    unit: float = 1  # of the title, in the metric's own: 1e-3 for seconds shown as ms

    @property
    def arrow(self) -> str:
        return {1: "↑", -1: "↓", 0: ""}[self.better]

    def show(self, value: float) -> str:
        return f"{value / self.unit:z.{self.digits}f}"

    def show_change(self, value: float) -> str:
        digits = self.digits + 1 if self.finer else self.digits
        return f"{value:+z.{digits}f}"


METRICS = {
    "accuracy": Metric("Accuracy", 1, 1, rate=True),
    "anls": Metric("ANLS", 1, 1, rate=True, meaning="mean similarity of the answer to its closest reference"),
    "row_accuracy": Metric("Row accuracy", 1, 1, rate=True, meaning="percentage of rows that are right, ungrouped"),
    "figure_accuracy": Metric("fAcc", 1, 1, rate=True, meaning="percentage of figures with all questions right"),
    "question_accuracy": Metric("qAcc", 1, 1, rate=True, meaning="percentage of questions right on all their figures"),
    "precision": Metric("Precision", 1, 1, rate=True),
    "recall": Metric("Recall", 1, 1, rate=True),
    "f1": Metric("F1", 1, 1, rate=True),
    "yes_rate": Metric("Yes rate", 1, rate=True),
    "score": Metric("Score", 1, 1),
    "accuracy_plus": Metric("Accuracy+", 1, 1, rate=True, meaning="percentage of images with both questions right"),
    "amber_score": Metric("AMBER score", 1, 1),
    "chair_s": Metric("CS", 1, -1, rate=True, meaning="percentage of captions with a hallucinated object"),
    "chair_i": Metric("CI", 1, -1, rate=True, meaning="percentage of object mentions that are hallucinated"),
    "chair_s_mended": Metric("CS mended", 1, -1, rate=True, meaning="CS, counting only nouns that name the object"),
    "chair_i_mended": Metric("CI mended", 1, -1, rate=True, meaning="CI, counting only nouns that name the object"),
    "cover": Metric("Cover", 1, 1, rate=True, meaning="percentage of the true objects that are mentioned"),
    "hal": Metric("Hal", 1, -1, rate=True, meaning="percentage of replies with a hallucination"),
    "cog": Metric("Cog", 1, -1, rate=True, meaning="percentage of the likely hallucinations that are mentioned"),
    "distinct_1": Metric("D1", 2, 1, finer=True, meaning="share of a caption's words that are distinct"),
    "distinct_2": Metric("D2", 2, 1, finer=True, meaning="share of a caption's word pairs that are distinct"),
    "rating": Metric("Rating", 2, 1, meaning="the judge's mean rating, from 0 to 6"),
    "shr": Metric("SHR", 1, -1, rate=True, meaning="percentage of the labelled sentences that are hallucinated"),
    "hwr": Metric("HWR", 1, -1, rate=True, meaning="percentage of their words that are in a hallucinated sentence"),
    "unlabelled": Metric("Unlabelled", 1, rate=True),
    "openchair": Metric("OpenCHAIR", 1, -1, rate=True, meaning="percentage of judged object mentions that are absent"),
    "unsure": Metric("Unsure", 1, rate=True),
    "unreadable": Metric("Unreadable", 1, rate=True),
    "self_bleu": Metric("Self-BLEU", 3, -1, meaning="BLEU of a caption's sentences against its others"),
    "bertscore": Metric("BERTScore", 2, 1, rate=True, meaning="F1 against a person's description, in percent"),
    "under_two_sentences": Metric("Under two sentences", 1, rate=True),
    "length": Metric("Length", 1, meaning="words in a caption, among which CHAIR counts punctuation"),
    "target_kept": Metric("Target kept", 1, 1, rate=True),
    "magnification": Metric("Magnification", 1),
    "latency_seconds": Metric("Latency (s)", 2, -1, meaning="seconds a sample, measured alone at batch size 1"),
    "sample_seconds": Metric("Time a sample (s)", 3, -1),
    "batched_token_seconds": Metric("Time a token, in batches (ms)", 1, -1, unit=1e-3),
    "token_seconds": Metric("Time a token (ms)", 1, -1, unit=1e-3),
    "first_token_seconds": Metric("First token (ms)", 0, -1, unit=1e-3),
    "peak_bytes": Metric("Peak memory (GB)", 2, -1, unit=1e9),
    "image_tokens": Metric("Image tokens", 0),
    "accuracy_std": Metric("Std dev", 1),
    "relative_gain": Metric("Relative gain (%)", 2, 1),
}

# The main table shows the first of these sets whose telltale metric a benchmark has, or else its headline alone.
MAIN_METRICS = (
    ("cover", ("chair_i", "cover", "hal", "cog", "f1")),
    ("chair_s", ("chair_s", "chair_i", "f1", "distinct_1")),
    ("rating", ("rating", "hal")),
    ("shr", ("shr", "hwr")),
    ("openchair", ("openchair", "distinct_1")),
    ("self_bleu", ("self_bleu", "bertscore", "distinct_1")),
    ("score", ("score",)),
    ("figure_accuracy", ("accuracy",)),
    ("accuracy", ("accuracy", "f1")),
    ("distinct_1", ("distinct_1", "distinct_2")),
)
# The splits that papers give columns of their own: POPE's, MME's and HR-Bench's.
MAIN_SPLITS = {
    "random": "Rand.",
    "popular": "Pop.",
    "adversarial": "Adv.",
    "perception": "Perc.",
    "cognition": "Cogn.",
    "hallucination": "Hall.",
    "single": "FSP",
    "cross": "FCP",
}


class Measure(NamedTuple):
    """A metric on a whole benchmark, or on one of its splits."""

    metric: str
    split: str = ""


def metric(name: str) -> Metric:
    return METRICS.get(name) or Metric(name)


def main_metrics(names: Collection[str]) -> list[str]:
    """Those of a benchmark's metrics, given headline first, that papers quote."""
    quoted = next((shown for telltale, shown in MAIN_METRICS if telltale in names), ())
    wanted = [*list(names)[:1], *quoted, "length"]  # short captions flatter every count of hallucinations
    return [name for name in dict.fromkeys(wanted) if name in names]


def main_measures(names: Collection[str], splits: Collection[str]) -> list[Measure]:
    """A benchmark's columns in the main table: the headline metric on its usual splits, then the main metrics."""
    whole = [Measure(name) for name in main_metrics(names)]
    if not whole or len(splits) < 2 or whole[0].metric == "rating":  # MMHal-Bench's `adversarial` is not POPE's
        return whole
    return [Measure(whole[0].metric, split) for split in MAIN_SPLITS if split in splits] + whole
