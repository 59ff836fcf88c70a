"""Reads a reply as one option's letter, as a person would. None means that it chooses none, or several."""

import re
from collections.abc import Iterable
from functools import lru_cache
from string import ascii_uppercase as LETTERS

from foveate.benchmarks.scoring.claims import CONTRAST, NEGATION, UNSURE
from foveate.benchmarks.scoring.replies import CONCLUDING, after_label, marked_answer, phrased_answer
from foveate.benchmarks.scoring.vqa import CACHED, tidy

# A capital that stands alone, other than the words "A" and "I"; or a small letter that is closed off.
NOT_THE_WORD_A = r"(?![AI] (?!(?:is|or|and|not|but|because|since|as)\b)\w)"
LETTER = rf"(?<![\w'’-])({NOT_THE_WORD_A}[A-Z](?![\w'’]|[-.]\w)|[a-z](?=[.):\]](?!\w)|\s*$))"
ALTERNATIVES = re.compile(rf"{LETTER}[)\]]?(?:,| or| and|/) ?[(\[]?{LETTER}")
OR_ANOTHER = re.compile(rf"\bor (?:\w+ )?[(\[]?{LETTER}")
REASON = re.compile(r"\b(?:because|since|as|not)\b")
LEADING_LETTER = re.compile(rf"(?i:option |choice )?[(\[\"“`]?{LETTER}")
OPENING_LETTER = re.compile(rf"(?i:option |choice )?[(\[]?{LETTER}(?:[.):,\]\n]| -|$)")
CHOICE_PHRASE = re.compile(r"\b(?:(?:option|choice) is|i (?:choose|pick|select))\b[\s:]*(?=(\S.*))", re.IGNORECASE)
REJECTION = re.compile(r"\b(?:wrong|incorrect|unlikely|ruled out)\b")
# The full stop in "A. red" ends no sentence.
SENTENCE_END = re.compile(r"(?<=[.!?])(?<!^[A-Za-z]\.)\s+")


@lru_cache(CACHED)
def read_choice(reply: str, options: tuple[str, ...]) -> str | None:
    """The option that the reply states last as its answer; failing that, the only one that it names."""
    by_letter = {letter: tidy(option) for letter, option in zip(LETTERS, options, strict=False)}
    text = reply.replace("*", "").replace("\r", "").strip()
    whole = _whole(reply.strip(), by_letter) or _whole(text, by_letter)
    if whole:
        return whole
    marked = marked_answer(text)
    if marked is not None:
        correction = phrased_answer(after_label(text)) or ""
        return _stated(correction, by_letter) or _stated(marked, by_letter)
    for phrased in (phrased_answer(text), *CHOICE_PHRASE.findall(text)[-1:]):
        stated = _stated(phrased or "", by_letter)
        if stated:
            return stated
    opening, conclusion = _opening(text, by_letter), _conclusion(text, by_letter)
    if opening and conclusion and opening != conclusion:
        return None
    if _mislabelled(text, by_letter):
        return None
    return conclusion or opening or _named(text, by_letter)


def _whole(text: str, options: dict[str, str]) -> str | None:
    """The text is nothing but a letter, or nothing but an option."""
    bare = text.strip("()[].:\"'$。 ").upper()
    if bare in options:
        return bare
    said = tidy(text)
    return next((letter for letter, option in options.items() if said in (option, f"{letter.lower()} {option}")), None)


def _stated(text: str, options: dict[str, str]) -> str | None:
    """Reads what follows words such as "the answer is"."""
    if not text:
        return None
    first = SENTENCE_END.split(text)[0]
    leading = LEADING_LETTER.match(first)
    whole = _whole(text, options) or _whole(first, options)
    if whole or not leading:
        return whole or _named(first, options)
    offers_another = ALTERNATIVES.match(first, leading.start(1)) or OR_ANOTHER.search(REASON.split(first)[0])
    if offers_another or _mislabelled(first, options):
        return None
    return _only([leading[1].upper()], options)


def _mislabelled(text: str, options: dict[str, str]) -> bool:
    """The text is one option's letter with another option's words."""
    opening = OPENING_LETTER.match(text)
    if not opening:
        return False
    words = tidy(text[opening.end() :])
    return words in options.values() and words != options.get(opening[1].upper())


def _conclusion(text: str, options: dict[str, str]) -> str | None:
    """A last sentence that is a bare choice, or that opens with a word such as "therefore"."""
    parts = [sentence for line in text.splitlines() for sentence in SENTENCE_END.split(line) if sentence.strip()]
    if len(parts) < 2:
        return None
    last = parts[-1].strip()
    concluding = CONCLUDING.match(last)
    if concluding:
        return _named(last[concluding.end() :], options)
    if len(_listed_letters(text)) > 1:  # a review of the options ends in one of them without choosing it
        bare = last.strip("()[].").upper()
        return bare if bare in options else None
    if OPENING_LETTER.match(last) and not _rejects(last):
        return _stated(last, options)
    return _whole(last, options)


def _opening(text: str, options: dict[str, str]) -> str | None:
    opening = OPENING_LETTER.match(text)
    if not opening or len(_listed_letters(text)) > 1 or ALTERNATIVES.match(text, opening.start(1)):
        return None
    letter = opening[1].upper()
    first = SENTENCE_END.split(text.partition("\n")[0])[0]
    # "B, not A" chooses B, and so does "B. no parking" if that is the option. "B. red does not fit" does not.
    after_option = _phrase(first[opening.end() :]).partition(_phrase(options.get(letter, "")))[2]
    if _rejects(after_option) and not re.match(r"(?:not|because|since|as) ", after_option):
        return None
    return _only([letter], options)


def _listed_letters(text: str) -> set[str]:
    """The letters that open lines. Several mean that the reply goes through the options."""
    openings = (OPENING_LETTER.match(line.lstrip("-• ")) for line in text.splitlines() if len(line.strip()) > 3)
    return {opening[1].upper() for opening in openings if opening}


def _named(text: str, options: dict[str, str]) -> str | None:
    """The only option that the text names, by its letter or its words."""
    if ALTERNATIVES.search(text) or len(_listed_letters(text)) > 1:
        return None
    text = " ".join(sentence for sentence in SENTENCE_END.split(text) if not UNSURE.search(sentence.lower()))
    if _rejects(text) or CONTRAST.search(text.lower()):
        return None
    said = _phrase(text)
    phrases = {letter: _phrase(option) for letter, option in options.items()}
    named = {letter: phrase for letter, phrase in phrases.items() if phrase.strip() and phrase in said}
    # "dark green" also holds the option "green".
    longest = [letter for letter, phrase in named.items() if sum(phrase in other for other in named.values()) == 1]
    abridged = [letter for letter, phrase in phrases.items() if said.strip() and said in phrase]
    bracketed = re.findall(r"[(\[]([A-Z])[)\]]", text)
    standing = [letter.upper() for letter in re.findall(LETTER, text)]
    for letters in (bracketed, longest, standing, abridged):
        letter = _only(letters, options)
        if letter:
            return letter
    return None


def _rejects(text: str) -> bool:
    return bool(NEGATION.search(text.lower()) or REJECTION.search(text.lower()))


def _phrase(text: str) -> str:
    """Padded with spaces, so that `in` matches whole words."""
    return " {} ".format(" ".join(re.findall(r"\w+", tidy(text))))


def _only(letters: Iterable[str], options: dict[str, str]) -> str | None:
    offered = set(letters).intersection(options)
    return offered.pop() if len(offered) == 1 else None
