"""SHR's sentences, and the labels that a judge's reply gives them."""

import re
from collections import defaultdict

HALLUCINATION = "hallucination"
LABELS = (HALLUCINATION, "correct", "cannot judge")
HEADING = re.compile(r"judge?ment[*_\s]*:|^[#*_ ]*judge?ment[*_ ]*$", re.IGNORECASE | re.MULTILINE)
NUMBERED_LABEL = re.compile(
    rf"^[ \t*_-]*(\d+)[.):][ \t*_<\[]*({'|'.join(LABELS)})[ \t*_>\]]*(?:[:.,(–—-]|\r?$)", re.IGNORECASE | re.MULTILINE
)


def sentences(caption: str) -> list[str]:
    """The pieces between full stops, without those that an earlier one contains."""
    kept: list[str] = []
    for piece in map(str.strip, caption.split(".")):
        if piece and not any(piece in earlier for earlier in kept):
            kept.append(piece)
    return kept


def official_labels(verdict: str, count: int) -> list[str | None]:
    """By position, and none at all unless the reply has as many lines as there are sentences."""
    lines = verdict.split("\n")
    heading = next((number for number, line in enumerate(lines) if "Judgement:" in line), len(lines))
    texts = [line.partition(" ")[2].strip() for line in lines[heading + 1 :]]
    labels = [text.partition(":")[0].lower() for text in texts if text]
    if len(labels) != count:
        return [None] * count
    return [label if label in LABELS else None for label in labels]


def standard_labels(verdict: str, count: int) -> list[str | None]:
    """By the number before each label. A sentence with no label, or with two, has none."""
    found = defaultdict(set)
    for number, label in NUMBERED_LABEL.findall(HEADING.split(verdict, maxsplit=1)[-1]):
        found[number].add(label.lower())
    labels = [found[str(number)] for number in range(1, count + 1)]
    return [own.pop() if len(own) == 1 else None for own in labels]
