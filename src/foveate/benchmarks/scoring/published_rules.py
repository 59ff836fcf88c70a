"""How published scorers read a reply, quirks included. None means that a rule reads nothing in it."""

import re
from difflib import SequenceMatcher
from functools import lru_cache
from string import ascii_uppercase as LETTERS

from foveate.benchmarks.scoring.vqa import CACHED

LMMS_EVAL_LETTER_RULES = (
    r"^([A-D])",
    r"(?:ANSWER|CHOICE|OPTION)(?:\s+IS)?[\s:]+([A-D])",
    r"\(([A-D])\)",
    r"([A-D])\s*[.)\]]",
    r"(?:^|\s)([A-D])(?:\s|$)",
    r"^[^A-D]*([A-D])[^A-D]*$",
)


def pope_yes_no(reply: str) -> str:
    words = reply.partition(".")[0].replace(",", "").split(" ")
    return "no" if {"No", "no", "not"}.intersection(words) else "yes"


def repope_yes_no(reply: str) -> str | None:
    return _first_contained(reply.lower())


def mme_yes_no(reply: str) -> str | None:
    return _first_contained(reply.lower()[:4])


def amber_yes_no(reply: str) -> str | None:
    return reply.lower() if reply in ("Yes", "No") else None


@lru_cache(CACHED)
def vicrop_yes_no(reply: str) -> str:
    return _nearest(reply, {"yes": "yes", "no": "no"})


@lru_cache(CACHED)
def vicrop_choice(reply: str, options: tuple[str, ...]) -> str:
    return _nearest(reply, {letter: f"({letter}) {option}" for letter, option in zip(LETTERS, options, strict=False)})


def aokvqa_choice(reply: str, options: tuple[str, ...]) -> str | None:
    return LETTERS[options.index(reply)] if reply in options else None


def vstar_choice(reply: str) -> str | None:
    """The rule of lmms-eval. V*'s own code ranks the options by likelihood and reads no text."""
    text = reply.strip().upper()
    for rule in LMMS_EVAL_LETTER_RULES:
        found = re.search(rule, text)
        if found:
            return found[1]
    return None


def hrbench_choice(reply: str, options: tuple[str, ...]) -> str | None:
    """The rules that lmms-eval tries before it asks a language model, which foveate does not do."""
    by_letter = dict(zip(LETTERS, options, strict=False))
    words = re.sub(r"[.()\[\],:;!*#{}]", " ", reply).split()
    letters = [letter for letter in by_letter if letter in words]
    if len(letters) == 1:
        return letters[0]
    named = [letter for letter, option in by_letter.items() if option.lower() in reply.lower()]
    return named[0] if len(named) == 1 else None


def _first_contained(text: str) -> str | None:
    if "yes" in text:
        return "yes"
    return "no" if "no" in text else None


def _nearest(reply: str, candidates: dict[str, str]) -> str:
    """The first key wins a tie, which is why ViCrop reads "NO" as yes."""
    return max(candidates, key=lambda key: SequenceMatcher(None, reply, candidates[key]).ratio())
