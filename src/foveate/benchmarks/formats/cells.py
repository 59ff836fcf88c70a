"""A setting that points into a table's row: the name of a column, or a Jinja template over the columns."""

import ast
from contextlib import suppress
from functools import cache
from typing import Any

from foveate.benchmarks.base import some
from foveate.benchmarks.formats.entries import Entry, field_name
from foveate.errors import InputError


def is_template(setting: str) -> bool:
    return "{{" in setting or "{%" in setting


def value_in(entry: Entry, column: object) -> Any:
    key = field_name(str(column))
    if key not in entry:
        raise entry.error(f"there is no column `{column}`; the columns are {some(entry, 30)}")
    return entry[key]


def text_in(entry: Entry, setting: object, required: bool = False) -> str:
    setting = str(setting)
    text = entry.as_text(setting, filled(setting, entry) if is_template(setting) else value_in(entry, setting))
    if required and not text.strip():
        raise entry.error(f"`{setting}` is empty")
    return text


def texts_in(entry: Entry, setting: str) -> tuple[str, ...]:
    """A list of texts, whether the cell is one or spells one out in Python's way; or else the cell's one text."""
    if not is_template(setting) and isinstance(value_in(entry, setting), list):
        return entry.texts(field_name(setting))
    text = text_in(entry, setting)
    if text.startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            listed = ast.literal_eval(text)
            if isinstance(listed, list) and all(isinstance(each, str) for each in listed):
                return tuple(listed)
    return (text,) if text else ()


def filled(template: str, entry: Entry, **more: Any) -> str:
    """The template with the row's values. They are only inserted, and never read as a template themselves."""
    compiled = _compiled(template)
    try:
        return compiled.render(entry, **more)
    except Exception as error:  # a template may apply any operation to a column of the wrong type
        raise entry.error(f"cannot fill {template!r}: {error}; the columns are {some(entry, 30)}") from error


@cache
def _compiled(template: str) -> Any:
    from jinja2 import StrictUndefined, TemplateSyntaxError
    from jinja2.sandbox import SandboxedEnvironment

    environment = SandboxedEnvironment(
        undefined=StrictUndefined, keep_trailing_newline=True, finalize=lambda value: "" if value is None else value
    )
    environment.globals.clear()
    environment.filters.update(int=int, float=float)  # Jinja's own give 0 for a text that is no number
    try:
        return environment.from_string(template)
    except TemplateSyntaxError as error:
        raise InputError(f"{template!r} is not a Jinja template: {error}") from error
