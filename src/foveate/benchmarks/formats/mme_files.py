"""MME's text files: tab-separated lines without a header or quoting, in one file for each task."""

from collections.abc import Sequence
from pathlib import Path

from foveate.benchmarks.formats.entries import Entry, read_text
from foveate.errors import InputError


def read_lines(path: Path, fields: Sequence[str], **more: str) -> list[Entry]:
    """An entry for each line, with `more` fields added. The last field takes the rest of the line."""
    entries = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        cells = line.split("\t", len(fields) - 1)
        where = f"{path}, line {number}"
        if len(cells) < len(fields):
            raise InputError(f"{where}: expected {', '.join(fields)}, with tabs between them")
        entries.append(Entry(dict(zip(fields, cells, strict=True)) | more, where))
    return entries


def text_files(folder: Path) -> list[Path]:
    files = (path for path in folder.iterdir() if path.suffix.lower() == ".txt")
    return sorted(path for path in files if not path.name.startswith(".") and path.stem.lower() != "readme")


def read_answer_folder(folder: Path) -> list[Entry]:
    """The folder that MME's own scorer takes."""
    files = text_files(folder)
    if not files:
        raise InputError(f"{folder} is a folder, but not one of MME's answer files, such as existence.txt")
    fields = ("image", "question", "label", "reply")
    return [entry for file in files for entry in read_lines(file, fields, mme_task=file.stem)]
