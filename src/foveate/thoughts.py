"""A thinking model's output is a thought between tags, such as `<think>` and `</think>`, and then the answer."""

import re

THOUGHT_START = re.compile(r"<(?:think|thinking|reasoning)>|◁think▷|\[think\]", re.IGNORECASE)
THOUGHT_END = re.compile(r"</(?:think|thinking|reasoning)>|◁/think▷|\[/think\]", re.IGNORECASE)


def end_of_thought(text: str, start: int = 0) -> int:
    """The position after the last closing tag, or `start` if there is none."""
    return max((tag.end() for tag in THOUGHT_END.finditer(text, start)), default=start)
