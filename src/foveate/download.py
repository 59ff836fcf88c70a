"""Files from the web, with progress, resume, retries and checksums."""

import hashlib
import shutil
import tarfile
import zlib
from http import HTTPStatus
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import requests
from filelock import FileLock
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential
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
        raise _discard(archive) from error


def untar(archive: Path, name: str) -> None:
    """Unpack the member with this file name beside `archive`, whole or not at all."""
    try:
        with tarfile.open(archive) as tar:
            members = (member for member in tar if Path(member.name).name == name)
            source = next(filter(None, map(tar.extractfile, members)), None)
            if source is None:
                raise _discard(archive)
            with replacing(archive.with_name(name)) as scratch:
                scratch.write_bytes(source.read())
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise _discard(archive) from error


def _discard(archive: Path) -> InputError:
    archive.unlink(missing_ok=True)
    return InputError(f"{archive} arrived damaged and was removed: try again")


def _holds(path: Path, sha256: str | None) -> bool:
    if sha256 is None or not path.is_file():
        return path.is_file()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _complete(url: str, partial: Path) -> None:
    """Resume for as long as attempts bring something new."""
    partial.touch()
    retrying = Retrying(
        retry=retry_if_exception_type(requests.RequestException),
        stop=stop_after_attempt(ATTEMPTS),
        wait=wait_exponential(FIRST_PAUSE_SECONDS),
        reraise=True,
    )
    finished = False
    try:
        while not finished:
            finished = retrying(_advance, url, partial, partial.stat().st_size)
    except requests.RequestException as error:
        cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        raise InputError(f"cannot download {url} ({cause}, {ATTEMPTS} attempts)") from error


def _advance(url: str, partial: Path, furthest: int) -> bool:
    """Whether the download finished. A connection that drops beyond `furthest` bytes is no failure."""
    try:
        _append(url, partial)
    except requests.RequestException:
        if partial.stat().st_size > furthest:
            return False
        raise
    return True


def _append(url: str, partial: Path) -> None:
    done = partial.stat().st_size
    # A range counts encoded bytes, so a compressed reply could not be resumed.
    headers = {"Accept-Encoding": "identity"}
    if done:
        headers["Range"] = f"bytes={done}-"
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
