import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from benchmark_servers import zipped

from foveate.download import ATTEMPTS, CHUNK_BYTES, fetch, unzip
from foveate.errors import InputError

DATA = random.Random(0).randbytes(8 * CHUNK_BYTES)
SHA256 = hashlib.sha256(DATA).hexdigest()


@pytest.fixture
def get(site, tmp_path):
    site.files["/file"] = DATA
    return lambda sha256=SHA256: fetch(f"{site.url}/file", tmp_path / "file", sha256).read_bytes()


def test_dropped_connections_resume_for_as_long_as_they_bring_something(site, get):
    site.drop_after = CHUNK_BYTES
    assert get(None) == DATA
    assert [start for _, start in site.requests] == list(range(0, len(DATA), CHUNK_BYTES))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_later_call_finishes_what_a_failed_one_began(site, get, tmp_path, ranges):
    site.drop_after, site.ranges = CHUNK_BYTES, False
    with pytest.raises(InputError, match="cannot download"):
        get()
    assert not (tmp_path / "file").exists()
    site.drop_after, site.ranges = None, ranges
    assert get(None) == DATA
    assert site.requests[-1] == ("/file", CHUNK_BYTES if ranges else 0)


def test_a_leftover_longer_than_the_file_is_discarded(get, tmp_path):
    (tmp_path / ".partial").mkdir()
    (tmp_path / ".partial/file").write_bytes(DATA + b"more")
    assert get(None) == DATA


def test_a_busy_server_is_asked_again(site, get):
    site.errors = [503, 429]
    assert get() == DATA


@pytest.mark.parametrize(("status", "attempts"), [(404, 1), (500, ATTEMPTS)])
def test_a_failure_names_its_status(site, get, status, attempts):
    site.errors = [status] * 20
    with pytest.raises(InputError, match=f"HTTP {status}"):
        get()
    assert len(site.requests) == attempts


def test_a_wrong_checksum_keeps_nothing(get, tmp_path):
    with pytest.raises(InputError, match="SHA-256"):
        get("0" * 64)
    assert not (tmp_path / "file").exists()
    assert not (tmp_path / ".partial/file").exists()


def test_a_damaged_copy_is_replaced(get, tmp_path):
    (tmp_path / "file").write_bytes(b"damaged")
    assert get() == DATA


def test_concurrent_callers_download_once(site, get):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(get, [SHA256] * 4)) == {DATA}
    assert len(site.requests) == 1


def test_unzip_takes_only_what_is_asked(tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"in/wanted.json": "1", "in/other.json": "2"}))
    unzip(tmp_path / "a.zip", "wanted.json")
    assert [path.name for path in (tmp_path / "in").iterdir()] == ["wanted.json"]


def test_a_damaged_archive_is_removed_so_that_it_is_fetched_again(tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"file": "content"}).replace(b"content", b"CONTENT"))
    with pytest.raises(InputError, match="damaged"):
        unzip(tmp_path / "a.zip")
    assert not list(tmp_path.iterdir())
