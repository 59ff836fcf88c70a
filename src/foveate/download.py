"""Files from the web, with progress, resume, retries and checksums."""

import hashlib
import shutil
import time
import zlib
from http import HTTPStatus
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import requests
from filelock import FileLock
from tqdm import tqdm

from foveate.errors import InputError
from foveate.files import replacing

ATTEMPTS = 5  # in a row that bring nothing new
FIRST_PAUSE_SECONDS = 0.5
TIMEOUT_SECONDS = (10, 60)  # to connect, and between bytes
CHUNK_BYTES = 1 << 16


class NotServed(InputError):
    """The server answered that it will not give this file, so asking again is useless."""


def fetch(url: str, target: Path, sha256: str | None = None) -> Path:
    """Download `url` unless `target` already holds it. `target` appears whole or not at all, to any process."""
    if _holds(target, sha256):
        return target
    partial = target.parent / ".partial" / target.name
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{partial}.lock"):
            if not _holds(target, sha256):
                _complete(url, partial)
                if not _holds(partial, sha256):
                    partial.unlink()
                    raise InputError(f"the download of {url} does not have the expected SHA-256, {sha256}")
                partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot save {target}: {error.strerror}; FOVEATE_CACHE sets the folder") from error
    return target


def unzip(archive: Path, pattern: str = "*") -> None:
    """Unpack the matching members beside `archive`, each whole or not at all. Reading one checks its CRC."""
    folder = archive.parent.resolve()
    try:
        with ZipFile(archive) as zipped:
            for member in zipped.infolist():
                target = (folder / member.filename).resolve()
                if not member.is_dir() and target.match(pattern) and target.is_relative_to(folder):
                    with replacing(target) as scratch, zipped.open(member) as source, scratch.open("wb") as file:
                        shutil.copyfileobj(source, file)
    except (BadZipFile, zlib.error) as error:
        archive.unlink(missing_ok=True)
        raise InputError(f"{archive} arrived damaged and was removed: try again") from error


def _holds(path: Path, sha256: str | None) -> bool:
    if sha256 is None or not path.is_file():
        return path.is_file()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _complete(url: str, partial: Path) -> None:
    partial.touch()
    failures, furthest = 0, partial.stat().st_size
    while True:
        try:
            return _append(url, partial)
        except requests.RequestException as error:
            size = partial.stat().st_size
            failures, furthest = (0, size) if size > furthest else (failures + 1, furthest)
            if failures == ATTEMPTS:
                cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
                raise InputError(f"cannot download {url} ({cause}, {ATTEMPTS} attempts)") from error
            time.sleep(FIRST_PAUSE_SECONDS * 2 ** (failures - 1))


def _append(url: str, partial: Path) -> None:
    done = partial.stat().st_size
    # A range counts encoded bytes, so a compressed reply could not be resumed.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as reply:
        status = reply.status_code
        if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.write_bytes(b"")
        elif 400 <= status < 500 and status not in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
            raise NotServed(f"cannot download {url} (HTTP {status})")
        reply.raise_for_status()
        if status != HTTPStatus.PARTIAL_CONTENT:
            done = 0
        total = done + int(reply.headers["Content-Length"]) if "Content-Length" in reply.headers else None
        with (
            partial.open("ab" if done else "wb") as file,
            tqdm(desc=partial.name, initial=done, total=total, unit="B", unit_scale=True, delay=2, leave=False) as bar,
        ):
            for chunk in reply.iter_content(CHUNK_BYTES):
                bar.update(file.write(chunk))
