"""How an open answer is held against its references. Each rule gives a score from 0 to 1."""

import re
import string
from collections.abc import Callable

WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
NUMBER = re.compile(r"-?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d*\.?\d+(?:e[+-]?\d+)?)")

References = tuple[str, ...]


def exact(answer: str, references: References) -> float:
    """GQA's rule: equal but for case and ASCII punctuation."""
    given, *right = (text.lower().translate(WITHOUT_PUNCTUATION).strip() for text in (answer, *references))
    return float(bool(given) and given in right)


def anls(answer: str, references: References) -> float:
    """DocVQA's normalised Levenshtein similarity. Below one half it counts as 0."""
    from rapidfuzz.distance.Levenshtein import distance

    best = 0.0
    for reference in references:
        edits = distance(*(" ".join(text.lower().split()) for text in (answer, reference)))
        best = max(best, 1 - edits / max(len(answer), len(reference)))
    return best if best >= 0.5 else 0.0


def relaxed(answer: str, references: References) -> float:
    """ChartQA's rule: a number may be 5% off. Any other answer, and 0, must be equal but for case."""
    given = _number(answer)

    def matches(reference: str) -> bool:
        right = _number(reference)
        if given is None or not right:
            return answer.lower() == reference.lower()
        return abs(given - right) / abs(right) <= 0.05

    return float(any(map(matches, references)))


def contains(answer: str, references: References) -> float:
    """MMMU's rule: the answer holds the reference as whole words, or a number that equals it at two decimals."""
    answer = answer.lower()
    numbers = {round(float(found.replace(",", "")), 2) for found in NUMBER.findall(answer)}

    def matches(reference: str) -> bool:
        if NUMBER.fullmatch(reference):
            return round(float(reference.replace(",", "")), 2) in numbers
        return re.search(rf"(?<!\w){re.escape(reference)}(?!\w)", answer) is not None

    return float(any(matches(reference.lower()) for reference in references))


def _number(text: str) -> float | None:
    try:
        return float(text.rstrip("%")) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


MATCHES: dict[str, Callable[[str, References], float]] = {
    "exact": exact,
    "anls": anls,
    "relaxed": relaxed,
    "contains": contains,
}
