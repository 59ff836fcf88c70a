"""What a clause without a yes or a no claims about the thing that was asked for, as in "I see no dog".

Only plain statements count. A clause of any other shape claims nothing, so that it is never guessed at.
"""

import re

from foveate.benchmarks.scoring.replies import LONGEST_SENTENCE

NEGATION = re.compile(r"\b(?:no|not|none|never|nothing|cannot|neither|absent)\b|n't\b|没有|不是|不存在")
UNSURE = re.compile(
    r"\b(?:maybe|perhaps|possibly|probably|likely|might|may|could be|unsure|unclear|unknown|whether|if|no idea"
    r"|at first|let me|let's|need to|(?:impossible|hard|difficult|unable) to)\b"
    r"|(?:not|n't) (?:be )?(?:sure|certain|clear|obvious|know|tell|say|answer|determine|possible)"
    r"|[?？]|是否|有没有|可能|不确定|不知道|无法"
)
# Words that name a thing in order to set it aside.
CONTRAST = re.compile(r"\b(?:without|instead of|rather than|unlike|except|anything but|other than|zero)\b")
# In "There is no food on the table", what is denied is not the table.
OTHER_THING_DENIED = re.compile(r"\b(?:no|any) .* the ")

# Words that say nothing about what is in an image.
FILLER_WORDS = """
    a an the this that these those it its they them there here i we you is are was were be been do does did can cannot
    no not none never nothing neither isn aren don doesn t s any one some such of in on at to image picture photo
    see seen seem seems appear appears show shows shown contain contains visible present absent clearly indeed think
"""
FILLER = rf"(?:(?:{'|'.join(FILLER_WORDS.split())})\b\W*)*"

# The shapes of a statement, with the thing in brackets. "There is a brown [dog]", or "I do not see a [dog]":
INTRODUCTION = re.compile(
    rf"(?:^|, )\W*(?P<lead>{FILLER}(?:there(?:'s| is| are| isn't| aren't)|be|see|shows?|contains?|includes?|features?"
    r"|depicts?) (?!.*\b(?:is|are|that|to|about)\b).*)$"
)
# "A [dog] is visible":
PRESENCE = re.compile(
    r" (?:is|are|can|cannot)(?:n?'t| \w+){0,2} (?:there|present|absent|visible|seen|in the (?:image|picture|photo))\b"
)
# "There is none", which does not name the thing:
SHORT_STATEMENT = re.compile(
    r"\W*(?:there (?:is|are)(?:n't| not| none)?(?: one| any)?|none|(?:it is |it's )?not (?:visible|present|there)"
    r"|i (?:do not|don't) see (?:one|any|it))(?: in th(?:e|is) (?:image|picture|photo))?\W*"
)
CHINESE = re.compile(r"[\u4e00-\u9fff]")


def claim(clause: str, question: str) -> str | None:
    """Yes, no or None. Both texts are in lower case."""
    if UNSURE.search(clause):
        return None
    if CHINESE.search(question):
        return _chinese_claim(clause, question)
    if SHORT_STATEMENT.fullmatch(clause):
        return _yes_unless_negated(clause)
    thing = _find_thing(clause, question)
    if not thing or NEGATION.search(question):
        return None
    before, after = clause[: thing.start()], clause[thing.end() :]
    if len(before) > LONGEST_SENTENCE or CONTRAST.search(before) or OTHER_THING_DENIED.search(before):
        return None
    introduction = INTRODUCTION.search(before)
    if introduction:
        return _yes_unless_negated(introduction["lead"] + thing[0])
    if not re.fullmatch(rf"\W*{FILLER}", before):
        return None
    presence = PRESENCE.match(after)
    if presence:
        return _yes_unless_negated(before + thing[0] + presence[0])
    is_sentence = re.search(r"\b(?:is|are)(?:n't)?\b", thing[0])  # as in "the [sky is sunny]"
    if is_sentence or NEGATION.search(before):
        return _yes_unless_negated(before + thing[0])
    return None


def _find_thing(clause: str, question: str) -> re.Match[str] | None:
    """Where the clause has the question's meaningful words, in their order and with only filler between them."""
    words = [word for word in re.findall(r"\w+", question) if not re.fullmatch(FILLER, word)]
    if not words:
        return None
    singular_or_plural = [rf"\b{re.sub(r'e?s$|e$', '', word)}e?s?(?:es)?\b" for word in words]
    return re.search(rf"\W+{FILLER}".join(singular_or_plural), clause)


def _chinese_claim(clause: str, question: str) -> str | None:
    """Chinese has no spaces, so characters are compared."""
    asked = set(re.sub(r"[\W吗这图片中里有是否没]", "", question))
    if asked <= set(clause) and re.search("有|存在|不是", clause):
        return _yes_unless_negated(clause)
    return None


def _yes_unless_negated(text: str) -> str:
    return "no" if NEGATION.search(text) else "yes"
