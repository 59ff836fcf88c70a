"""A thinking model's output is a thought between tags, such as `<think>` and `</think>`, and then the answer."""

import re

OPENING_TAG = "<think>"
EMPTY_THOUGHT_END = "\n</think>\n\n"  # as Qwen's templates close a thought when thinking is off
THOUGHT_START = re.compile(r"<(?:think|thinking|reasoning)>|◁think▷|\[think\]", re.IGNORECASE)
THOUGHT_END = re.compile(r"</(?:think|thinking|reasoning)>|◁/think▷|\[/think\]", re.IGNORECASE)
LONGEST_BARE_ANSWER = 20  # characters. No token limit cuts a thought this short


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


def with_opening_tags(replies: dict[str, str]) -> dict[str, str]:
    """If one of a model's replies closes a thought that it did not open, the prompt opened it, and so opened all."""
    if not any(THOUGHT_END.search(reply) and not THOUGHT_START.search(reply) for reply in replies.values()):
        return replies
    return {
        key: reply if len(reply) <= LONGEST_BARE_ANSWER or THOUGHT_START.search(reply) else OPENING_TAG + reply
        for key, reply in replies.items()
    }
