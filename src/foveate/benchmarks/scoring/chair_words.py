"""How CHAIR finds objects in a caption, quirks included: published scores depend on them."""

import re
from collections.abc import Iterator

from foveate.benchmarks.scoring.captions import Named, Token, Vocabulary
from foveate.benchmarks.scoring.english import english, spans
from foveate.benchmarks.scoring.word_senses import names_object
from foveate.errors import InputError

COMPOUNDS = """
    motor bike, motor cycle, air plane, traffic light, street light, traffic signal, stop light, fire hydrant,
    stop sign, parking meter, suit case, sports ball, baseball bat, baseball glove, tennis racket, wine glass, hot dog,
    cell phone, mobile phone, teddy bear, hair drier, potted plant, laptop computer, home plate, train track
"""
ANIMALS = ("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe", "animal", "cub")
PAIRS = {
    **{pair: pair for pair in map(str.strip, COMPOUNDS.split(","))},
    **{f"{age} {animal}": animal for age in ("baby", "adult") for animal in ANIMALS},
    "passenger jet": "jet",
    "passenger train": "train",
    "bow tie": "tie",
    "toilet seat": "toilet",
    "wine glas": "wine glass",
}
WORDNET_POS = {"J": "a", "V": "v", "R": "r"}
AGES = ("adult", "baby", "mother")  # where a caption gives animals' ages, these are no people
ANIMAL_FAMILY = re.compile(rf"(?i)\bherd\b|\b(?:{'|'.join(AGES)}|younger) (?:{'|'.join(ANIMALS)})s?\b")
CONTEXT = 6  # the words on either side of a word that may tell its sense


class ChairVocabulary(Vocabulary):
    def parse(self, lines: list[str]) -> dict[str, str]:
        rows = [line.split(", ") for line in lines]  # not trimmed: the published list has stray spaces that count
        categories = {word: row[0] for row in rows for word in row}
        for word in categories:
            if re.search(r"[,;\t]", word):
                raise InputError(f"the vocabulary {self.path} must part words with a comma and a space: {word[:60]!r}")
        return categories

    def tokens(self, caption: str) -> list[Token]:
        tokens: list[Token] = []
        can_pair = False  # a token joins one pair at most
        for token in _lemmas(caption):
            pair = PAIRS.get(f"{tokens[-1].word} {token.word}") if can_pair else None
            if pair:
                tokens[-1] = Token(pair, tokens[-1].start, token.end)
            else:
                tokens.append(token)
            can_pair = pair is None
        return tokens

    def named(self, tokens: list[Token]) -> list[Named]:
        if any(token.word == "toilet" for token in tokens):
            tokens = [token for token in tokens if token.word != "seat"]
        return super().named(tokens)

    def mended(self, caption: str, tokens: list[Token]) -> list[Named]:
        words = [(caption[token.start : token.end].lower(), token.tag) for token in tokens]
        kept = []
        for index, token in enumerate(tokens):
            entry = re.sub("men$", "man", token.word)  # the published rule misses "men"
            before, after = words[max(index - CONTEXT, 0) : index], words[index + 1 : index + CONTEXT]
            if entry in self.categories and names_object(entry, before, words[index], after):
                kept.append(token._replace(word=entry))
        return self.named([token for token in kept if not (token.word in AGES and ANIMAL_FAMILY.search(caption))])


def _lemmas(caption: str) -> Iterator[Token]:
    language, text = english(), caption.lower()
    origin = [index for index, letter in enumerate(caption) for _ in letter.lower()]  # "İ" becomes two characters
    words = language.words(text)
    for word, tag, (start, end) in zip(words, language.tags(words), spans(words, text), strict=True):
        lemma = language.lemma(word, WORDNET_POS.get(tag[0], "n"))
        yield Token(lemma, origin[start], origin[end - 1] + 1, tag)
