"""Scores for captions: CHAIR (Rohrbach et al. 2018), object F1, Distinct-n and length."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from numpy.typing import NDArray

from foveate.benchmarks.base import Judgement, Mention, Sample, Scorer, ratio, some
from foveate.benchmarks.formats.entries import read_text
from foveate.benchmarks.scoring.questions import retrieval
from foveate.benchmarks.scoring.replies import reply_span
from foveate.errors import InputError
from foveate.thoughts import is_unfinished

WORD = re.compile(r"\w+")


class Token(NamedTuple):
    word: str
    start: int  # characters of the caption as generated
    end: int
    tag: str = ""  # its part of speech, if the vocabulary looks at that


class Named(NamedTuple):
    """An object that a caption names."""

    word: str
    category: str
    start: int
    end: int


class Vocabulary(ABC):
    """Words for objects, from a file with one category a line: its name, then its synonyms."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.categories = self.parse([line.strip() for line in read_text(path).split("\n") if line.strip()])
        if not self.categories:
            raise InputError(f"the vocabulary {path} is empty")
        self.digest = hashlib.sha256(repr((type(self).__name__, sorted(self.categories.items()))).encode()).hexdigest()

    @abstractmethod
    def parse(self, lines: list[str]) -> dict[str, str]:
        """Each word's category."""

    @abstractmethod
    def tokens(self, caption: str) -> list[Token]:
        """All of the caption, with objects spelled as in `categories`."""

    def named(self, tokens: list[Token]) -> list[Named]:
        known = (token for token in tokens if token.word in self.categories)
        return [Named(token.word, self.categories[token.word], token.start, token.end) for token in known]

    def mended(self, caption: str, tokens: list[Token]) -> list[Named] | None:
        """The objects by a stricter rule, for a vocabulary whose own is a published one."""
        return None

    def mentions(self, caption: str) -> list[Named]:
        return self.named(self.tokens(caption))

    def truth(self, objects: Iterable[str], where: object) -> tuple[str, ...]:
        """The objects' categories. An unknown one would make true mentions look hallucinated."""
        objects = set(objects)
        unknown = sorted(objects.difference(self.categories))
        if unknown:
            raise InputError(f"{where} has objects that the vocabulary {self.path} lacks: {some(unknown)}")
        return tuple(sorted({self.categories[name] for name in objects}))


def distinct(words: list[str], n: int) -> float:
    grams = list(zip(*(words[start:] for start in range(n)), strict=False))
    return len(set(grams)) / len(grams) if grams else 0.0


def word_counts(caption: str) -> dict[str, float]:
    words = WORD.findall(caption.lower())
    return {"captions": 1, "distinct_1": distinct(words, 1), "distinct_2": distinct(words, 2), "length": len(words)}


def judge_reply(sample: Sample, text: str, scorer: Scorer, judge: Callable[[str], Judgement]) -> Judgement:
    """Apply `judge` to the caption. The standard scorer gives it the reply alone, and the others all that was saved."""
    if is_unfinished(text):  # as an empty caption, it would count as free of hallucination
        return Judgement({}, unparsed=True)
    span = reply_span(text, sample.question)
    reply = text[span]
    if reply == text:
        return judge(text)
    judgement = judge(reply)
    if scorer != "standard":
        as_saved = judge(text)
        words = [mention.word for mention in judgement.mentions]
        return replace(as_saved, misread=[mention.word for mention in as_saved.mentions] != words)
    shifted = [replace(each, start=each.start + span.start, end=each.end + span.start) for each in judgement.mentions]
    return replace(judgement, mentions=tuple(shifted), unparsed=not reply.strip())


def judge_caption(sample: Sample, text: str, scorer: Scorer, vocabulary: Vocabulary | None) -> Judgement:
    return judge_reply(sample, text, scorer, lambda caption: _chair(sample, caption, vocabulary))


def _chair(sample: Sample, caption: str, vocabulary: Vocabulary | None) -> Judgement:
    counts = word_counts(caption)
    if vocabulary is None:
        return Judgement(counts)
    tokens, true = vocabulary.tokens(caption), set(sample.answers)
    mentions = tuple(Mention(*named, hallucinated=named.category not in true) for named in vocabulary.named(tokens))
    mentioned = {mention.category for mention in mentions}
    hallucinated = sum(mention.hallucinated for mention in mentions)
    counts |= {
        "length": len(tokens),
        "hallucinated_captions": int(hallucinated > 0),
        "mentions": len(mentions),
        "hallucinated_mentions": hallucinated,
        "correct_categories": len(mentioned & true),
        "mentioned_categories": len(mentioned),
        "true_categories": len(true),
    }
    mended = vocabulary.mended(caption, tokens)
    if mended is not None:
        absent = sum(named.category not in true for named in mended)
        counts |= {"mended_captions": int(absent > 0), "mended_mentions": len(mended), "mended_hallucinations": absent}
    return Judgement(counts, float(not hallucinated), mentions=mentions)


def caption_metrics(totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
    captions, rates = totals.get("captions", 0), {}
    if "mentions" in totals:
        rates = {
            "chair_s": ratio(totals["hallucinated_captions"], captions),
            "chair_i": ratio(totals["hallucinated_mentions"], totals["mentions"]),
            **retrieval(totals["correct_categories"], totals["mentioned_categories"], totals["true_categories"]),
        }
    if "mended_mentions" in totals:
        rates["chair_s_mended"] = ratio(totals["mended_captions"], captions)
        rates["chair_i_mended"] = ratio(totals["mended_hallucinations"], totals["mended_mentions"])
    means = {name: ratio(totals.get(name, 0), captions) for name in ("distinct_1", "distinct_2", "length")}
    return {name: 100 * rate for name, rate in rates.items()} | means
