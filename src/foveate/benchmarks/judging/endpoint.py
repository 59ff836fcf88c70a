"""One request to an OpenAI-compatible server. The `openai` client does the waiting and the retries."""

import logging
import re
import threading
from http import HTTPStatus
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from foveate.benchmarks.base import Verdict
from foveate.benchmarks.judging.settings import KEY_VARIABLE, SHORTEST_SECRET, JudgeSettings, api_key
from foveate.errors import InputError, require

FINISHED = ("stop", "eos", "eos_token", "stop_sequence", "end_turn")  # servers' names for a reply that is whole
NO_CREDIT = "insufficient_quota"
UNSUPPORTED = ("unsupported_parameter", "unsupported_value")
CONNECT_SECONDS = 10
LONGEST_QUOTE = 300  # characters of a server's message

log = logging.getLogger(__name__)


class NoVerdict(InputError):
    """This request failed. Others may succeed."""


class CutOff(NoVerdict):
    """The judge works, but ran out of tokens."""


class Overloaded(NoVerdict):
    """The server was busy or broken at every retry."""


class Unusable(NoVerdict):
    """No request can succeed until the user does something."""


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(BaseModel):
    """What is read of a response. The client's own types are not validated, and require what some servers omit."""

    choices: list[_Choice] = Field(min_length=1)
    model: str | None = None
    system_fingerprint: str | None = None


class Endpoint:
    """May be asked from many threads at once."""

    def __init__(self, settings: JudgeSettings) -> None:
        self._settings = settings
        self._openai = openai = require("openai", "judge")
        self._key = api_key()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has")
        self._client = openai.OpenAI(
            base_url=settings.url,
            api_key=self._key or "none",  # the client wants one, though a local server does not
            max_retries=settings.retries,
            timeout=openai.Timeout(settings.timeout, connect=CONNECT_SECONDS),
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_never_wait_for_credit]}),
        )
        options = {"temperature": settings.temperature, "max_tokens": settings.max_tokens}
        self._options = {name: value for name, value in options.items() if value is not None}
        self._changing_options = threading.Lock()

    def ask(self, prompt: str) -> Verdict:
        """Raises NoVerdict."""
        try:
            completion = _Completion.model_validate_json(self._post(prompt))
        except ValidationError:
            raise NoVerdict(f"{self._settings.url} answered with something other than a chat completion") from None
        choice = completion.choices[0]
        if choice.finish_reason == "length":
            raise CutOff("the judge's reply was cut off: raise judge.max_tokens, or the server's own limit")
        if choice.finish_reason == "content_filter":
            raise NoVerdict("the judge's content filter withheld its reply")
        if choice.finish_reason and choice.finish_reason.lower() not in FINISHED:
            raise NoVerdict(f"the judge's reply broke off (finish_reason {self._quoted(choice.finish_reason)})")
        if choice.message.refusal:
            raise NoVerdict(f"the judge refused: {self._quoted(choice.message.refusal)}")
        if choice.message.content is None:
            raise NoVerdict("the judge's reply holds no text")
        text = self._without_key(choice.message.content)
        model = self._without_key(completion.model or self._settings.model)
        return Verdict(text, model, self._without_key(completion.system_fingerprint or ""))

    def _post(self, prompt: str) -> bytes:
        """The client's errors are not chained, since they can quote the key."""
        openai, url = self._openai, self._settings.url
        options = self._options
        body = {"model": self._settings.model, "messages": [{"role": "user", "content": prompt}], **options}
        try:
            return self._client.post("/chat/completions", cast_to=bytes, body=body)
        except openai.APITimeoutError:
            raise Overloaded(f"the judge at {url} did not answer in time (judge.timeout)") from None
        except openai.APIConnectionError as error:
            # A connection that is made and then dropped may be due to this one prompt.
            kind = Unusable if type(error.__cause__).__name__ == "ConnectError" else Overloaded
            raise kind(f"cannot reach the judge at {url} ({self._quoted(error.__cause__ or error)})") from None
        except openai.APIStatusError as error:
            may_do_without = error.param in options and error.param != "max_completion_tokens"
            if error.code not in UNSUPPORTED or not may_do_without:
                raise self._failure(error) from None
            self._do_without(error.param)
        return self._post(prompt)

    def _do_without(self, option: str) -> None:
        """Reasoning models call the token limit by another name, and take no temperature."""
        with self._changing_options:
            options = dict(self._options)
            value = options.pop(option, None)
            if value is not None and option == "max_tokens":
                options["max_completion_tokens"] = value
            elif value is not None:
                log.warning("the judge %s takes no temperature, so it samples at its own", self._settings.model)
            self._options = options

    def _failure(self, error: Any) -> NoVerdict:
        status, url = error.status_code, self._settings.url
        if status == HTTPStatus.UNAUTHORIZED:  # the server's message quotes a part of the key
            return Unusable(f"the judge at {url} wants another key (HTTP 401): set {KEY_VARIABLE}")
        message = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        said = f"HTTP {status}: {self._quoted(message)}" if message else f"HTTP {status}"
        if NO_CREDIT in (error.type, error.code) or status == HTTPStatus.PAYMENT_REQUIRED:
            return Unusable(f"the judge's quota is used up ({said})")
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            return Unusable(f"{url} has no judge {self._settings.model} ({said}); most addresses end in /v1")
        if status == HTTPStatus.FORBIDDEN:
            return Unusable(f"the judge at {url} denies access ({said})")
        if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500:
            return Overloaded(f"the judge at {url} is busy or broken ({said})")
        return NoVerdict(f"the judge rejected the request ({said})")

    def _quoted(self, said: object) -> str:
        """No score rests on an error's text, so it also loses a key that is short enough to be an ordinary word."""
        text = self._without_key(str(said))
        if self._key:
            text = re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", "[key]", text)
        return " ".join(text.split())[:LONGEST_QUOTE]

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= SHORTEST_SECRET else text


def _never_wait_for_credit(response: Any) -> None:
    """The client retries every 429, unless this header tells it not to."""
    if response.status_code == HTTPStatus.TOO_MANY_REQUESTS and NO_CREDIT.encode() in response.read():
        response.headers["x-should-retry"] = "false"
