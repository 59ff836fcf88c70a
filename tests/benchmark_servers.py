"""A loopback stand-in for the hosts that datasets come from, and small tools for the benchmarks' tests."""

import hashlib
import io
import json
import re
from collections import Counter
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zipfile import ZipFile

from PIL import Image

COMMIT = "c" * 40


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []  # path and first byte of each GET
        self.errors = []  # statuses for the next replies
        self.drop_after = None  # bytes of each reply
        self.ranges = True

    def add_dataset(self, repository, files):
        """The three routes that the hub's client uses."""
        listing = [{"type": "file", "path": name, "size": len(data), "oid": "0" * 40} for name, data in files.items()]
        api = f"/api/datasets/{repository}"
        self.files[f"{api}/revision/main"] = json.dumps({"id": repository, "sha": COMMIT}).encode()
        self.files[f"{api}/tree/{COMMIT}"] = json.dumps(listing).encode()
        self.files |= {f"/datasets/{repository}/resolve/{COMMIT}/{name}": data for name, data in files.items()}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.begin()

    def do_GET(self):
        self.wfile.write(self.begin()[: self.server.drop_after])

    def begin(self):
        site, path = self.server, self.path.partition("?")[0]
        asked = re.match(r"bytes=(\d+)-", self.headers.get("Range", ""))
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
        body = data[start:] if status < 300 else b""
        self.send_response(status)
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
