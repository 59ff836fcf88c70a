"""`foveate store`: list what a store holds, and remove chosen cells."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from foveate.cells import as_override
from foveate.engine.passes import Decoding
from foveate.errors import InputError
from foveate.models.input_format import InputFormat
from foveate.runs.saved import referenced_keys
from foveate.store.store import Store, StoredCell

KEYS = ("store", "model", "method", "remove")
ID_LENGTH = 8
SHORTEST_ID = 4
LONGEST_VALUE = 24
USUAL = {f"decoding.{key}": value for key, value in asdict(Decoding()).items()}
USUAL |= {f"protocol.{key}": value for key, value in asdict(InputFormat()).items()}
USAGE = """usage: foveate store [store=DIR] [model=NAME,...] [method=NAME,...] [remove=ID,... | listed | unreferenced]

Lists the cells of a store, the latest first. model= and method= narrow the list.
remove= deletes the cells with these ids; remove=listed deletes all that model= and method= select.
remove=unreferenced deletes the answers of your own code that no output folder shows, and that no new run would use."""


def manage_store(arguments: Sequence[str]) -> bool:
    if {"-h", "--help"} & set(arguments):
        print(USAGE)
        return True
    options = _parse(arguments)
    store = Store(Path(options.get("store", "store")))
    if not store.folder.is_dir():
        raise InputError(f"there is no store at {store.folder}: set store=")
    cells = store.cells()
    for key in options.keys() & {"model", "method"}:
        cells = [cell for cell in cells if getattr(cell, key) in options[key].split(",")]
    single = {cell.key for cell in cells if cell.identity.run}
    unreferenced = single - referenced_keys(store) if single else single
    if "remove" not in options:
        _print(cells, unreferenced, store, "in")
        if unreferenced:
            print(f"{len(unreferenced)} of the cells can go: add remove=unreferenced")
        return True
    chosen = _chosen(cells, unreferenced, options)
    _print(chosen, unreferenced, store, "removed from")
    for cell in chosen:
        store.remove(cell.key)
    return True


def _parse(arguments: Sequence[str]) -> dict[str, str]:
    """These options bypass Hydra, which would read an id such as 0123e456 as a number."""
    options = {}
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key not in KEYS or not value:
            raise InputError(f"{argument}: `foveate store` takes {', '.join(f'{key}=' for key in KEYS)}")
        options[key] = value
    return options


def _chosen(cells: list[StoredCell], unreferenced: set[str], options: dict[str, str]) -> list[StoredCell]:
    if options["remove"] == "unreferenced":
        return [cell for cell in cells if cell.key in unreferenced]
    if options["remove"] == "listed":
        if not options.keys() & {"model", "method"}:
            raise InputError("remove=listed needs model= or method=; to remove everything, delete the folder")
        return cells
    chosen = []
    for prefix in dict.fromkeys(options["remove"].split(",")):
        matches = [cell for cell in cells if cell.key.startswith(prefix)]
        if len(prefix) < SHORTEST_ID or len(matches) != 1:
            raise InputError(f"{prefix} is not the id of exactly one cell, so nothing was removed")
        chosen += matches
    return chosen


def _print(cells: Sequence[StoredCell], unreferenced: set[str], store: Store, relation: str) -> None:
    table = Table("id", "model", "method", "count", "date", "serves", "versions", "settings", box=None, pad_edge=False)
    total = 0
    for cell in cells:
        answers = [record for record in store.read(cell.key).values() if record.token_ids or record.prediction]
        total += len(answers)
        date = time.strftime("%Y-%m-%d %H:%M", time.localtime(store.last_written(cell.key)))
        serves = "unreferenced" if cell.key in unreferenced else _serves(cell)
        row = (cell.key[:ID_LENGTH], cell.model, cell.method, f"{len(answers):,}", date, serves)
        table.add_row(*map(Text, (*row, _versions(cell), _settings(cell))))
    console = Console(markup=False, highlight=False, emoji=False, width=10_000)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))
    print(f"{len(cells)} {'cell' if len(cells) == 1 else 'cells'} with {total:,} answers {relation} {store.folder}")


def _serves(cell: StoredCell) -> str:
    if cell.release:
        return f"foveate {cell.release}"
    return "its run" if cell.identity.run else "any run"


def _versions(cell: StoredCell) -> str:
    versions = cell.identity.versions
    return (
        f"torch {versions['torch']}, transformers {versions['transformers']}, {cell.identity.device}"
        if versions
        else ""
    )


def _settings(cell: StoredCell) -> str:
    words = []
    for key, value in cell.identity.settings.items():
        if key in ("checkpoint", "method", "steer", "session") or value in (None, USUAL.get(key)):
            continue
        text = " ".join(as_override(value).split())
        if len(text) > LONGEST_VALUE:
            text = f"{text[: LONGEST_VALUE - 1]}…"
        words.append(f"{key.removeprefix('method.')}={text}")
    return " ".join(words)
