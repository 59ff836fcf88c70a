"""Overrides as people type them, to the form that Hydra takes."""

import functools
import re
from collections.abc import Collection, Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import OverrideParseException

from foveate.errors import InputError

# Something reads a new key only in these places, so elsewhere `+` must not hide a misspelling.
OPEN = re.compile(r"(method|steer|dataset|search|hydra|model\.authors)\.|model\.family=|[^=]*[/@]")


@functools.cache
def normalise(text: str) -> str:
    if text.startswith("~") and not text.startswith("~hydra"):
        raise InputError(f"{text}: settings cannot be removed; give another value, or null")
    if not OPEN.match(text.lstrip("+")):
        text = text.lstrip("+")
    text = re.sub(r"^hydra\.(run|sweep)\.dir=", "output=", text)
    text = re.sub(r"^steer=", "method@steer=", text)  # so that a method needs no second file to be used there
    try:
        _parse(text)
    except OverrideParseException as error:
        key, equals, value = text.partition("=")
        if not (equals and re.fullmatch(r"[\w+.@/]+", key)):
            raise InputError(f"{text}: expected key=value, with commas and no spaces between values") from error
        if "," in value or value.startswith(("[", "{", "'", '"')):
            raise InputError(f"{text}: cannot tell the values apart; quote each, as {key}=\"'one','two'\"") from error
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"  # a path with brackets or accents, say
    return text


def key_of(text: str) -> str:
    """The key that an override sets, as users write it."""
    return text.partition("=")[0].lstrip("+~").rpartition("@")[2]


def refuse_ineffective(overrides: Iterable[str], keys: Collection[str], where: str) -> None:
    """Raise InputError for an override of any of these keys, or of a setting under one."""
    for text in overrides:
        key = key_of(normalise(text))
        if key in keys or re.split("[./]", key)[0] in keys:
            raise InputError(f"{text} has no effect {where}")


def is_sweep(text: str) -> bool:
    return _parse(normalise(text)).is_sweep_override()


def _parse(text: str) -> Override:
    return OverridesParser.create().parse_overrides([text])[0]
