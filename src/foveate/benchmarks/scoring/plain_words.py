"""A vocabulary of one's own: whole words and phrases, in any case, singular or plural. Needs no NLTK data."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property

from foveate.benchmarks.scoring.captions import Token, Vocabulary
from foveate.errors import InputError

WORD = re.compile(r"[\w\u0300-\u036f]+")  # with combining accents
JOINT = re.compile(r"[ \xa0'’&/-]+|\.")  # between the words of one phrase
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
                if (first := categories.setdefault(_key(entry), entries[0])) != entries[0]:
                    raise InputError(f"the vocabulary {self.path} lists {entry!r} under {first!r} and {entries[0]!r}")
        return categories

    def tokens(self, caption: str) -> list[Token]:
        words = [Token(_key(found[0]), *found.span()) for found in WORD.finditer(caption)]
        tokens, index = [], 0
        while index < len(words):
            token, size = words[index], 1
            for length in range(2, min(self._longest, len(words) - index) + 1):
                last = words[index + length - 1]
                if not JOINT.fullmatch(caption, words[index + length - 2].end, last.start):
                    break
                phrase = " ".join(word.word for word in words[index : index + length])
                if phrase in self._spellings:
                    token, size = Token(phrase, token.start, last.end), length
            tokens.append(token._replace(word=self._spellings.get(token.word, token.word)))
            index += size
        return tokens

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
    regular = [f"{entry}s", f"{entry}es"] if entry.endswith(("s", "x", "z", "ch", "sh", "o")) else [f"{entry}s"]
    return regular + [entry.removesuffix(end) + plural for end, plural in IRREGULAR.items() if entry.endswith(end)]
