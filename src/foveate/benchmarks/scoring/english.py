"""Words, parts of speech and lemmas from NLTK, on which the published scores of CHAIR and AMBER depend."""

import re
import threading
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from foveate.errors import InputError
from foveate.files import cache_dir

NLTK_SITE = "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages"
NLTK_PACKAGES = ("tokenizers/punkt_tab", "taggers/averaged_perceptron_tagger_eng", "corpora/wordnet")
QUOTE = re.compile("\"|''|``")

_loading = threading.Lock()


class English:
    def __init__(self) -> None:
        import nltk
        from nltk.corpus import CorpusReader, LazyCorpusLoader, WordNetCorpusReader

        class EnglishWordNet(WordNetCorpusReader):
            def map_wn(self, version: str = "") -> None:
                """Only other languages need this map, and building it takes most of the load time."""

        if str(_nltk_folder()) not in nltk.data.path:
            nltk.data.path.append(str(_nltk_folder()))
        self.words = nltk.word_tokenize
        self.lemma = cache(self._lemma)
        self._tagger = nltk.PerceptronTagger()
        self._wordnet = LazyCorpusLoader("wordnet", EnglishWordNet, LazyCorpusLoader("omw", CorpusReader, []))
        for word in self.words("Load everything."):
            self.lemma(word, "n")

    def tags(self, words: list[str]) -> list[str]:
        return [tag for _, tag in self._tagger.tag(words)]

    def tags_at(self, words: list[str], positions: Sequence[int]) -> list[str]:
        """The same tags as `tags` gives at these positions, without tagging the words that they do not depend on."""
        tagger = self._tagger
        tags = {position: tagger.tagdict.get(word) for position, word in enumerate(words)}
        tags[-1], tags[-2] = tagger.START
        # A word outside the tagger's dictionary depends on the tags of the two words before it.
        needed = set(positions)
        for position in reversed(range(len(words))):
            if position in needed and not tags[position]:
                needed.update((position - 1, position - 2))
        context = [*tagger.START, *map(tagger.normalize, words), *tagger.END]
        for position in sorted(needed):
            if not tags[position]:
                before = tags[position - 1], tags[position - 2]
                features = tagger._get_features(position, words[position], context, *before)
                tags[position], _ = tagger.model.predict(features)
        return [tags[position] for position in positions]

    def can_be(self, word: str, part_of_speech: str) -> bool:
        return bool(self._wordnet._morphy(word, part_of_speech))

    def _lemma(self, word: str, part_of_speech: str) -> str:
        """As `WordNetLemmatizer`, which can only use NLTK's global reader."""
        return min(self._wordnet._morphy(word, part_of_speech), key=len, default=word)


def english() -> English:
    """NLTK loads lazily, which two threads must not do at once."""
    with _loading:
        try:
            return _load()
        except LookupError as error:
            raise InputError(
                "CHAIR and AMBER need NLTK's data: run `foveate prepare dataset=chair` or `dataset=amber`, "
                "or set NLTK_DATA"
            ) from error


@cache
def _load() -> English:
    return English()


def spans(words: Iterable[str], text: str) -> list[tuple[int, int]]:
    """Where each of the text's words starts and ends."""
    found, end = [], 0
    for word in words:
        quote = QUOTE.search(text, end) if word in ("``", "''") else None  # the tokenizer rewrites double quotes
        if quote:
            start, end = quote.span()
        else:
            start = text.index(word, end)
            end = start + len(word)
        found.append((start, end))
    return found


def has_nltk_data() -> bool:
    try:
        english()
    except InputError:
        return False
    return True


def download_nltk_data() -> None:
    from foveate.download import fetch, unzip

    if not has_nltk_data():
        for package in NLTK_PACKAGES:
            unzip(fetch(f"{NLTK_SITE}/{package}.zip", _nltk_folder() / f"{package}.zip"))


def _nltk_folder() -> Path:
    return cache_dir() / "nltk_data"
