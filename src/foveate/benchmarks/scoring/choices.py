"""Reads a reply as one option's letter. None means that it chooses none, or several."""

import re
import unicodedata
from functools import lru_cache
from string import ascii_uppercase as LETTERS

from foveate.benchmarks.scoring.replies import ANSWER_END, marked_answer, statements
from foveate.benchmarks.scoring.vqa import CACHED, NUMBERS, tidy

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
SPELLED = {digits: f"(?:{digits}|{word})" for word, digits in NUMBERS.items()}

Options = dict[str, str]  # each letter's text, tidied


@lru_cache(CACHED)
def read_choice(reply: str, options: tuple[str, ...]) -> str | None:
    """A choice alone on the last line; else the marked answer; else a leading letter; else the one option named."""
    by_letter = dict(zip(LETTERS, map(tidy, options), strict=False))
    reply = unicodedata.normalize("NFKC", reply).replace("**", "")
    lines = [line.strip() for line in reply.splitlines() if line.strip()] or [""]
    listed = "".join(opening[1].upper() if opening else " " for opening in map(OPENING_LETTER.match, lines))
    # A reply that goes through the options chooses neither the first of them nor the last.
    ends_a_list = len(lines) > 1 and listed[-2:] in LETTERS and not OPENING_LETTER.fullmatch(lines[-1])
    opens_a_list = listed.startswith("A") and "B" in listed

    last = _alone(lines[-1], by_letter)
    if last and not ends_a_list:
        return last
    marked = marked_answer(reply, lambda answer: _stated(answer, by_letter))
    if marked is not None:
        return _stated(marked, by_letter)
    if not opens_a_list and (listed[0] in by_letter or _alone(ANSWER_END.split(lines[0])[0], by_letter)):
        return _stated(lines[0], by_letter)
    abridged = {letter for letter, option in by_letter.items() if f" {tidy(reply)} " in f" {option} "}
    return _only(_named(reply, by_letter) or abridged)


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
    worded = _named(re.sub(r"\(\w\)", "", beside.lower()), options)
    return letter if letter in worded or not worded else _only(worded)


def _named(text: str, options: Options) -> set[str]:
    """The options that the text names, by their letters or their words, and does not set aside."""
    for letter in sorted(options, key=lambda letter: -len(options[letter])):  # "dark green" before "green"
        may_be_named = all(word in SPELLED or word in text.casefold() for word in options[letter].split())
        if may_be_named and options[letter] and options[letter].upper() not in options:
            text = _words_of(options[letter]).sub(f"({letter})", text)
    clauses = [clause for statement in statements(text) for clause in CLAUSE_END.split(statement)]
    letters = {letter.upper() for clause in clauses if not ASIDE.search(clause) for letter in LETTER.findall(clause)}
    return letters.intersection(options)


@lru_cache(CACHED)
def _words_of(option: str) -> re.Pattern[str]:
    """Finds the option as whole words. The "no" of "no doubt" is not the option "No"."""
    words = r"[\s,-]+".join(SPELLED.get(word) or re.escape(word) for word in option.split())
    end = r"(?! \w)" if option == "no" else ""
    return re.compile(rf"(?<![a-z\d'’])(?<!\d[.,]){words}(?:\.0)?(?![a-z\d]|[.,]\d){end}", re.IGNORECASE)


def _only(letters: set[str]) -> str | None:
    return next(iter(letters)) if len(letters) == 1 else None
