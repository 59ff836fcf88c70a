"""Scoring that settings describe: the rule for open answers, and how rows group. For tables and for a user's file."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from foveate.benchmarks.base import Judgement, Sample, Scorer, one_of, ratio
from foveate.benchmarks.formats.cells import text_in
from foveate.benchmarks.formats.entries import Entry
from foveate.benchmarks.linking import linked
from foveate.benchmarks.scoring import yes_no
from foveate.benchmarks.scoring.matches import MATCHES
from foveate.benchmarks.scoring.questions import Questions, scored
from foveate.benchmarks.scoring.vqa import tidy
from foveate.errors import InputError

HEADLINE = "accuracy"
ROWS_OF = "rows of "  # begins the name of a count that `mean_over` needs


@dataclass(kw_only=True)
class Described(Questions):
    match: str = "any"
    group: str | None = None  # the headline counts a group of rows as right only if all of them are
    other_groups: Mapping[str, str] | None = None  # further metrics of that kind, by name
    mean_over: str | None = None  # the headline is the mean of these categories' means

    # By metric, then by sample.
    _groups: dict[str, dict[str, str]] = field(init=False, repr=False, default_factory=dict)
    _categories: dict[str, str] = field(init=False, repr=False, default_factory=dict)

    def __post_init__(self) -> None:
        one_of("match", self.match, ("any", "vqa", *MATCHES))
        if not isinstance(self.other_groups, Mapping | None) or HEADLINE in (self.other_groups or ()):
            raise InputError(
                "dataset.other_groups names further metrics and their columns, as in {pair_accuracy: pair}"
            )

    def note_groups(self, key: str, entry: Entry) -> None:
        """To be called for each sample's row."""
        columns = ({HEADLINE: self.group} if self.group else {}) | dict(self.other_groups or {})
        for name, column in columns.items():
            self._groups.setdefault(name, {})[key] = text_in(entry, column, required=True).strip()
        if self.mean_over:
            self._categories[key] = text_in(entry, self.mean_over, required=True).strip()

    def bundled(self, samples: list[Sample]) -> list[Sample]:
        """Samples that any metric scores together get one bundle, and stand together."""
        if not self._groups:
            return samples
        keys: list[list[Hashable]] = [[(name, of[each.id]) for name, of in self._groups.items()] for each in samples]
        ordered = sorted(zip(linked(keys), samples, strict=True), key=lambda pair: pair[0])
        return [replace(sample, bundle=samples[first].id) for first, sample in ordered]

    def judge_open(self, sample: Sample, answer: str, scorer: Scorer) -> Judgement:
        if self.match == "vqa":
            return super().judge_open(sample, answer, scorer)
        if self.match == "any":
            return _equals_any(sample, answer)
        answer, *truths = (normalize("NFC", text) for text in (answer.strip(), *sample.answers))
        forms = {answer, answer.removesuffix(".")} if scorer == "standard" else {answer}
        return scored(max(MATCHES[self.match](form, tuple(truths)) for form in forms), answer or None)

    def judge(self, samples: Sequence[Sample], predictions: Sequence[str], scorer: Scorer) -> list[Judgement]:
        judgements = super().judge(samples, predictions, scorer)
        if not self._groups and not self.mean_over:
            return judgements
        scores = {sample.id: each.score for sample, each in zip(samples, judgements, strict=True)}
        added: dict[str, dict[str, float]] = defaultdict(dict)
        for name, groups in self._groups.items():
            for key, (share, right) in _shares(scores, groups).items():
                added[key] |= {f"{name} groups": share, f"{name} right": right}
        for key, category in self._categories.items():
            share = added[key].get(f"{HEADLINE} groups", 1)
            earned = added[key].get(f"{HEADLINE} right") if self.group else scores.get(key)
            if earned is not None:
                added[key] |= {ROWS_OF + category: share, f"right of {category}": earned}
        pairs = zip(samples, judgements, strict=True)
        return [replace(each, counts={**each.counts, **added[sample.id]}) for sample, each in pairs]

    def metrics(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        metrics = super().metrics(totals)
        if HEADLINE not in metrics:
            return metrics
        if self.group or self.mean_over:
            metrics["row_accuracy"] = metrics[HEADLINE]
        for name in self._groups:
            groups = totals.get(f"{name} groups", np.zeros_like(metrics[HEADLINE]))
            metrics[name] = 100 * ratio(totals.get(f"{name} right", 0), groups)
        if self.mean_over:
            metrics[HEADLINE] = 100 * _mean_of_categories(totals)
        return {name.replace(HEADLINE, "anls") if self.match == "anls" else name: metrics[name] for name in metrics}


def _equals_any(sample: Sample, answer: str) -> Judgement:
    truths = set(map(tidy, sample.answers))
    reading = tidy(answer) or None
    if reading not in truths and truths <= yes_no.WORDS.keys():  # among other questions
        truths = {yes_no.WORDS[truth] for truth in truths}
        reading = yes_no.read_yes_no(answer, sample.question)
    return scored(float(reading in truths), reading)


def _shares(scores: Mapping[str, float | None], groups: Mapping[str, str]) -> dict[str, tuple[float, float]]:
    """Each sample's share of its group, and of the group's lowest score. A group that lacks a score is left out."""
    sizes = Counter(groups.values())
    by_group = defaultdict(list)
    for key, score in scores.items():
        if score is not None:
            by_group[groups[key]].append(score)
    lowest = {group: min(found) for group, found in by_group.items() if len(found) == sizes[group]}
    whole = ((key, groups[key]) for key in scores if groups[key] in lowest)
    return {key: (1 / sizes[group], lowest[group] / sizes[group]) for key, group in whole}


def _mean_of_categories(totals: Mapping[str, NDArray]) -> NDArray:
    """Over the categories that have rows."""
    names = [name.removeprefix(ROWS_OF) for name in totals if name.startswith(ROWS_OF)]
    means = np.array([ratio(totals[f"right of {name}"], totals[ROWS_OF + name]) for name in names])
    return ratio(np.nansum(means, axis=0), np.isfinite(means).sum(axis=0))
