"""A vocabulary of one's own: whole words and phrases, in any case, singular or plural. Needs no NLTK data."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise

from foveate.benchmarks.scoring.captions import Token, Vocabulary
from foveate.errors import InputError

WORD = re.compile(r"[\w\u0300-\u036f]+")  # with combining accents
JOINT = re.compile(r"[ \xa0'’&/-]+|\.")  # between the words of one phrase
SHADES = "light|sky|sea|ocean|forest|grass|olive|lime|lemon|mint|rose|cherry|wine|brick|coffee|chocolate|snow|jet|baby"
COLOURS = "red|orange|yellow|green|blue|purple|pink|brown|beige|tan|gr[ae]y|black|white"
# A word that names a colour rather than a thing: "light brown", "sky-blue", "coffee-coloured".
COLOUR_NAME = re.compile(rf"(?:{SHADES})[ -](?:{COLOURS})(?:ish)?\b|(?:\w+-|(?:{SHADES}) )colou?red\b", re.IGNORECASE)
IRREGULAR = {
    "man": "men",
    "child": "children",
    "person": "people",
    "foot": "feet",
    "tooth": "teeth",
    "goose": "geese",
    "mouse": "mice",
    "fe": "ves",
    "f": "ves",
    "y": "ies",
}


class PlainVocabulary(Vocabulary):
    def parse(self, lines: list[str]) -> dict[str, str]:
        categories: dict[str, str] = {}
        for line in lines:
            entries = [entry.strip(' "') for entry in re.split(r"[,;\t]", line) if _key(entry)]
            for entry in entries:
                first = categories.setdefault(_key(entry), entries[0])
                if first != entries[0]:
                    raise InputError(f"the vocabulary {self.path} lists {entry!r} under {first!r} and {entries[0]!r}")
        return categories

    def tokens(self, caption: str) -> list[Token]:
        words = [Token(_key(found[0]), *found.span()) for found in WORD.finditer(caption)]
        tokens, index = [], 0
        while index < len(words):
            token, length = self._longest_phrase(caption, words[index : index + self._longest])
            if length == 1 and COLOUR_NAME.match(caption, token.start):
                token = token._replace(word=f"{token.word} (a colour)")  # so that it is no object
            tokens.append(token._replace(word=self._spellings.get(token.word, token.word)))
            index += length
        return tokens

    def _longest_phrase(self, caption: str, words: list[Token]) -> tuple[Token, int]:
        """The longest entry that `words` open with, or else the first word, and its length in words."""
        longest, phrase = (words[0], 1), words[0].word
        for length, (before, word) in enumerate(pairwise(words), 2):
            if not JOINT.fullmatch(caption, before.end, word.start):
                break
            phrase = f"{phrase} {word.word}"
            if phrase in self._spellings:
                longest = Token(phrase, words[0].start, word.end), length
        return longest

    def truth(self, objects: Iterable[str], where: object) -> tuple[str, ...]:
        return super().truth((self._spellings.get(_key(name), name) for name in objects), where)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """Each way to write an entry. One that is listed wins over another's plural: "glasses" is not "glass"."""
        plurals = {plural: entry for entry in self.categories for plural in _plurals(entry)}
        return plurals | {entry: entry for entry in self.categories}

    @cached_property
    def _longest(self) -> int:
        return max(entry.count(" ") + 1 for entry in self.categories)


def _key(text: str) -> str:
    return " ".join(WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def _plurals(entry: str) -> list[str]:
    plurals = [f"{entry}s"]
    if entry.endswith(("s", "x", "z", "ch", "sh", "o")):
        plurals.append(f"{entry}es")
    return plurals + [entry.removesuffix(end) + plural for end, plural in IRREGULAR.items() if entry.endswith(end)]
