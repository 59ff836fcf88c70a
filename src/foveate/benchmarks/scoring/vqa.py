"""Open answers: the VQA challenge's accuracy, and a gentler match for answers of one's own."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

MARKS = ';/[]"{}()=+\\_-><@`,?!'
ARTICLES = ("a", "an", "the")
NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
NUMBERS = {word: str(value) for value, word in enumerate(NUMBER_WORDS)}
CONTRACTED = """
    ain't aren't can't couldn't didn't doesn't don't hadn't hasn't haven't isn't mightn't mustn't needn't oughtn't
    shan't shouldn't wasn't weren't won't wouldn't could've might've must've not've should've would've they've we've
    what've where've who've you've he'd how'd it'd someone'd something'd there'd they'd where'd who'd you'd how'll it'll
    somebody'll someone'll something'll they'll what'll who'll why'll you'll he's how's somebody's someone's that's
    there's what's when's where's who's why's there're they're what're why're you're ma'am o'clock 'twas y'all
    couldn't've hadn't've mightn't've shouldn't've wouldn't've he'd've it'd've she'd've somebody'd've someone'd've
    something'd've there'd've they'd've we'd've who'd've you'd've y'all'll y'all'd've 'ow's'at
"""
CACHED = 1 << 17


def _misspelled_contractions() -> dict[str, str]:
    """Each spelling that lacks one apostrophe, and its contraction."""
    spellings = {}
    for word in CONTRACTED.split():
        for apostrophe in re.finditer("'", word):
            spellings[word[: apostrophe.start()] + word[apostrophe.end() :]] = word
    return spellings


# The official table has "somebody'd" the wrong way round.
RESPELLED = _misspelled_contractions() | {"somebody'd": "somebodyd", "none": "0"} | NUMBERS


@lru_cache(CACHED)
def normalize(text: str, official: bool) -> str:
    """The official evaluation cleans the text first; ViCrop's leaves that out."""
    if official:
        text = text.lower().replace(",", "").replace("?", "").replace("'s", " 's")
        text = text.replace("\n", " ").replace("\t", " ").strip()
    thousands = re.search(r"\d,\d", text)
    replacements = {}
    for mark in set(text).intersection(MARKS):
        beside_space = f"{mark} " in text or f" {mark}" in text
        replacements[ord(mark)] = "" if thousands or beside_space else " "
    text = text.translate(replacements)
    text = re.sub(r"\.(?!\d)", "", text, count=32)  # the original passes re.UNICODE as the count
    return " ".join(RESPELLED.get(word, word) for word in text.lower().split() if word not in ARTICLES)


@lru_cache(CACHED)
def _votes(truths: tuple[str, ...], official: bool) -> Counter[str]:
    return Counter(normalize(truth, official) for truth in truths)


def accuracy(prediction: str, truths: tuple[str, ...], official: bool) -> float:
    matches, total = _votes(truths, official)[normalize(prediction, official)], len(truths)
    if not official:
        return min(0.3 * matches, 1.0)
    # The mean of min(1, matches among the others / 3), with each right answer left out in turn.
    return (matches * min(matches - 1, 3) + (total - matches) * min(matches, 3)) / (3 * total)


@lru_cache(CACHED)
def tidy(text: str) -> str:
    """Drops case, wrapping punctuation and a leading article. Unlike `normalize`, keeps "A", "-5", "C++" and "N/A"."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    text = re.sub(r"^(-?\d+)\.0\.?$", r"\1", text)  # pandas writes 12 as 12.0
    text = re.sub(r"(?<=[^\W\d])-(?=[^\W\d])|,(?!\d)", " ", text)
    words = text.lstrip(" \t\r\n\"'“‘*`").rstrip(" \t\r\n\"'”*`.!?。").split() or text.split()
    if len(words) > 1 and words[0] in ARTICLES:
        del words[0]
    return " ".join(NUMBERS.get(word, word) for word in words)
