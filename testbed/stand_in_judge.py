"""A loopback stand-in for an OpenAI-compatible judge."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

REPORTED_MODEL = "stand-in-2026-01"


@dataclass
class Response:
    body: Any
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def completion(
    content: str | None, finish_reason: str = "stop", refusal: str | None = None, model: str = REPORTED_MODEL
) -> Response:
    message = {"role": "assistant", "content": content, "refusal": refusal}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return Response({"object": "chat.completion", "model": model, "system_fingerprint": "fp_1", "choices": [choice]})


def error(status: int, message: str = "No.", headers: dict[str, str] | None = None, **fields: str) -> Response:
    """Unless told otherwise, the client is asked to wait a millisecond before it retries."""
    headers = {"retry-after-ms": "1"} if headers is None else headers
    return Response({"error": {"message": message, **fields}}, status, headers)


class StandInJudge(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer: Callable[[str], str | Response] = lambda prompt: "Rating: 4"
        self.first: list[str | Response] = []  # served before `answer` is asked
        self.bodies: list[dict[str, Any]] = []
        self.authorizations: set[str] = set()

    @property
    def overrides(self) -> list[str]:
        return [f"judge.url={self.url}", "judge.model=stand-in"]

    @property
    def prompts(self) -> list[str]:
        return [body["messages"][0]["content"] for body in self.bodies]


@contextmanager
def serving() -> Iterator[StandInJudge]:
    with StandInJudge() as judge:
        threading.Thread(target=judge.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield judge
        finally:
            judge.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: StandInJudge

    def do_POST(self) -> None:
        judge = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        judge.bodies.append(body)
        judge.authorizations.add(self.headers["Authorization"])
        if self.path != "/v1/chat/completions":
            said: str | Response = error(404, "No such route.")
        else:
            said = judge.first.pop(0) if judge.first else judge.answer(body["messages"][0]["content"])
        response = completion(said) if isinstance(said, str) else said
        data = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response(response.status)
        headers = {"Content-Type": "application/json", "Content-Length": str(len(data))} | response.headers
        for name, value in headers.items():
            self.send_header(name, value)
        with suppress(ConnectionError):  # the client may have given up
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_: Any) -> None:
        pass
