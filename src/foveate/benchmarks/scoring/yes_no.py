"""Reads a reply as yes or no, as a person would. None means that it says neither, or both."""

import re
from functools import lru_cache
from typing import NamedTuple

from foveate.benchmarks.scoring.replies import (
    CONCLUDING,
    after_label,
    asking_line,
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
NEGATION = re.compile(r"\b(?:no|not|none|never|nothing|cannot|neither|absent)\b|n't\b|没有|不是|不存在")
AFFIRMATION = re.compile(r"\b(?:is|are|see|shows?|contains?|includes?|features?|depicts?)\b|'s\b|有|存在")
EXISTENCE = re.compile(
    r"\b(?:there(?: is| are|'s)|(?:is|are) (?:\w+ )?(?:there|present|visible)|see|shows?|contains?|includes?"
    r"|features?|depicts?|(?:is|are) in the (?:image|picture|photo))\b"
)
UNSURE = re.compile(
    r"\b(?:maybe|perhaps|possibly|might|may|could be|unsure|unclear|unknown|whether|if|no idea|no doubt|at first"
    r"|let me|let's|need to|(?:impossible|hard|difficult|unable) to)\b"
    r"|(?:not|n't) (?:be )?(?:sure|certain|clear|obvious|know|tell|say|answer|determine|possible)"
    r"|[?？]|是否|有没有|可能|不确定|不知道|无法"
)
# Words that say nothing about what is in an image.
FILLER_WORDS = """
    a an the this that these those it its they them there here i we you is are was were be been do does did can cannot
    no not none never nothing neither isn aren don doesn t s any one some such of in on at to image picture photo
    see seen seem seems appear appears show shows shown contain contains visible present absent clearly indeed think
"""
FILLER = frozenset(FILLER_WORDS.split())


class Statement(NamedTuple):
    answer: str
    concludes: bool  # it outranks the statements before it


@lru_cache(CACHED)
def read_yes_no(reply: str, question: str = "") -> str | None:
    """The marked answer; else the yes or no that the reply states; else what it says about the thing asked for."""
    marked = marked_answer(reply)
    verdicts, claims = [], []
    for sentence in _plain_sentences(reply if marked is None else marked):
        verdicts += _verdict(sentence)
        claims += _claims(sentence, asking_line(question).lower())
    for sentence in _plain_sentences(after_label(reply)):
        verdicts += [verdict for verdict in _verdict(sentence) if verdict.concludes]
    return _settle(verdicts or claims)


def _plain_sentences(text: str) -> list[str]:
    """In lower case and without Markdown's emphasis."""
    return sentences(text.lower().replace("’", "'").replace("*", "").replace("_", " "))


def _verdict(sentence: str) -> list[Statement]:
    """The sentence's outright yes or no, if it has one."""
    if BOTH.search(sentence) or sentence.endswith("?"):
        return []
    concluding = CONCLUDING.match(sentence)
    rest = sentence[concluding.end() :] if concluding else sentence
    phrased = _opening(phrased_answer(rest) or "")
    if phrased and not UNSURE.search(rest.partition("answer")[0]):
        return [Statement(phrased, concludes=True)]
    opening = _opening(rest)
    if opening:
        stands_alone = len(re.findall(r"\w+", rest)) == 1
        return [Statement(opening, concludes=bool(concluding) or stands_alone)]
    closing = CLOSING.search(rest)
    return [Statement(closing[1], concludes=True)] if closing else []


def _opening(text: str) -> str | None:
    found = OPENING.match(text)
    return (WORDS.get(found[1]) or CASUAL_WORDS.get(found[1])) if found else None


def _claims(sentence: str, question: str) -> list[Statement]:
    """What the sentence's clauses affirm or deny about the thing asked for."""
    if BOTH.search(sentence):
        return []
    affirmation = EXISTENCE if re.match(r"(?:is|are) there\b", question) else AFFIRMATION
    claims = []
    for clause in CLAUSE_END.split(sentence):
        concluding = CONCLUDING.match(clause)
        rest = clause[concluding.end() :] if concluding else clause
        if UNSURE.search(rest) or not _is_about(rest, question):
            continue
        if NEGATION.search(rest):
            claims.append(Statement("no", bool(concluding)))
        elif affirmation.search(rest):
            claims.append(Statement("yes", bool(concluding)))
    return claims


def _is_about(clause: str, question: str) -> bool:
    """Whether the clause names all that the question names, or names nothing else, as in "There is none"."""
    said, asked = _content(clause), _content(question)
    if re.search(r"[\u4e00-\u9fff]", question):  # Chinese has no spaces, so compare characters
        return set(re.sub(r"[\W吗这图片中里有是否没]", "", question)) <= set(clause)
    return not said or asked <= said


def _content(text: str) -> set[str]:
    """The words that carry meaning, without plural endings."""
    words = set(re.findall(r"\w+", text)) - FILLER
    return {re.sub(r"(?:e?s|e)+$", "", word) for word in words}


def _settle(statements: list[Statement]) -> str | None:
    """Statements must agree, from the last conclusion on."""
    answers: set[str] = set()
    for statement in statements:
        if statement.concludes:
            answers.clear()
        answers.add(statement.answer)
    return answers.pop() if len(answers) == 1 else None
