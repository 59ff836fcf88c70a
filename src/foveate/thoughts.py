"""A thinking model's output is a thought between tags, such as `<think>` and `</think>`, and then the answer."""

import re
from pathlib import Path

from foveate.errors import InputError

OPENING_TAG = "<think>"
EMPTY_THOUGHT_END = "\n</think>\n\n"  # as Qwen's templates close a thought when thinking is off
THOUGHT_START = re.compile(r"<(?:think|thinking|reasoning)>|◁think▷|\[think\]", re.IGNORECASE)
THOUGHT_END = re.compile(r"</(?:think|thinking|reasoning)>|◁/think▷|\[/think\]", re.IGNORECASE)
LONGEST_BARE_ANSWER = 20  # characters. No token limit cuts a thought this short
LAST_MARKS = (".", "!", "。", "*", "}", ">", '"', ")")  # of a sentence, a marked answer or an end token
FEWEST_CLOSED = 0.1  # of the replies. Fewer may be stray tags among answers that a token limit cut short


def end_of_thought(text: str, start: int = 0) -> int:
    """The position after the last closing tag, or `start` if there is none."""
    return max((tag.end() for tag in THOUGHT_END.finditer(text, start)), default=start)


def is_unfinished(text: str) -> bool:
    """Whether the model was still thinking when it stopped."""
    return bool(THOUGHT_START.search(text) and THOUGHT_START.match(text[end_of_thought(text) :].lstrip()))


def opens_thought(prompt: str) -> bool:
    return prompt.rstrip().endswith(OPENING_TAG)


def split_thought(text: str) -> tuple[str | None, str]:
    """A finished thought, without its tags, and the answer. An unfinished one stays where the answer would be."""
    end = end_of_thought(text)
    if not end or is_unfinished(text):
        return None, text
    return THOUGHT_START.sub("", THOUGHT_END.sub("", text[:end])).strip(), text[end:].strip()


def with_opening_tags(replies: dict[str, str], path: Path) -> dict[str, str]:
    """A file's replies, with `<think>` before each if the prompt opened their thoughts.

    After such a prompt, a reply either closes its thought or breaks off. Where most do neither, a tag is a stray one.
    """
    unopened = {key: reply for key, reply in replies.items() if not THOUGHT_START.search(reply)}
    unclosed = [reply for reply in unopened.values() if not THOUGHT_END.search(reply)]
    closed = len(unopened) - len(unclosed)
    if not closed or sum(map(_ends_as_an_answer, unclosed)) >= len(unopened) / 2:
        return replies
    if closed < FEWEST_CLOSED * len(unopened):
        raise InputError(
            f"{path}: a few replies have </think>, and most break off in mid-sentence. If those are unfinished "
            "thoughts, put <think> before every reply; if they are answers, delete the stray </think>"
        )
    return replies | {key: OPENING_TAG + reply for key, reply in unopened.items() if len(reply) > LONGEST_BARE_ANSWER}


def _ends_as_an_answer(reply: str) -> bool:
    last_line = reply.strip().rpartition("\n")[2]
    return len(last_line) <= LONGEST_BARE_ANSWER or last_line.endswith(LAST_MARKS)
