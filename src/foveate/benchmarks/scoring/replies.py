"""Ways to read a reply as yes, no or an option's letter. None means that it could not be read."""

import re
from collections.abc import Callable, Iterable
from difflib import SequenceMatcher
from functools import lru_cache
from string import ascii_uppercase as LETTERS

from foveate.benchmarks.scoring.vqa import CACHED, tidy

Reader = Callable[[str, tuple[str, ...]], str | None]  # from a reply and the options, if any

NEGATION = re.compile(r"\b(?:no|not|none|nope|never|nothing|cannot|false)\b|n't\b")
UNSURE = re.compile(
    r"\b(?:maybe|perhaps|unsure|unclear|unknown|whether|no idea|(?:impossible|hard|difficult|unable) to)\b"
    r"|(?:not|n't) (?:be )?(?:sure|certain|clear|know|tell|say|answer|determine|possible)"
)
AFFIRMATION = re.compile(
    r"\b(?:yeah|yep|true|there(?: is| are|'s)|i (?:can )?see|(?:image|picture) (?:shows|contains))\b"
)

# A capital that stands alone, other than the words "A" and "I"; or a small letter that is closed off.
LETTER = r"(?<![\w'’-])((?![AI] (?!is\b|or\b|and\b|because\b)\w)[A-Z](?![\w'’]|[-.]\w)|[a-z](?=[.):\]](?!\w)|\s*$))"
ALTERNATIVES = re.compile(rf"{LETTER}[)\]]?(?:,| or| and|/) ?[(\[]?{LETTER}")
MARKED_LETTERS = [
    re.compile(rf"(?i:\banswer(?: is| would be)?)[\s:]*(?i:option |choice )?[(\[]?{LETTER}"),
    re.compile(rf"^(?i:option |choice )?[(\[]?{LETTER}(?:[.):,\]\n]| -|$)"),
    re.compile(rf"(?i:\b(?:option|choice) is)[\s:]*[(\[]?{LETTER}"),
]


@lru_cache(CACHED)
def plain_yes_no(reply: str, options: tuple[str, ...] = ()) -> str | None:
    """An opening yes or no; failing that, what the first sentence affirms or denies."""
    text = " ".join(re.findall(r"[^\W_]+(?:'[^\W_]+)?|[.!?\n]", reply.lower().replace("’", "'"))).lstrip(".!?\n ")
    if re.match(r"(?:yes (?:or |and )?no|no (?:or |and )?yes)\b", text):
        return None
    if stated := re.search(r"(?:^|\banswer (?:is )?)(yes|no(?! idea))\b", text):
        return stated[1]
    sentence = re.split(r"[.!?\n]", text)[0]
    if UNSURE.search(sentence):
        return None
    says_yes = re.search(r"\byes\b", sentence)
    if NEGATION.search(sentence):
        return None if says_yes else "no"
    return "yes" if says_yes or AFFIRMATION.search(sentence) else None


def pope_yes_no(reply: str, options: tuple[str, ...] = ()) -> str:
    words = reply.partition(".")[0].replace(",", "").split(" ")
    return "no" if {"No", "no", "not"}.intersection(words) else "yes"


@lru_cache(CACHED)
def vicrop_yes_no(reply: str, options: tuple[str, ...] = ()) -> str:
    return _nearest(reply, {"yes": "yes", "no": "no"})


@lru_cache(CACHED)
def plain_choice(reply: str, options: tuple[str, ...]) -> str | None:
    """A letter given as the answer; failing that, the one option that the reply names."""
    text = reply.replace("*", "").strip()
    tidied = {letter: tidy(option) for letter, option in zip(LETTERS, options, strict=False)}
    if (bare := text.strip("()[].:\"'").upper()) in tidied:
        return bare
    if same := [letter for letter, option in tidied.items() if option == tidy(text)]:
        return same[0]
    if ALTERNATIVES.search(text):
        return None
    for pattern in MARKED_LETTERS:
        if marked := [letter.upper() for letter in pattern.findall(text)]:
            return _only(letter for letter in marked[-1:] if letter in tidied)
    if NEGATION.search(text.lower()):
        return None
    said, phrases = _phrase(text), {letter: _phrase(option) for letter, option in tidied.items()}
    named = {letter: phrase for letter, phrase in phrases.items() if phrase.strip() and phrase in said}
    return (
        _only(letter for letter in re.findall(r"[(\[]([A-Z])[)\]]", text) if letter in tidied)
        # "dark green" also holds the option "green".
        or _only(letter for letter, phrase in named.items() if sum(phrase in other for other in named.values()) == 1)
        or _only(letter for letter in re.findall(LETTER, text) if letter in tidied)
        or _only(letter for letter, phrase in phrases.items() if said.strip() and said in phrase)
    )


def exact_choice(reply: str, options: tuple[str, ...]) -> str | None:
    return LETTERS[options.index(reply)] if reply in options else None


@lru_cache(CACHED)
def vicrop_choice(reply: str, options: tuple[str, ...]) -> str:
    return _nearest(reply, {letter: f"({letter}) {option}" for letter, option in zip(LETTERS, options, strict=False)})


def lmms_eval_choice(reply: str, options: tuple[str, ...] = ()) -> str | None:
    text = reply.strip().upper()
    for rule in (
        r"^([A-D])",
        r"(?:ANSWER|CHOICE|OPTION)(?:\s+IS)?[\s:]+([A-D])",
        r"\(([A-D])\)",
        r"([A-D])\s*[.)\]]",
        r"(?:^|\s)([A-D])(?:\s|$)",
        r"^[^A-D]*([A-D])[^A-D]*$",
    ):
        if found := re.search(rule, text):
            return found[1]
    return None


def _nearest(reply: str, candidates: dict[str, str]) -> str:
    """The first key wins a tie, which is why ViCrop reads "NO" as yes."""
    return max(candidates, key=lambda key: SequenceMatcher(None, reply, candidates[key]).ratio())


def _phrase(text: str) -> str:
    """Padded with spaces, so that `in` matches whole words."""
    return " {} ".format(" ".join(re.findall(r"\w+", tidy(text))))


def _only(letters: Iterable[str]) -> str | None:
    distinct = set(letters)
    return distinct.pop() if len(distinct) == 1 else None
