"""The mended CHAIR rule: a word counts only where it is a noun that names the object."""

import re

from foveate.benchmarks.scoring.english import english

ARTICLES = ("a", "an", "the", "one")
DENIAL = re.compile(r"\b(?:no|nor|without|(?:not|n't) \w+ any)(?: (?:an?|any|other|visible|\w+ or))* $")
COLOUR_PAIR = re.compile(r",? (?:and |or )?(?:white|black|red|yellow|green|blue|brown|gr[ae]y|pink|purple)\b")
# A "pizza slice" is pizza, but a "pizza box" is not.
PARTS = ("car", "control", "engine", "face", "floret", "piece", "screen", "set", "slice", "top", "tower")
OTHER_THING = re.compile(
    r"(?:train|cable) car|toilet bowl|(?:truck|flower) bed|(?:'s|car) seat|(?:stuffed|toy) (?!teddy).+"
)

Tagged = tuple[str, str]  # a word as written, and its part of speech


def names_object(entry: str, before: list[Tagged], word: Tagged, after: list[Tagged]) -> bool:
    """Whether a word that was matched to the vocabulary's `entry` means that object, where it stands."""
    written, tag = word
    previous = before[-1][0] if before else ""
    is_participle = written != entry and written.endswith(("ed", "ing"))
    is_verb = tag.startswith("VB") and previous not in ("and", ",", *ARTICLES)  # the tagger errs on lists of nouns
    if is_participle or is_verb:
        return False
    if DENIAL.search(f"{_joined(before)} ") or OTHER_THING.fullmatch(f"{previous} {entry}"):
        return False
    determiner = next((each for each, its_tag in reversed(before) if its_tag not in ("JJ", "VBN")), "")
    if written == "orange" and (determiner not in ARTICLES or COLOUR_PAIR.match(_joined(after))):
        return False
    return written != entry or not after or not _heads_a_compound(after, determiner)


def _heads_a_compound(after: list[Tagged], determiner: str) -> bool:
    """As "station" does after "train". The tagger takes many other words for nouns, so the dictionary must agree."""
    (word, tag), language = after[0], english()
    if not tag.startswith("NN") or word.endswith("ing") or language.lemma(word, "n") in PARTS:
        return False
    beside_article = determiner in ARTICLES or (len(after) > 1 and after[1][0] in ARTICLES)
    is_verb = beside_article and word.endswith("s") and language.can_be(word, "v")  # "a dog naps", "cat sniffs a"
    return language.can_be(word, "n") and not language.can_be(word, "a") and not is_verb


def _joined(words: list[Tagged]) -> str:
    return "".join(f" {word}" for word, _ in words)
