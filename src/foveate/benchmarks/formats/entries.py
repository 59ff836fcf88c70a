"""Rows from CSV, JSON Lines and JSON files. Every number stays the text that was written."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from foveate.benchmarks.base import some
from foveate.errors import InputError

MAX_BYTES = 256_000_000
HEADER_WITHIN_ROWS = 20
DELIMITERS = ",;\t|"
JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


class Entry(dict[str, Any]):
    """A record that knows where it came from, so that a missing or unusable field is a message."""

    def __init__(self, fields: Any, where: str) -> None:
        if not isinstance(fields, dict):
            raise InputError(f"{where}: expected an object with named fields")
        super().__init__((_column(key), value) for key, value in fields.items())
        self.where = where

    def __missing__(self, key: str) -> Any:
        raise self.error(f"no `{key}` among its fields ({some(self)})")

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")

    def text(self, key: str) -> str:
        return self._text(key, self[key])

    def texts(self, key: str) -> tuple[str, ...]:
        """A list, or a single value, as texts."""
        values = self[key]
        return tuple(self._text(key, value) for value in (values if isinstance(values, list) else [values]))

    def _text(self, key: str, value: Any) -> str:
        if isinstance(value, list | dict):
            raise self.error(f"`{key}` must be text, not a list or an object")
        return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def as_path(value: object) -> Path:
    """Hydra hands over a folder named `2024` as a number."""
    return Path(str(value)).expanduser().absolute()


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8 (in Excel, 'CSV UTF-8')") from error


def read_json(path: Path) -> list[tuple[int, Any]]:
    """Each top-level value with its line: one for a JSON file, many for JSON Lines."""
    text, values = read_text(path), []
    line, start, end = 1, 0, 0
    nonblank = re.compile(r"\S")
    while found := nonblank.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error
        except RecursionError as error:
            raise InputError(f"{path}, line {line}: JSON is nested too deeply") from error
        values.append((line, value))
    return values


def read_entries(path: Path, header: Collection[str] = ()) -> list[Entry]:
    """The records of a file. A CSV's header is its first row that holds one of the names in `header`."""
    if header and path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return list(_csv_rows(path, header))
    if path.is_file() and path.suffix.lower() not in (".json", ".jsonl", ".ndjson"):
        raise InputError(f"{path} is not a {'.csv, .tsv, ' if header else ''}.json or .jsonl file")
    values = read_json(path)
    match values:
        case [(_, [*records] | {"data": [*records]})]:
            return [Entry(record, f"{path}, record {number}") for number, record in enumerate(records, 1)]
    return [Entry(value, f"{path}, line {line}") for line, value in values]


def _column(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _csv_rows(path: Path, header: Collection[str]) -> Iterator[Entry]:
    text = read_text(path)
    delimiter, skipped, names = _find_header(text, header, path)
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{path} has more than one column named {some(repeated)}")
    reader = csv.reader(
        islice(io.StringIO(text), skipped, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = skipped + 1
    try:
        for cells in reader:
            where, line = f"{path}, line {line}", skipped + reader.line_num + 1
            if any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(f"{where}: more cells than the header has; put text with {delimiter!r} in quotes")
            if any(cell.strip() for cell in cells):
                yield Entry(dict(zip(names, cells + [""] * len(names), strict=False)), where)
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: not valid CSV ({error}); check its quotes") from error


def _find_header(text: str, header: Collection[str], path: Path) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line number, and its names. The widest candidate wins over a title."""
    candidates = []
    for delimiter in DELIMITERS:
        top = csv.reader(io.StringIO(text[: csv.field_size_limit()]), delimiter=delimiter, skipinitialspace=True)
        for cells in islice(top, HEADER_WITHIN_ROWS):
            names = [_column(cell) for cell in cells]
            if set(names) & set(header):
                candidates.append((delimiter, top.line_num, names))
    if not candidates:
        wanted = " or ".join(f"`{name}`" for name in header)
        raise InputError(f"{path} has no header with a column named {wanted} in its first {HEADER_WITHIN_ROWS} rows")
    return max(candidates, key=lambda candidate: sum(map(bool, candidate[2])))
