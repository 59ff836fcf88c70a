"""The `judge` settings, checked."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from foveate.benchmarks.formats.entries import as_path
from foveate.cells import Config
from foveate.errors import InputError, check, is_number, is_whole
from foveate.files import cache_dir

HOW_TO_NAME = "judge.url=URL judge.model=NAME"
MOST_CONCURRENT = 512
KEY_VARIABLE = "OPENAI_API_KEY"
SHORTEST_SECRET = 8  # a shorter key may be a local server's placeholder, such as ollama, which is also its host's name


@dataclass(frozen=True)
class JudgeSettings:
    """`conf/judge.yaml` explains each."""

    url: str
    model: str
    prompt: Path | None
    temperature: float | None
    max_tokens: int | None
    concurrency: int
    retries: int
    timeout: float
    folder: Path

    @classmethod
    def from_config(cls, config: Config) -> Self | None:
        """None if the config names no judge."""
        judge = config.get("judge") or {}
        refuse_key_in(str(judge))
        url, model = judge.get("url"), judge.get("model")
        if url is None and model is None:
            return None
        if not url or model in (None, ""):
            raise InputError(f"there is no default judge, so name both its address and its model: {HOW_TO_NAME}")
        temperature, max_tokens = judge["temperature"], judge["max_tokens"]
        concurrency, retries, timeout = judge["concurrency"], judge["retries"], judge["timeout"]
        check(temperature is None or is_number(temperature, 0, 2), "judge.temperature", temperature, "0 to 2, or null")
        check(max_tokens is None or is_whole(max_tokens, 1), "judge.max_tokens", max_tokens, "1 or more, or null")
        within_limit = is_whole(concurrency, 1) and concurrency <= MOST_CONCURRENT
        check(within_limit, "judge.concurrency", concurrency, f"a whole number from 1 to {MOST_CONCURRENT}")
        check(is_whole(retries), "judge.retries", retries, "a whole number from 0 up")
        check(is_number(timeout) and timeout > 0, "judge.timeout", timeout, "a number of seconds above 0")
        return cls(
            url=_base_url(str(url)),
            model=str(model),
            prompt=cls.prompt_file(config),
            temperature=None if temperature is None else float(temperature),
            max_tokens=max_tokens,
            concurrency=concurrency,
            retries=retries,
            timeout=timeout,
            folder=cache_dir() / "verdicts" if judge["folder"] is None else as_path(judge["folder"]),
        )

    @staticmethod
    def prompt_file(config: Config) -> Path | None:
        name = (config.get("judge") or {}).get("prompt")
        return None if name is None else as_path(name)


def api_key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def refuse_key_in(settings: str) -> None:
    if len(api_key()) >= SHORTEST_SECRET and api_key() in unquote(settings):
        raise InputError(f"the judge's settings are saved with the run, so none may hold the key in {KEY_VARIABLE}")


def _base_url(url: str) -> str:
    """No message repeats the address, which may hold a key."""
    try:
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address or not url.isprintable() or " " in url:
        raise InputError("judge.url: expected an address such as http://localhost:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(f"judge.url is saved with the run, so it takes no password and no `?`: set {KEY_VARIABLE}")
    return url.rstrip("/").removesuffix("/chat/completions")
