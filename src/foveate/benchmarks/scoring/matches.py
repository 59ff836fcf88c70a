"""How an open answer is held against its right answers. Each rule gives a score from 0 to 1."""

import re
import string
from collections.abc import Callable

WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
NUMBER = re.compile(r"-?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d*\.?\d+(?:e[+-]?\d+)?)")

Truths = tuple[str, ...]


def exact(answer: str, truths: Truths) -> float:
    """GQA's rule: equal but for case and ASCII punctuation."""
    given, *right = (text.lower().translate(WITHOUT_PUNCTUATION).strip() for text in (answer, *truths))
    return float(bool(given) and given in right)


def anls(answer: str, truths: Truths) -> float:
    """DocVQA's normalised Levenshtein similarity. Below one half it counts as 0."""
    from rapidfuzz.distance.Levenshtein import distance

    best = 0.0
    for truth in truths:
        edits = distance(*(" ".join(text.lower().split()) for text in (answer, truth)))
        best = max(best, 1 - edits / max(len(answer), len(truth)))
    return best if best >= 0.5 else 0.0


def relaxed(answer: str, truths: Truths) -> float:
    """ChartQA's rule: a number may be 5% off. Any other answer, and 0, must be equal but for case."""
    given = _number(answer)

    def matches(truth: str) -> bool:
        right = _number(truth)
        if given is None or not right:
            return answer.lower() == truth.lower()
        return abs(given - right) / abs(right) <= 0.05

    return float(any(map(matches, truths)))


def contains(answer: str, truths: Truths) -> float:
    """MMMU's rule: the answer holds the right answer as whole words, or a number that equals it at two decimals."""
    answer = answer.lower()
    numbers = {round(float(found.replace(",", "")), 2) for found in NUMBER.findall(answer)}

    def matches(truth: str) -> bool:
        if NUMBER.fullmatch(truth):
            return round(float(truth.replace(",", "")), 2) in numbers
        return re.search(rf"(?<!\w){re.escape(truth)}(?!\w)", answer) is not None

    return float(any(matches(truth.lower()) for truth in truths))


def _number(text: str) -> float | None:
    try:
        return float(text.rstrip("%")) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


MATCHES: dict[str, Callable[[str, Truths], float]] = {
    "exact": exact,
    "anls": anls,
    "relaxed": relaxed,
    "contains": contains,
}
