"""Reads a reply as yes or no, as a person would. None means that it says neither, or both."""

import re
from functools import lru_cache
from typing import NamedTuple

from foveate.benchmarks.scoring.claims import claim
from foveate.benchmarks.scoring.replies import (
    CONCLUDING,
    NEXT_STEP,
    after_label,
    asking_line,
    is_supposed,
    marked_answer,
    phrased_answer,
    sentences,
)
from foveate.benchmarks.scoring.vqa import CACHED

# Answers that are yes or no when they stand alone, in a reply or as a reference.
WORDS = {
    **dict.fromkeys(("yes", "true", "是", "是的", "有", "有的", "对", "对的"), "yes"),
    **dict.fromkeys(("no", "false", "否", "不", "不是", "不是的", "没有", "无", "不对", "错"), "no"),
}
CASUAL_WORDS = {"yeah": "yes", "yep": "yes", "nope": "no"}
BOTH = re.compile(r"\b(?:yes\W+(?:or |and )?no|no\W+(?:or |and )?yes)(?! \w)|\byes or no\b")
OPENING = re.compile(r"\W*(yes\b|no(?= (?:there|it|the|this|they|i|he|she)\b)|\w+(?= *(?:[^\w\s'-]|- |$)))")
CLOSING = re.compile(r"(?:[,:]|\b(?:so|say|think|is)) \W*(yes|no)\W*$")

CLAUSE_END = re.compile(
    r";|，|(?=\bbut\b)|\b(?:which|who|because|although|that (?:is|are|does)|and(?= (?:no|there)\b))\b"
)


class Statement(NamedTuple):
    answer: str
    concludes: bool  # it outranks the statements before it


@lru_cache(CACHED)
def read_yes_no(reply: str, question: str = "") -> str | None:
    """The marked answer; else the yes or no that the reply states; else what it says about the thing asked for."""
    marked = marked_answer(reply)
    said = _plain_sentences(reply if marked is None else marked)
    verdicts = [verdict for sentence in said for verdict in _verdict(sentence)]
    for sentence in _plain_sentences(after_label(reply)):
        verdicts += [verdict for verdict in _verdict(sentence) if verdict.concludes]
    if verdicts:
        return _settle(verdicts)
    asked = asking_line(question).lower()
    return _settle([statement for sentence in said for statement in _claims(sentence, asked)])


def _plain_sentences(text: str) -> list[str]:
    """In lower case and without Markdown's emphasis."""
    return sentences(text.lower().replace("’", "'").replace("*", "").replace("_", " "))


def _verdict(sentence: str) -> list[Statement]:
    """The sentence's outright yes or no, if it has one."""
    if BOTH.search(sentence) or sentence.endswith("?"):
        return []
    concluding = CONCLUDING.match(sentence)
    rest = sentence[concluding.end() :] if concluding else sentence
    opening = _opening(rest)
    # "Yes, the answer is false" says yes, but "Yes, or wait, the answer is no" corrects itself.
    if not opening or NEXT_STEP.search(rest):
        phrased = _opening(phrased_answer(rest) or "")
        if phrased:
            return [Statement(phrased, concludes=True)]
    if opening:
        stands_alone = len(re.findall(r"\w+", rest)) == 1
        return [Statement(opening, concludes=bool(concluding) or stands_alone)]
    closing = CLOSING.search(rest)
    if closing and not is_supposed(rest[: closing.start(1)]):
        return [Statement(closing[1], concludes=True)]
    return []


def _opening(text: str) -> str | None:
    found = OPENING.match(text)
    return (WORDS.get(found[1]) or CASUAL_WORDS.get(found[1])) if found else None


def _claims(sentence: str, question: str) -> list[Statement]:
    """What the sentence's clauses affirm or deny about the thing asked for."""
    if BOTH.search(sentence):
        return []
    claims = []
    for clause in CLAUSE_END.split(sentence):
        concluding = CONCLUDING.match(clause)
        answer = claim(clause[concluding.end() :] if concluding else clause, question)
        if answer:
            claims.append(Statement(answer, concludes=bool(concluding)))
    return claims


def _settle(statements: list[Statement]) -> str | None:
    """Statements must agree, from the last conclusion on."""
    answers: set[str] = set()
    for statement in statements:
        if statement.concludes:
            answers.clear()
        answers.add(statement.answer)
    return answers.pop() if len(answers) == 1 else None
