"""How CHAIR finds objects in a caption, quirks included: published scores depend on them."""

import re
import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from foveate.benchmarks.scoring.captions import Named, Token, Vocabulary
from foveate.errors import InputError
from foveate.files import cache_dir

NLTK_SITE = "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages"
NLTK_PACKAGES = ("tokenizers/punkt_tab", "taggers/averaged_perceptron_tagger_eng", "corpora/wordnet")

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
QUOTE = re.compile("\"|''|``")

_loading = threading.Lock()


class ChairVocabulary(Vocabulary):
    def parse(self, lines: list[str]) -> dict[str, str]:
        rows = [line.split(", ") for line in lines]  # not trimmed: the published list has stray spaces that count
        if joined := [word for row in rows for word in row if re.search(r"[,;\t]", word)]:
            raise InputError(f"the vocabulary {self.path} must part words with a comma and a space: {joined[0][:60]!r}")
        return {word: row[0] for row in rows for word in row}

    def tokens(self, caption: str) -> list[Token]:
        tokens: list[Token] = []
        paired = True  # a token joins one pair at most
        for token in _lemmas(caption):
            pair = None if paired else PAIRS.get(f"{tokens[-1].word} {token.word}")
            tokens.append(Token(pair, tokens.pop().start, token.end) if pair else token)
            paired = pair is not None
        return tokens

    def named(self, tokens: list[Token]) -> list[Named]:
        toilet = any(token.word == "toilet" for token in tokens)
        return super().named([token for token in tokens if not (toilet and token.word == "seat")])


def _lemmas(caption: str) -> Iterator[Token]:
    text, end = caption.lower(), 0
    origin = [index for index, letter in enumerate(caption) for _ in letter.lower()]  # "İ" becomes two characters
    for word, lemma in lemmatizer()(text):
        if word in ("``", "''") and (quote := QUOTE.search(text, end)):  # the tokenizer rewrites double quotes
            start, end = quote.span()
        else:
            start = text.index(word, end)
            end = start + len(word)
        yield Token(lemma, origin[start], origin[end - 1] + 1)


def lemmatizer() -> Callable[[str], list[tuple[str, str]]]:
    """A function from text to its words and their lemmas. NLTK loads lazily, which two threads must not do at once."""
    with _loading:
        try:
            return _load()
        except LookupError as error:
            raise InputError(
                "CHAIR needs NLTK's data: run `foveate prepare dataset=chair`, or set NLTK_DATA"
            ) from error


@cache
def _load() -> Callable[[str], list[tuple[str, str]]]:
    import nltk
    from nltk.corpus import CorpusReader, LazyCorpusLoader, WordNetCorpusReader

    class EnglishWordNet(WordNetCorpusReader):
        def map_wn(self, version: str = "") -> None:
            """Only other languages need this map, and building it takes most of the load time."""

    if (folder := str(_nltk_folder())) not in nltk.data.path:
        nltk.data.path.append(folder)
    tagger = nltk.PerceptronTagger()
    wordnet = LazyCorpusLoader("wordnet", EnglishWordNet, LazyCorpusLoader("omw", CorpusReader, []))

    @cache
    def lemma(word: str, pos: str) -> str:
        """As `WordNetLemmatizer`, which can only use NLTK's global reader."""
        return min(wordnet._morphy(word, pos), key=len, default=word)

    def lemmatize(text: str) -> list[tuple[str, str]]:
        return [(word, lemma(word, WORDNET_POS.get(tag[0], "n"))) for word, tag in tagger.tag(nltk.word_tokenize(text))]

    lemmatize("Load everything.")
    return lemmatize


def has_nltk_data() -> bool:
    try:
        lemmatizer()
    except InputError:
        return False
    return True


def download_nltk_data() -> None:
    from foveate.download import fetch, unzip

    for package in NLTK_PACKAGES:
        archive = fetch(f"{NLTK_SITE}/{package}.zip", _nltk_folder() / f"{package}.zip")
        unzip(archive)


def _nltk_folder() -> Path:
    return cache_dir() / "nltk_data"
