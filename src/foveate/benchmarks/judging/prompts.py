"""The judges' prompts: a user's text, or a literal in a pinned file of the benchmark's authors."""

import ast
import string
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from foveate.errors import InputError
from foveate.files import cache_dir

SLOT = "{}"


@dataclass(frozen=True)
class Template:
    pieces: tuple[str, ...]  # the texts before, between and after the slots
    source: str  # for messages

    @classmethod
    def of(cls, text: str, source: object) -> Self:
        """Only `{}` is special, so a prompt may show JSON."""
        return cls(tuple(text.split(SLOT)), str(source))

    def check(self, slots: int) -> None:
        if len(self.pieces) - 1 != slots:
            raise InputError(
                f"{self.source} has {len(self.pieces) - 1} slots `{SLOT}`, but the benchmark fills {slots}"
            )

    def fill(self, slots: Sequence[str]) -> str:
        """In one pass, so that braces in a model's reply stay text."""
        self.check(len(slots))
        return "".join(piece + text for piece, text in zip(self.pieces, [*slots, ""], strict=True))


class PinnedPrompt(NamedTuple):
    """A string in a Python file of the authors'. The file is parsed, and never run."""

    url: str
    sha256: str
    variable: str
    slots: int

    @property
    def file(self) -> Path:
        return cache_dir() / "prompts" / f"{self.sha256[:16]}.txt"

    def load(self) -> Template:
        from foveate.download import fetch

        try:
            fetch(self.url, self.file, self.sha256)
        except InputError as error:
            raise InputError(
                f"{error}: run `foveate prepare` where there is a network, or set judge.prompt="
            ) from error
        for node in ast.walk(ast.parse(self.file.read_bytes())):
            match node:
                case ast.Assign([ast.Name(self.variable)], ast.Constant(str(text))):
                    return self._template([(piece, field is not None) for piece, field, _, _ in _FORMAT.parse(text)])
                case ast.Assign([ast.Name(self.variable)], ast.JoinedStr(parts)):
                    return self._template([_part_of_f_string(part) for part in parts])
        raise InputError(f"{self.url} gives `{self.variable}` no text: set judge.prompt=")

    def _template(self, parts: list[tuple[str, bool]]) -> Template:
        """`parts` are texts, each with whether a slot follows it."""
        pieces = [""]
        for text, before_slot in parts:
            pieces[-1] += text
            if before_slot:
                pieces.append("")
        return Template(tuple(pieces), self.url)


_FORMAT = string.Formatter()


def _part_of_f_string(part: ast.expr) -> tuple[str, bool]:
    return (str(part.value), False) if isinstance(part, ast.Constant) else ("", True)
