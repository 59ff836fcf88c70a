"""Reads a reply as one option's letter. None means that it chooses none, or several."""

import re
import unicodedata
from functools import lru_cache
from string import ascii_uppercase as LETTERS

from foveate.benchmarks.scoring.replies import ANSWER_END, marked_answer, statements
from foveate.benchmarks.scoring.vqa import CACHED, tidy

# A capital that stands alone, other than the words "A" and "I"; or a small letter in brackets.
NOT_THE_WORD_A = r"(?![AI] (?!(?:is|or|and|not|but|because|since|as)\b)[\w(])"
LETTER = re.compile(rf"(?<![\w'’-])({NOT_THE_WORD_A}[A-Z](?![\w'’]|[-.]\w)|(?<=\()[a-z](?=\)))")
OPENING_LETTER = re.compile(
    r"(?i)[-•#>$*\s]*(?:option |choice )?[(\[\"“'`]?([a-z])(?:[.):\]\"”'`$。](?!\w)|(?=,| -| \(|$))"
)
ANOTHER_LETTER = re.compile(rf"(?:^, ?|^ and |\bor |\bthen )\(?{LETTER.pattern}")
CLAUSE_END = re.compile(r",|(?=\b(?:because|since|rather than|instead of)\b)")
# A clause with one of these words gives a reason or rejects an option, so it chooses none.
ASIDE = re.compile(
    r"(?i)\b(?:because|since|not|cannot|no|neither|wrong|incorrect|unlikely|but|than|instead)\b|n['’]t\b"
)
# What follows a letter may explain it rather than spell it out, as in "B. It is soft, unlike rubber".
EXPLANATION = re.compile(r"(?i)^,|^.*\bwould\b|\b(?:as|unlike|whereas|while)\b")
# The "no" of "no doubt" is not the option "No", so the two are one word.
WORD = re.compile(r"(?i)((?:(?<!\w)-)?\d+(?:[.,]\d+)*[a-z]*|(?:no (?!it\b)|(?<=\w)['’])?[a-z][a-z\d]*|[^\s,-])")

Options = dict[str, str]  # each letter's text, tidied


@lru_cache(CACHED)
def read_choice(reply: str, options: tuple[str, ...]) -> str | None:
    """A choice alone on the last line; else the marked answer; else a leading letter; else the one option named."""
    by_letter = dict(zip(LETTERS, map(tidy, options), strict=False))
    reply = unicodedata.normalize("NFKC", reply).replace("**", "")
    lines = [line.strip() for line in reply.splitlines() if line.strip()] or [""]
    listed = "".join(opening[1].upper() if opening else " " for opening in map(OPENING_LETTER.match, lines))
    # A reply that goes through the options chooses neither the first of them nor the last.
    ends_a_list = len(lines) > 1 and listed[-2:] in LETTERS and _alone(lines[-2], by_letter)
    opens_a_list = listed.startswith("A") and "B" in listed

    if not ends_a_list and (last := _alone(lines[-1], by_letter)):
        return last
    marked = marked_answer(reply, lambda answer: _stated(answer, by_letter))
    if marked is not None:
        return _stated(marked, by_letter)
    if not opens_a_list and (listed[0] in by_letter or _alone(ANSWER_END.split(lines[0])[0], by_letter)):
        return _stated(lines[0], by_letter)
    return _only(_named(reply, by_letter))


def _alone(text: str, options: Options) -> str | None:
    """The text is nothing but a letter, an option's words, or both. A lone letter is never an option's words."""
    opening = OPENING_LETTER.match(text)
    letter = opening[1].upper() if opening else ""
    beside = tidy(text[opening.end() :].strip(" .:-")) if opening else tidy(text)
    if letter in options and options[letter].startswith(beside):  # the token limit may have cut the words short
        return letter
    return next((letter for letter, option in options.items() if option and option in (tidy(text), beside)), None)


def _stated(text: str, options: Options) -> str | None:
    """Reads a text that opens with its answer. Where the letter and the words beside it disagree, the words count."""
    opening, alone = OPENING_LETTER.match(text), _alone(text, options)
    if alone or not opening:
        return alone or _only(_named(ANSWER_END.split(text)[0], options))
    letter, beside = opening[1].upper(), ANSWER_END.split(text[opening.end() :])[0]
    if letter not in options or ANOTHER_LETTER.search(beside):
        return None
    worded = _named(re.sub(r"\(\w\)", "", EXPLANATION.split(beside)[0].lower()), options)
    return letter if letter in worded or not worded else _only(worded)


def _named(text: str, options: Options) -> set[str]:
    """The options that the text names, by their letters or their words, and does not set aside; or else abridges."""
    parts = statements(_with_letters(text, options))
    clauses = [clause for part in parts for clause in CLAUSE_END.split(part) if not ASIDE.search(clause)]
    letters = {letter.upper() for clause in clauses for letter in LETTER.findall(clause)}.intersection(options)
    return letters or {letter for letter, option in options.items() if f" {tidy(text)} " in f" {option} "}


def _with_letters(text: str, options: Options) -> str:
    """The text with each option's words replaced by its letter, "dark green" before "green"."""
    pieces = WORD.split(text)  # every second piece is a word
    words = list(map(tidy, pieces[1::2]))
    for letter, option in sorted(options.items(), key=lambda item: -len(item[1])):
        wanted = [] if option.upper() in options else list(map(tidy, WORD.findall(option)))
        for start, word in enumerate(words):
            if word in wanted and words[start : (end := start + len(wanted))] == wanted:
                words[start:end] = [""] * len(wanted)
                pieces[2 * start + 1 : 2 * end] = [f"({letter})"] + [""] * (2 * len(wanted) - 2)
    return "".join(pieces)


def _only(letters: set[str]) -> str | None:
    return next(iter(letters)) if len(letters) == 1 else None
