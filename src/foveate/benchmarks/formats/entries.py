"""Entries from CSV, xlsx, JSON Lines and JSON files. Every number stays the text that was written."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

from foveate.benchmarks.base import some
from foveate.errors import InputError

MAX_BYTES = 256_000_000
HEADER_WITHIN_ROWS = 20
HEADER_WITHIN_CHARACTERS = 100_000
LONGEST_NAME = 200
DELIMITERS = ",;\t|"
CSV_SUFFIXES = (".csv", ".tsv", ".txt")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
LIST_NAMES = ("data", "annotations", "sentences", "logs")  # of TextVQA, COCO, CHAIR's script and lmms-eval
NONBLANK = re.compile(r"\S")
JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


class Entry(dict[str, Any]):
    """One line, row or object of a file. It knows where it came from, so that a bad field is a message."""

    def __init__(self, fields: Any, where: str) -> None:
        if not isinstance(fields, dict):
            raise InputError(f"{where}: expected an object with named fields")
        super().__init__((field_name(key), value) for key, value in fields.items())
        self.where = where

    def __missing__(self, key: str) -> Any:
        raise self.error(f"no `{key}` among its fields ({some(self)})")

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")

    def text(self, key: str) -> str:
        return self.as_text(key, self[key])

    def texts(self, key: str) -> tuple[str, ...]:
        """A list, or a single value, as texts."""
        values = self[key] if isinstance(self[key], list) else [self[key]]
        return tuple(self.as_text(key, value) for value in values)

    def optional(self, key: str) -> str:
        """The field without surrounding space. Empty if the entry lacks it."""
        return self.text(key).strip() if key in self else ""

    def as_text(self, key: str, value: Any) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, InputError):  # a workbook's cell, which is no trouble as long as nobody reads it
            raise self.error(f"`{key}`: {value}")
        if isinstance(value, list | dict):
            raise self.error(f"`{key}` must be text, not a list or an object")
        return "" if value is None else json.dumps(value)


def as_path(value: object) -> Path:
    """Hydra hands over a folder named `2024` as a number."""
    return Path(str(value)).expanduser().absolute()


def read_text(path: Path) -> str:
    try:
        _check_size(path)
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8 (in Excel, 'CSV UTF-8')") from error


def read_json(path: Path) -> list[tuple[int, Any]]:
    """Each top-level value with its line: one for a JSON file, many for JSON Lines."""
    text, values = read_text(path), []
    line, start = 1, 0
    found = NONBLANK.search(text)
    while found:
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error
        except RecursionError as error:
            raise InputError(f"{path}, line {line}: JSON is nested too deeply") from error
        values.append((line, value))
        found = NONBLANK.search(text, end)
    return values


def read_entries(path: Path, header: Collection[str] = ()) -> list[Entry]:
    """The entries of a file. A table's header is its first row that holds one of the names in `header`."""
    suffix = path.suffix.lower()
    if header and suffix in CSV_SUFFIXES:
        return list(_csv_entries(path, header))
    if header and suffix == ".xlsx":
        return list(_sheet_entries(path, header))
    if path.is_file() and suffix not in JSON_SUFFIXES:
        kinds = ".csv, .tsv, .xlsx, .json or .jsonl" if header else ".json or .jsonl"
        raise InputError(f"{path} is not a {kinds} file")
    return _json_entries(path, header)


def _json_entries(path: Path, header: Collection[str]) -> list[Entry]:
    """From JSON Lines, from one list, or from one object that holds such a list or maps ids to entries."""
    values = read_json(path)
    whole = values[0][1] if len(values) == 1 else None
    for records in [whole.get(name) for name in LIST_NAMES] if isinstance(whole, dict) else [whole]:
        if isinstance(records, list):
            return [Entry(record, f"{path}, record {number}") for number, record in enumerate(records, 1)]
    if header and isinstance(whole, dict) and set(header).isdisjoint(map(field_name, whole)):
        fields = {key: value if isinstance(value, dict) else {"text": value} for key, value in whole.items()}
        return [Entry(fields[key] | {"id": key}, f"{path}, key {key[:60]}") for key in whole]
    return [Entry(value, f"{path}, line {line}") for line, value in values]


