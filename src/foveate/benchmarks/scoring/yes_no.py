"""Reads a reply as yes or no. None means that it says neither, or both."""

import re
from functools import lru_cache

from foveate.benchmarks.scoring.replies import asking_line, marked_answer, statements
from foveate.benchmarks.scoring.vqa import CACHED

# Answers that are yes or no when they stand alone, in a reply or as a right answer.
WORDS = {
    **dict.fromkeys(("yes", "true", "是", "是的", "有", "有的", "对", "对的"), "yes"),
    **dict.fromkeys(("no", "false", "否", "不", "不是", "不是的", "没有", "无", "不对", "错"), "no"),
}
SPOKEN = WORDS | {"yeah": "yes", "yep": "yes", "nope": "no", "none": "no"}
# The "no" of "no dog" is no answer.
YES_OR_NO = re.compile(r"\b(?:yes\b|no\b(?![ -](?!(?:there|it|the|this|they|i|he|she|not)\b)\w))")
LEADING = re.compile(rf"\W*({YES_OR_NO.pattern}|\w+(?= *(?:[^\w\s'-]|- |$)))(?!\W+(?:or |and )?(?:yes|no)\b(?! \w))")
CONCLUSION = re.compile(rf"\b(?:so|therefore|thus|wait|actually)\W+(?={YES_OR_NO.pattern})")

IN_THE_IMAGE = r" in (?:it|(?:the|this) (?:given |provided )?(?:image|picture|photo|scene))\b"
THING_ASKED_FOR = re.compile(rf"(?:is|are) there (?:an? |any )?(.+?)(?:{IN_THE_IMAGE})?\?")
HOLDS = r"(?:see|show|contain|feature|include|depict|have|has)s?"
SHOWS = rf"\b(?:there(?:'s| is| are)|(?:i|image|picture|photo|it)(?: can| do| does| indeed| clearly)* {HOLDS})"
LACKS = rf"(?:there (?:is|are)(?: not|n't)|(?:not|n't) {HOLDS})"
SEEN = r"(?:visible|present|shown|depicted|seen)"
# What may follow a thing's name. After "dog", the word "bed" would make it another thing.
PLACED = rf"(?= *(?:[^\w\s'-]|$)| (?:in|on|at|by|near|next|with|and|that|which|here|{SEEN}|\w+ing)\b)"
NOWHERE = rf"(?: is| are)?(?: {SEEN}| here)?(?:{IN_THE_IMAGE})?(?= *(?:[^\w\s'-]|$))"
NEGATION = re.compile(r"\b(?:not|cannot|nothing|no \w+ that)\b|n't\b|[没不]")
GRAMMAR = re.compile(rf"{IN_THE_IMAGE}|\b(?:is|are)(?:n't)?\b|\bnot\b|[吗没不\W]")


@lru_cache(CACHED)
def read_yes_no(reply: str, question: str = "") -> str | None:
    """A yes or no alone on the last line; else a marked, leading or only one; else a statement of what was asked."""
    text = re.sub(r"[*_](?!of_box|box)", "", reply.lower().replace("’", "'")).strip()
    if last := SPOKEN.get(text.rpartition("\n")[2].strip(" .!。\"'`()[]")):
        return last
    # "Yes, the answer is false" says yes.
    marked = marked_answer(CONCLUSION.sub("the answer is ", text), YES_OR_NO.match if _leading(text) else _leading)
    text = text if marked is None else marked
    if leading := _leading(text):
        return leading
    named = {word for statement in statements(text) for word in YES_OR_NO.findall(statement)}
    answers = named or {_claim(statement, asking_line(question).lower()) for statement in statements(text)} - {None}
    return answers.pop() if len(answers) == 1 else None


def _leading(text: str) -> str | None:
    found = LEADING.match(text)
    return SPOKEN.get(found[1]) if found else None


def _claim(statement: str, question: str) -> str | None:
    """What the statement says of exactly the thing asked for, as in "I see no dog" or "The sky is not sunny"."""
    clause = statement.partition(",")[0]
    if question and not NEGATION.search(question) and GRAMMAR.sub("", clause) == GRAMMAR.sub("", question):
        return "no" if NEGATION.search(clause) else "yes"
    asked = THING_ASKED_FOR.search(question)
    if not asked:
        return None
    thing = rf"(?:an? |any |one |two |some |several |visible )?{re.escape(asked[1])}(?:e?s)?"
    if re.search(rf"(?:(?:\bno|{LACKS}) {thing}|^\W*{thing} (?:is|are) not {SEEN}){NOWHERE}", statement):
        return "no"
    affirmed = rf"{SHOWS}(?: indeed| also| clearly)? {thing}{PLACED}|^\W*{thing} (?:is|are|can be) {SEEN}"
    found = re.search(affirmed, statement)
    return "yes" if found and not NEGATION.search(statement, 0, found.start()) else None
