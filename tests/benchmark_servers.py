"""A loopback stand-in for the hosts that datasets come from, and small tools for the benchmarks' tests."""

import hashlib
import io
import json
import re
from collections import Counter
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from posixpath import dirname
from urllib.parse import parse_qs, unquote
from zipfile import ZipFile

from PIL import Image

COMMIT = "c" * 40


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.listings = {}
        self.requests = []  # path and first byte of each GET
        self.errors = []  # statuses for the next replies
        self.drop_after = None  # bytes of each reply
        self.ranges = True

    def add_dataset(self, repository, files):
        """The routes that `datasets` uses."""
        api = f"/api/datasets/{repository}"
        for route in (api, f"{api}/revision/main", f"{api}/revision/{COMMIT}"):
            self.files[route] = json.dumps({"id": repository, "sha": COMMIT}).encode()
        listing = [{"type": "file", "path": name, "size": len(data), "oid": "0" * 40} for name, data in files.items()]
        folders = {dirname(name) for name in files}
        listing += [{"type": "directory", "path": folder, "oid": "0" * 40} for folder in folders - {""}]
        for folder in folders | {""}:
            inside = [each for each in listing if dirname(each["path"]) == folder]
            self.files[f"{api}/tree/{COMMIT}/{folder}".rstrip("/")] = json.dumps(inside).encode()
            below = [each for each in listing if each["path"].startswith(f"{folder}/".lstrip("/"))]
            self.files[f"{api}/tree/{COMMIT}/{folder}".rstrip("/") + "?recursive"] = json.dumps(below).encode()
        self.listings[f"{api}/paths-info/{COMMIT}"] = listing
        for revision in ("main", COMMIT):
            self.files |= {f"/datasets/{repository}/resolve/{revision}/{name}": data for name, data in files.items()}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.begin()

    def do_GET(self):
        self.wfile.write(self.begin()[: self.server.drop_after])

    def do_POST(self):
        asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        found = [each for each in self.server.listings[self.path] if each["path"] in asked]
        self.server.files[self.path] = json.dumps(found).encode()
        self.do_GET()

    def begin(self):
        site, path = self.server, unquote(self.path.partition("?")[0])
        if "recursive=true" in self.path.lower():
            path += "?recursive"
        asked = re.match(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start = int(asked[1]) if asked and site.ranges else 0
        if self.command == "GET":
            site.requests.append((path, start))
        data = site.files.get(path, b"")
        if site.errors:
            status = site.errors.pop(0)
        elif path not in site.files:
            status = 404
        elif not start:
            status = 200
        else:
            status = 206 if start < len(data) else 416
        stop = int(asked[2]) + 1 if asked and asked[2] and site.ranges else None
        body = data[start:stop] if status < 300 else b""
        self.send_response(status)
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(data).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


def encode(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


@cache
def swatch(shade):
    return encode(Image.new("L", (4, 4), shade))


def zipped(files):
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def parquet(rows):
    import pyarrow.parquet

    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


def json_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def totals(judgements):
    summed = Counter()
    for judgement in judgements:
        summed.update(judgement.counts)
    return dict(summed)


def score(benchmark, predictions, scorer="standard"):
    return benchmark.metrics(totals(benchmark.judge(benchmark.samples(), predictions, scorer)))