@lru_cache(1024)
def field_name(name: str) -> str:
    """The name in lower case and with underscores, so that "Question ID" is `question_id`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")


def _csv_entries(path: Path, header: Collection[str]) -> Iterator[Entry]:
    text = read_text(path)
    csv.field_size_limit(MAX_BYTES)  # a cell may hold an image
    candidates = []
    for delimiter in DELIMITERS:
        top = csv.reader(io.StringIO(text[:HEADER_WITHIN_CHARACTERS]), delimiter=delimiter, skipinitialspace=True)
        candidates += [_Header(cells, top.line_num, delimiter) for cells in islice(top, HEADER_WITHIN_ROWS)]
    found = _find_header(candidates, header, path)
    lines = islice(io.StringIO(text), found.line, None)
    reader = csv.reader(lines, delimiter=found.delimiter, skipinitialspace=True, strict=True)
    line = found.line + 1
    try:
        for cells in reader:
            where = f"{path}, line {line}"
            if any(cell.strip() for cell in cells[len(found.names) :]):
                raise InputError(f"{where}: more cells than the header; put text with {found.delimiter!r} in quotes")
            yield from found.entries(cells, where)
            line = found.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: not valid CSV ({error}); check its quotes") from error


def _sheet_entries(path: Path, header: Collection[str]) -> Iterator[Entry]:
    """The entries of a workbook's first sheet."""
    import openpyxl

    try:
        _check_size(path)
        values, formulas = (openpyxl.load_workbook(path, read_only=True, data_only=each) for each in (True, False))
        with closing(values), closing(formulas):
            first, *later = values.worksheets
            for sheet in (first, formulas.worksheets[0]):
                sheet.reset_dimensions()  # some programs state too few rows
            rows = [list(map(_shown, *row)) for row in zip(first.rows, formulas.worksheets[0].rows, strict=True)]
            tops = {sheet.title: list(sheet.iter_rows(max_row=HEADER_WITHIN_ROWS, values_only=True)) for sheet in later}
    except (OSError, BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(f"cannot read {path} as a workbook: {error}") from error
    for title, top in tops.items():
        if any(field_name(str(cell)) in header for row in top for cell in row):
            raise InputError(f"{path} has data on its later sheet {title!r}: save each sheet as a file of its own")
    candidates = [_Header(cells, number) for number, cells in enumerate(rows[:HEADER_WITHIN_ROWS], 1)]
    found = _find_header(candidates, header, path)
    for number, cells in enumerate(rows[found.line :], found.line + 1):
        yield from found.entries(cells, f"{path}, row {number}")


def _shown(cell: Any, as_typed: Any) -> str | InputError:
    """What a workbook's cell shows. For a date or a formatted number, that depends on the computer that opens it."""
    value, layout = cell.value, cell.number_format
    if value is None and as_typed.data_type == "f" and cell.data_type == "n":
        return InputError(f"cell {cell.coordinate} holds a formula that was never worked out: save the file in Excel")
    if value is None or isinstance(value, str | bool):
        return "" if value is None else str(value)
    if isinstance(value, int) and layout in ("General", "@", "0"):
        return str(value)
    if isinstance(value, float) and layout in ("General", "@") and "e" not in (digits := f"{value:.15g}"):
        return digits  # as many as Excel keeps
    return InputError(
        f"cell {cell.coordinate} holds {value} and shows it in the format {layout}: type it into a cell that is "
        "formatted as Text, or save the sheet as 'CSV UTF-8', which keeps what the cells show"
    )


class _Header(NamedTuple):
    names: list[Any]
    line: int
    delimiter: str = ""

    def entries(self, cells: list[Any], where: str) -> Iterator[Entry]:
        """One entry, or none for a blank row."""
        if any(str(cell).strip() for cell in cells):
            padded = cells + [""] * len(self.names)
            yield Entry(dict(zip(self.names, padded, strict=False)), where)


def _find_header(rows: list[_Header], wanted: Collection[str], path: Path) -> _Header:
    """The widest row with a wanted name wins, so that a title is not taken for the header."""
    rows = [row._replace(names=[field_name(str(cell)[:LONGEST_NAME]) for cell in row.names]) for row in rows]
    candidates = [row for row in rows if set(row.names).intersection(wanted)]
    if not candidates:
        names = some(f"`{name}`" for name in wanted)
        raise InputError(f"{path} has no header with a column named {names} in its first {HEADER_WITHIN_ROWS} rows")
    header = max(candidates, key=lambda row: sum(map(bool, row.names)))
    repeated = [name for name, times in Counter(header.names).items() if name and times > 1]
    if repeated:
        raise InputError(f"{path} has more than one column named {some(repeated)}")
    return header
