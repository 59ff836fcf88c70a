"""A text encoder such as BERT, for BERTScore."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer
from transformers.utils import logging

TEXTS_AT_A_TIME = 8  # of similar length, so that little is padding


class Tokens(NamedTuple):
    states: Tensor  # [tokens, width], of unit length
    counted: Tensor  # [tokens]; false for the two that enclose the text


class TextEncoder:
    def __init__(self, folder: Path, layer: int) -> None:
        """Loads only the blocks up to `layer`."""
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # it would list the later blocks' weights as unused
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
            self._model = AutoModel.from_pretrained(folder, num_hidden_layers=layer, dtype=torch.float32)
        finally:
            logging.set_verbosity(verbosity)
        self._model.to("cuda" if torch.cuda.is_available() else "cpu")
        config = self._model.config
        self._limit = min(self._tokenizer.model_max_length, config.max_position_embeddings)
        self._prefix = " " if config.model_type == "roberta" else ""  # so that the first word is spelled like the rest

    @torch.inference_mode()
    def match(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[float, float]]:
        """The precision and recall of each text against its right answer. An empty text scores 0."""
        encoded = self._encode(sorted({text for pair in pairs for text in pair if text}, key=lambda t: (len(t), t)))
        matches = []
        for pair in pairs:
            if not all(text and encoded[text].counted.any() for text in pair):
                matches.append((0.0, 0.0))
                continue
            ours, theirs = (encoded[text] for text in pair)
            cosines = ours.states @ theirs.states.T
            precision = cosines.amax(dim=1)[ours.counted].mean()
            recall = cosines.amax(dim=0)[theirs.counted].mean()
            matches.append((precision.item(), recall.item()))
        return matches

    def _encode(self, texts: list[str]) -> dict[str, Tokens]:
        tokenizer, encoded = self._tokenizer, {}
        for start in range(0, len(texts), TEXTS_AT_A_TIME):
            batch = texts[start : start + TEXTS_AT_A_TIME]
            spelled = [self._prefix + text for text in batch]
            inputs = tokenizer(spelled, padding=True, truncation=True, max_length=self._limit, return_tensors="pt")
            ids, present = inputs.input_ids.to(self._model.device), inputs.attention_mask.to(self._model.device)
            states = self._model(input_ids=ids, attention_mask=present).last_hidden_state
            states = torch.nn.functional.normalize(states, dim=-1)
            counted = (ids != tokenizer.cls_token_id) & (ids != tokenizer.sep_token_id)
            for text, own_states, own_counted, own in zip(batch, states, counted, present.bool(), strict=True):
                encoded[text] = Tokens(own_states[own], own_counted[own])
        return encoded
