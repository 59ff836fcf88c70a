"""Tokenising prompts so that a user's text stays text."""

import json
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from foveate.errors import LONE_SURROGATE, NOT_TEXT, InputError
from foveate.thoughts import THOUGHT_START

SLOT = "\0"  # marks the place of the user's text in a rendered template


class PromptTokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._control = re.compile("|".join(re.escape(token) for token in tokenizer.get_added_vocab()))
        special = {token: added.content for token, added in tokenizer.added_tokens_decoder.items() if added.special}
        self._special_tags = {token for token, text in special.items() if THOUGHT_START.match(text.replace("/", ""))}
        self._special_others = special.keys() - self._special_tags

    def encode(self, render: Callable[[Sequence[str]], str], texts: Sequence[str]) -> list[int]:
        """The ids of `render(texts)`. Control tokens inside the texts, such as <image>, are spelled out instead."""
        for text in filter(LONE_SURROGATE.search, texts):
            raise InputError(f"the text {text[:60]!r} {NOT_TEXT}")
        if not any(map(self._control.search, texts)):
            return self._encode_start(render(texts))
        before, *afters = render([SLOT] * len(texts)).split(SLOT)
        ids = self._encode_start(before)
        for text, after in zip(texts, afters, strict=True):
            ids += self._plain.encode(text, add_special_tokens=False).ids
            ids += self._tokenizer.encode(after, add_special_tokens=False)
        return ids

    def encode_reply(self, text: str, after: int) -> list[int]:
        """The ids that a model would write for `text` after a prompt's last token. A space parts the two."""
        prompt_ends_in_space = self._tokenizer.decode([after])[-1:].strip() == ""
        if not prompt_ends_in_space and text[:1].strip():
            text = " " + text
        return self._encode_after("\n" if prompt_ends_in_space else ":", text)

    def encode_unspaced(self, text: str) -> list[int]:
        """The ids of `text` directly after a prompt that ends in a colon."""
        return self._encode_after(":", text)

    def _encode_after(self, stand_in: str, text: str) -> list[int]:
        """Some tokenizers put a space before any text, so a reply is encoded after a stand-in for the prompt."""
        start, whole = self._encode_text(stand_in), self._encode_text(stand_in + text)
        if whole[: len(start)] != start:  # the two have merged, as line breaks do
            return self._encode_text(text)
        return whole[len(start) :]

    def decode(self, ids: list[int]) -> str:
        """Without special tokens, apart from the tags of a thought."""
        if self._special_tags.isdisjoint(ids):
            return self._tokenizer.decode(ids, skip_special_tokens=True).strip()
        return self._tokenizer.decode([token for token in ids if token not in self._special_others]).strip()

    def _encode_start(self, text: str) -> list[int]:
        bos = self._tokenizer.bos_token
        has_bos = bos is not None and text.startswith(bos)  # some templates write it themselves
        return self._tokenizer.encode(text, add_special_tokens=not has_bos, verbose=False)

    def _encode_text(self, text: str) -> list[int]:
        if self._control.search(text):
            return self._plain.encode(text, add_special_tokens=False).ids
        return self._tokenizer.encode(text, add_special_tokens=False)

    @cached_property
    def _plain(self) -> Tokenizer:
        """The same tokenizer without its control tokens."""
        settings = json.loads(self._tokenizer.backend_tokenizer.to_str())
        return Tokenizer.from_str(json.dumps(settings | {"added_tokens": [], "padding": None, "truncation": None}))
