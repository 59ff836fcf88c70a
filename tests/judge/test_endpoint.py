"""What a server can answer, and what becomes of it."""

import email.utils
import signal
import threading
import time
from pathlib import Path

import pytest
from stand_in_judge import REPORTED_MODEL, Response, completion, error, serving

from foveate.benchmarks.base import Verdict
from foveate.benchmarks.judging.endpoint import NoVerdict
from foveate.benchmarks.judging.judge import MOST_FAILURES, Judge, Request
from foveate.benchmarks.judging.settings import JudgeSettings

DEFAULTS = {"prompt": None, "temperature": 0, "max_tokens": None, "concurrency": 4, "retries": 2, "timeout": 10}


def client(server, **changes):
    named = {"url": server.url, "model": "stand-in", "folder": None}
    return Judge(JudgeSettings.from_config({"judge": DEFAULTS | named | changes}))


def ask(server, count=1, **changes):
    return list(client(server, **changes).ask([Request(str(number)) for number in range(count)], "").values())


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client would have slept."""
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


def test_a_request_and_its_verdict(judge, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-for-a-test\n")
    assert ask(judge, url=f"{judge.url}/chat/completions") == [Verdict("Rating: 4", REPORTED_MODEL, "fp_1")]
    assert judge.bodies == [{"model": "stand-in", "messages": [{"role": "user", "content": "0"}], "temperature": 0}]
    assert judge.authorizations == {"Bearer sk-made-up-for-a-test"}


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503])
def test_a_busy_server_is_asked_again(judge, status):
    judge.first = [error(status), error(status)]
    assert ask(judge)[0].text == "Rating: 4"


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 422])
def test_other_statuses_are_final(judge, status):
    judge.first = [error(status)]
    assert f"HTTP {status}" in str(ask(judge)[0])
    assert len(judge.bodies) == 1


def test_the_client_waits_as_long_as_it_is_told(judge, waits):
    date = email.utils.formatdate(time.time() + 60, usegmt=True)
    told = [{}, {}, {"retry-after-ms": "1500", "Retry-After": "1"}, {"Retry-After": "7"}, {"Retry-After": date}]
    judge.first = [error(503, headers=headers) for headers in told]
    assert ask(judge, retries=5)[0].text == "Rating: 4"
    shortest, longest = [0.375, 0.75, 1.5, 7, 30], [0.5, 1, 1.5, 7, 60]
    assert all(low <= wait <= high for low, wait, high in zip(shortest, waits, longest, strict=True))


def test_a_wait_of_more_than_two_minutes_is_a_failure(judge, waits):
    judge.first = [error(503, headers={"Retry-After": "3600"})]
    assert "busy" in str(ask(judge)[0])
    assert waits == []


@pytest.mark.parametrize("code", ["insufficient_quota", "credit_balance_exhausted"])
def test_an_exhausted_quota_is_not_waited_for(judge, code):
    judge.answer = lambda prompt: error(429, "No credit.", type="insufficient_quota", code=code)
    assert {str(outcome) for outcome in ask(judge, 10)} == {"the judge's quota is used up (HTTP 429: No credit.)"}
    assert len(judge.bodies) == 1


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (completion("Rating: 4, but", "length"), "cut off"),
        (completion("", "length"), "cut off"),  # a reasoning model that spent its tokens on thinking
        (completion("Rating: 4", "content_filter"), "content filter"),
        (completion("Rating: 4, but", "model_length"), "broke off"),
        (completion(None, refusal="I cannot help."), "refused: I cannot help."),
        (completion("", refusal="I cannot help."), "refused: I cannot help."),
        (completion(None), "no text"),
        (Response({"choices": []}), "other than a chat completion"),
        (Response(b"<html>Sign in</html>"), "other than a chat completion"),
    ],
)
def test_a_reply_without_a_verdict_fails_alone_and_is_not_kept(judge, response, cause):
    judge.first = [response]
    failure, verdict = ask(judge, 2)
    assert isinstance(failure, NoVerdict) and cause in str(failure)
    assert ask(judge, 2) == [verdict, verdict]
    assert judge.prompts == ["0", "1", "0"]


def test_a_reasoning_model_gets_the_parameters_that_it_takes(judge, caplog):
    judge.first = [
        error(400, code="unsupported_parameter", param="max_tokens"),
        error(400, code="unsupported_value", param="temperature"),
    ]
    assert all(isinstance(outcome, Verdict) for outcome in ask(judge, 3, max_tokens=900))
    options = [{key: body[key] for key in body.keys() - {"model", "messages"}} for body in judge.bodies]
    assert options[2:] == [{"max_completion_tokens": 900}] * 3
    assert "takes no temperature" in caplog.text


def test_a_short_key_leaves_errors_but_not_verdicts(judge, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "yes")
    judge.first = ["yes", error(403, "The key yes expired yesterday.")]
    verdict, failure = ask(judge, 2)
    assert verdict.text == "yes" and "The key [key] expired yesterday." in str(failure)


def test_a_dead_endpoint(judge):
    with serving() as gone:
        pass
    first, *others = ask(gone, 3, retries=0)
    assert "cannot reach the judge" in str(first)
    assert others == [first, first]  # they were not sent


def test_a_server_that_hangs(judge):
    released = threading.Event()
    judge.answer = lambda prompt: released.wait() and ""
    assert "did not answer in time" in str(ask(judge, retries=0, timeout=0.05)[0])
    released.set()


@pytest.mark.parametrize("response", [error(500), completion("Rat", "length")])
def test_a_judge_that_never_works_is_left_alone(judge, response):
    judge.answer = lambda prompt: response
    assert all(isinstance(outcome, NoVerdict) for outcome in ask(judge, 100, retries=0, concurrency=1))
    assert len(judge.bodies) == MOST_FAILURES


def test_requests_run_side_by_side(judge):
    all_there = threading.Barrier(4, timeout=10)
    judge.first = ["alone"]
    judge.answer = lambda prompt: str(all_there.wait())
    assert sorted(verdict.text for verdict in ask(judge, 5)) == ["0", "1", "2", "3", "alone"]


def test_ctrl_c_keeps_what_was_paid_for(judge):
    def answer(prompt):
        if prompt == "5":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return prompt

    judge.answer = answer
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    with pytest.raises(KeyboardInterrupt):
        ask(judge, 40, concurrency=1)
    assert len(judge.bodies) == 6
    assert [verdict.text for verdict in ask(judge, 40)] == [str(number) for number in range(40)]
    assert len(judge.bodies) == 40


def test_verdicts_are_kept_by_judge_settings_and_prompt(judge):
    earlier = client(judge)  # as another process, which has already read the file
    ask(judge, 2)
    (file,) = Path("cache/verdicts").glob("*.jsonl")
    file.write_bytes(file.read_bytes() + b'\n["torn by a crash')
    ask(judge, 3, concurrency=1, max_tokens=99)
    earlier.ask([Request("2"), Request("2")], "")
    assert judge.prompts == ["0", "1", "2"]
    ask(judge, model="another")
    ask(judge, temperature=0.7)
    assert judge.prompts[3:] == ["0", "0"]
